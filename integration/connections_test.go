package integration

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// connectionSecret is in every password here, right or wrong, and must appear in no output.
const connectionSecret = "s3cr3t"

// loopbackCertificate returns the files of a certificate that signs itself, for servers and clients.
func loopbackCertificate(r *rig.Rig) (cert, key string) {
	private := rig.Surely(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = rand.Text()
	save := func(kind string, der []byte) string {
		return r.DictFile("file.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return save("CERTIFICATE", rig.Surely(x509.CreateCertificate(rand.Reader, template, template, private.Public(), private))),
		save("PRIVATE KEY", rig.Surely(x509.MarshalPKCS8PrivateKey(private)))
}

// A natsAccess is a way to guard a server, the flags that get in and some that do not.
type natsAccess struct {
	guard        func(*server.Options)
	right, wrong []string
	cause        string
	embeddable   bool
}

func natsAccesses(r *rig.Rig) map[string]natsAccess {
	user, stranger := rig.Surely(nkeys.CreateUser()), rig.Surely(nkeys.CreateUser())
	seedFile := func(of nkeys.KeyPair) string { return r.DictFile("seed", string(rig.Surely(of.Seed()))) }
	cert, key := loopbackCertificate(r)
	otherCA, _ := loopbackCertificate(r)
	return map[string]natsAccess{
		"token": {
			func(o *server.Options) { o.Authorization = connectionSecret },
			[]string{"--nats-token", connectionSecret}, []string{"--nats-token", connectionSecret + "x"}, "authorization", true,
		},
		"password": {
			func(o *server.Options) { o.Username, o.Password = "u", connectionSecret },
			[]string{"--nats-user", "u", "--nats-password", connectionSecret}, nil, "authorization", true,
		},
		"nkey": {
			func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: rig.Surely(user.PublicKey())}} },
			[]string{"--nats-nkey", seedFile(user)}, []string{"--nats-nkey", seedFile(stranger)}, "authorization", true,
		},
		"tls": {
			func(o *server.Options) {
				o.TLSConfig = rig.Surely(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: cert, KeyFile: key, CaFile: cert, Verify: true}))
				o.TLSVerify, o.TLSTimeout = true, testenv.Patience.Seconds()
			},
			[]string{"--nats-ca", cert, "--nats-cert", cert, "--nats-key", key}, []string{"--nats-ca", otherCA}, "certificate", false,
		},
		"creds": operatorModeAccess(r, user),
	}
}

func operatorModeAccess(r *rig.Rig, user nkeys.KeyPair) natsAccess {
	operator, resolver := rig.Surely(nkeys.CreateOperator()), &server.MemAccResolver{}
	newAccount := func(limits jwt.JetStreamLimits) nkeys.KeyPair {
		account := rig.Surely(nkeys.CreateAccount())
		claims := jwt.NewAccountClaims(rig.Surely(account.PublicKey()))
		claims.Limits.JetStreamLimits = limits
		require.NoError(r.T, resolver.Store(claims.Subject, rig.Surely(claims.Encode(operator))))
		return account
	}
	// Less than the log's stream asks for at first, as on a hosted NATS.
	system, tenant := newAccount(jwt.JetStreamLimits{}), newAccount(jwt.JetStreamLimits{DiskStorage: 100 << 20, Streams: -1, Consumer: -1})
	credsFile := func(issuer nkeys.KeyPair) string {
		token := rig.Surely(jwt.NewUserClaims(rig.Surely(user.PublicKey())).Encode(issuer))
		return r.DictFile("user.creds", string(rig.Surely(jwt.FormatUserConfig(token, rig.Surely(user.Seed())))))
	}
	return natsAccess{
		guard: func(o *server.Options) {
			o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{rig.Surely(operator.PublicKey())}, resolver, rig.Surely(system.PublicKey())
		},
		right: []string{"--nats-creds", credsFile(tenant)}, wrong: []string{"--nats-creds", credsFile(rig.Surely(nkeys.CreateAccount()))}, cause: "authorization",
	}
}

// awaitWorking waits until the worker is ready, and has the CLI see a run through with these flags.
func awaitWorking(r *rig.Rig, flags ...string) {
	r.T.Helper()
	r.AwaitReadyz()
	r.Set(rig.DoneRun("seen-through"))
	r.MustCLI(slices.Concat([]string{"recover", "--valkey", r.ValkeyURL}, flags)...)
	require.Equal(r.T, 1, r.StoredRunCount())
	require.NotContains(r.T, r.Worker.Output(), connectionSecret)
}

func TestConnectionsToNATS(t *testing.T) {
	t.Parallel()
	for name, access := range natsAccesses((&rig.Rig{T: t})) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.NATSURL, r.OutsideNATS = testenv.StartNATS(t, access.guard).URL, true
			r.Launch(access.wrong...)
			r.AwaitUnready(access.cause)
			refused := r.CLI(append([]string{"status"}, access.wrong...)...)
			require.Equal(t, 4, refused.Code)
			require.Contains(t, strings.ToLower(refused.Stderr), access.cause)
			require.NotContains(t, refused.Stderr+r.Worker.Output(), connectionSecret)
			r.Stop()
			r.Launch(access.right...)
			awaitWorking(r, access.right...)

			if access.embeddable {
				embedded := rig.New(t)
				embedded.Launch(access.right...)
				awaitWorking(embedded, access.right...)
				cliFails(embedded, "Authorization", append([]string{"status"}, access.wrong...)...)
			}
		})
	}
}

func TestConnectionsAreRetriedUntilTheServersAcceptThem(t *testing.T) {
	t.Parallel()
	var options *server.Options
	broker, r := testenv.StartNATS(t, func(o *server.Options) { o.Authorization, options = "other", o }), rig.New(t)
	r.NATSURL, r.OutsideNATS = strings.Replace(broker.URL, "//", "//"+connectionSecret+"@", 1), true
	r.ValkeyURL = "valkey://late:" + connectionSecret + "@" + r.Valkey.Addr
	r.Launch()
	r.AwaitUnready("authorization")
	testenv.Eventually(t, func() error {
		if refused := rig.Surely(broker.Server.Varz(nil)).TotalConnections; refused < 4 {
			return fmt.Errorf("%d attempts", refused)
		}
		return nil
	})
	options.Authorization = connectionSecret
	broker.Restart()
	r.AwaitUnready("WRONGPASS")
	require.Contains(t, getAPI(r, "status").Body, "WRONGPASS")
	r.Valkey.Command("ACL", "SETUSER", "late", "on", ">"+connectionSecret, "~*", "+@all")
	awaitWorking(r)
}

func TestConnectionsKeepSecretsOutOfErrorsAndHelp(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for _, flags := range [][]string{
		{"--nats", "nats://u:" + connectionSecret + "%@127.0.0.1:1"},
		{"--nats", "nats://" + connectionSecret + "/x@127.0.0.1:1"},
		{"--nats", r.NATSURL, "--nats-nkey", "SU" + connectionSecret},
		{"--nats", r.NATSURL, "--nats-creds", connectionSecret},
		{"--nats", r.NATSURL, "--nats-cert", "cert.pem", "--nats-key", connectionSecret},
		{"--valkey", "valkey://u:" + connectionSecret + "%@127.0.0.1:1"},
		{"--valkey", "valkey://" + connectionSecret + "#x@127.0.0.1:1"},
		{"--valkey", "valkeys://127.0.0.1:1", "--valkey-cert", "cert.pem", "--valkey-key", connectionSecret},
	} {
		r.Launch(flags...)
		expectRefusal(r, "must be")
		require.NotContains(t, r.Worker.Output(), connectionSecret)
	}
	for _, name := range []string{"TOKEN", "NATS_TOKEN", "NATS_PASSWORD", "VALKEY", "VALKEY_PASSWORD"} {
		r.Env = append(r.Env, "RPDAG_"+name+"="+connectionSecret)
	}
	require.NotContains(t, r.MustCLI("serve", "--help"), connectionSecret)
}

// startTLSValkey runs a server, or with a configuration a Sentinel, that takes only TLS with a client certificate.
func startTLSValkey(t *testing.T, cert, key string, args ...string) (*testenv.Process, string) {
	_, port, _ := net.SplitHostPort(testenv.FreeAddr(t))
	p := testenv.Start(t, exec.Command(testenv.ValkeyProgram(t), append(args, "--bind", "127.0.0.1", "--dir", t.TempDir(), "--port", "0", "--tls-port", port,
		"--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert, "--tls-replication", "yes")...))
	p.AwaitOutput(t, `Ready to accept|\+monitor`)
	return p, port
}

func TestConnectionsFollowASentinelFailoverOverTLS(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	cert, key := loopbackCertificate(r)
	guarded := []string{"--save", "", "--requirepass", connectionSecret, "--masterauth", connectionSecret, "--repl-diskless-sync-delay", "0"}
	primary, primaryPort := startTLSValkey(t, cert, key, guarded...)
	replica, _ := startTLSValkey(t, cert, key, append(guarded, "--replicaof", "127.0.0.1", primaryPort)...)
	replica.AwaitOutput(t, "Finished with success")
	sentinel, sentinelPort := startTLSValkey(t, cert, key, r.DictFile("sentinel.conf", fmt.Sprintf(`requirepass watch-%[2]s
sentinel monitor main 127.0.0.1 %[1]s 1
sentinel auth-pass main %[2]s
sentinel down-after-milliseconds main 2000
sentinel failover-timeout main 5000
`, primaryPort, connectionSecret)), "--sentinel")
	sentinel.AwaitOutput(t, `\+slave`)

	r.ValkeyURL = "valkeys://127.0.0.1:" + sentinelPort + "?master_set=main"
	credentials := valkeyconn.Credentials{Password: connectionSecret, SentinelPassword: "watch-" + connectionSecret, CA: cert, Cert: cert, Key: key}
	r.KV = rig.Surely(valkey.NewClient(rig.Surely(valkeyconn.Options(r.ValkeyURL, credentials))))
	t.Cleanup(r.KV.Close)
	flags := []string{"--valkey-password", credentials.Password, "--valkey-cert", cert, "--valkey-key", key}
	for _, step := range []struct{ cause, flag, value string }{
		{"certificate", "--valkey-ca", cert}, {"NOAUTH", "--valkey-sentinel-password", credentials.SentinelPassword},
	} {
		r.Launch(flags...)
		r.AwaitUnready(step.cause)
		r.Stop()
		flags = append(flags, step.flag, step.value)
	}
	r.Launch(flags...)
	awaitWorking(r, flags...)

	primary.Kill()
	r.AwaitUnready("valkey")
	sentinel.AwaitOutput(t, `\+switch-master`)
	after := rig.DoneRun("after")
	require.NoError(t, rig.Persist(func(ctx context.Context) error { return r.WriteEntries(ctx, after) }))
	r.Connect()
	require.Equal(t, 1, r.Announce(after.Key).Committed)
	r.AwaitReady()
}
