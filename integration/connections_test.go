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

	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// connectionSecret is in every password here, right or wrong, and must appear in no output.
const connectionSecret = "s3cr3t"

func surely[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// loopbackCertificate returns the files of a certificate that signs itself, for servers and clients.
func (r *rig) loopbackCertificate() (cert, key string) {
	private := surely(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = rand.Text()
	save := func(kind string, der []byte) string {
		return r.dictFile("file.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return save("CERTIFICATE", surely(x509.CreateCertificate(rand.Reader, template, template, private.Public(), private))),
		save("PRIVATE KEY", surely(x509.MarshalPKCS8PrivateKey(private)))
}

// A natsAccess is a way to guard a server, the flags that get in and some that do not.
type natsAccess struct {
	guard        func(*server.Options)
	right, wrong []string
	cause        string
	embeddable   bool
}

func (r *rig) natsAccesses() map[string]natsAccess {
	user, stranger := surely(nkeys.CreateUser()), surely(nkeys.CreateUser())
	seedFile := func(of nkeys.KeyPair) string { return r.dictFile("seed", string(surely(of.Seed()))) }
	cert, key := r.loopbackCertificate()
	otherCA, _ := r.loopbackCertificate()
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
			func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: surely(user.PublicKey())}} },
			[]string{"--nats-nkey", seedFile(user)}, []string{"--nats-nkey", seedFile(stranger)}, "authorization", true,
		},
		"tls": {
			func(o *server.Options) {
				o.TLSConfig = surely(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: cert, KeyFile: key, CaFile: cert, Verify: true}))
				o.TLSVerify, o.TLSTimeout = true, testenv.Patience.Seconds()
			},
			[]string{"--nats-ca", cert, "--nats-cert", cert, "--nats-key", key}, []string{"--nats-ca", otherCA}, "certificate", false,
		},
		"creds": r.operatorModeAccess(user),
	}
}

func (r *rig) operatorModeAccess(user nkeys.KeyPair) natsAccess {
	operator, resolver := surely(nkeys.CreateOperator()), &server.MemAccResolver{}
	newAccount := func(limits jwt.JetStreamLimits) nkeys.KeyPair {
		account := surely(nkeys.CreateAccount())
		claims := jwt.NewAccountClaims(surely(account.PublicKey()))
		claims.Limits.JetStreamLimits = limits
		require.NoError(r.t, resolver.Store(claims.Subject, surely(claims.Encode(operator))))
		return account
	}
	// Less than the log's stream asks for at first, as on a hosted NATS.
	system, tenant := newAccount(jwt.JetStreamLimits{}), newAccount(jwt.JetStreamLimits{DiskStorage: 100 << 20, Streams: -1, Consumer: -1})
	credsFile := func(issuer nkeys.KeyPair) string {
		token := surely(jwt.NewUserClaims(surely(user.PublicKey())).Encode(issuer))
		return r.dictFile("user.creds", string(surely(jwt.FormatUserConfig(token, surely(user.Seed())))))
	}
	return natsAccess{
		guard: func(o *server.Options) {
			o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{surely(operator.PublicKey())}, resolver, surely(system.PublicKey())
		},
		right: []string{"--nats-creds", credsFile(tenant)}, wrong: []string{"--nats-creds", credsFile(surely(nkeys.CreateAccount()))}, cause: "authorization",
	}
}

// awaitWorking waits until the worker is ready, and has the CLI see a run through with these flags.
func (r *rig) awaitWorking(flags ...string) {
	r.t.Helper()
	r.awaitReadyz()
	r.set(doneRun("seen-through"))
	r.mustCLI(slices.Concat([]string{"recover", "--valkey", r.valkeyURL}, flags)...)
	require.Equal(r.t, 1, r.storedRunCount())
	require.NotContains(r.t, r.worker.Output(), connectionSecret)
}

func TestConnectionsToNATS(t *testing.T) {
	t.Parallel()
	for name, access := range (&rig{t: t}).natsAccesses() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.natsURL, r.outsideNATS = testenv.StartNATS(t, access.guard).URL, true
			r.launch(access.wrong...)
			r.awaitUnready(access.cause)
			refused := r.cli(append([]string{"status"}, access.wrong...)...)
			require.Equal(t, 4, refused.code)
			require.Contains(t, strings.ToLower(refused.stderr), access.cause)
			require.NotContains(t, refused.stderr+r.worker.Output(), connectionSecret)
			r.stop()
			r.launch(access.right...)
			r.awaitWorking(access.right...)

			if access.embeddable {
				embedded := newRig(t)
				embedded.launch(access.right...)
				embedded.awaitWorking(access.right...)
				embedded.cliFails("Authorization", append([]string{"status"}, access.wrong...)...)
			}
		})
	}
}

func TestConnectionsAreRetriedUntilTheServersAcceptThem(t *testing.T) {
	t.Parallel()
	var options *server.Options
	broker, r := testenv.StartNATS(t, func(o *server.Options) { o.Authorization, options = "other", o }), newRig(t)
	r.natsURL, r.outsideNATS = strings.Replace(broker.URL, "//", "//"+connectionSecret+"@", 1), true
	r.valkeyURL = "valkey://late:" + connectionSecret + "@" + r.valkey.Addr
	r.launch()
	r.awaitUnready("authorization")
	testenv.Eventually(t, func() error {
		if refused := surely(broker.Server.Varz(nil)).TotalConnections; refused < 4 {
			return fmt.Errorf("%d attempts", refused)
		}
		return nil
	})
	options.Authorization = connectionSecret
	broker.Restart()
	r.awaitUnready("WRONGPASS")
	require.Contains(t, r.getAPI("status").body, "WRONGPASS")
	r.valkey.Command("ACL", "SETUSER", "late", "on", ">"+connectionSecret, "~*", "+@all")
	r.awaitWorking()
}

func TestConnectionsKeepSecretsOutOfErrorsAndHelp(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, flags := range [][]string{
		{"--nats", "nats://u:" + connectionSecret + "%@127.0.0.1:1"},
		{"--nats", "nats://" + connectionSecret + "/x@127.0.0.1:1"},
		{"--nats", r.natsURL, "--nats-nkey", "SU" + connectionSecret},
		{"--nats", r.natsURL, "--nats-creds", connectionSecret},
		{"--nats", r.natsURL, "--nats-cert", "cert.pem", "--nats-key", connectionSecret},
		{"--valkey", "valkey://u:" + connectionSecret + "%@127.0.0.1:1"},
		{"--valkey", "valkey://" + connectionSecret + "#x@127.0.0.1:1"},
		{"--valkey", "valkeys://127.0.0.1:1", "--valkey-cert", "cert.pem", "--valkey-key", connectionSecret},
	} {
		r.launch(flags...)
		r.expectRefusal("must be")
		require.NotContains(t, r.worker.Output(), connectionSecret)
	}
	for _, name := range []string{"TOKEN", "NATS_TOKEN", "NATS_PASSWORD", "VALKEY", "VALKEY_PASSWORD"} {
		r.env = append(r.env, "RPDAG_"+name+"="+connectionSecret)
	}
	require.NotContains(t, r.mustCLI("serve", "--help"), connectionSecret)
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
	r := newRig(t)
	cert, key := r.loopbackCertificate()
	guarded := []string{"--save", "", "--requirepass", connectionSecret, "--masterauth", connectionSecret, "--repl-diskless-sync-delay", "0"}
	primary, primaryPort := startTLSValkey(t, cert, key, guarded...)
	replica, _ := startTLSValkey(t, cert, key, append(guarded, "--replicaof", "127.0.0.1", primaryPort)...)
	replica.AwaitOutput(t, "Finished with success")
	sentinel, sentinelPort := startTLSValkey(t, cert, key, r.dictFile("sentinel.conf", fmt.Sprintf(`requirepass watch-%[2]s
sentinel monitor main 127.0.0.1 %[1]s 1
sentinel auth-pass main %[2]s
sentinel down-after-milliseconds main 2000
sentinel failover-timeout main 5000
`, primaryPort, connectionSecret)), "--sentinel")
	sentinel.AwaitOutput(t, `\+slave`)

	r.valkeyURL = "valkeys://127.0.0.1:" + sentinelPort + "?master_set=main"
	credentials := valkeyconn.Credentials{Password: connectionSecret, SentinelPassword: "watch-" + connectionSecret, CA: cert, Cert: cert, Key: key}
	r.kv = surely(valkey.NewClient(surely(valkeyconn.Options(r.valkeyURL, credentials))))
	t.Cleanup(r.kv.Close)
	flags := []string{"--valkey-password", credentials.Password, "--valkey-cert", cert, "--valkey-key", key}
	for _, step := range []struct{ cause, flag, value string }{
		{"certificate", "--valkey-ca", cert}, {"NOAUTH", "--valkey-sentinel-password", credentials.SentinelPassword},
	} {
		r.launch(flags...)
		r.awaitUnready(step.cause)
		r.stop()
		flags = append(flags, step.flag, step.value)
	}
	r.launch(flags...)
	r.awaitWorking(flags...)

	primary.Kill()
	r.awaitUnready("valkey")
	sentinel.AwaitOutput(t, `\+switch-master`)
	after := doneRun("after")
	require.NoError(t, persist(func(ctx context.Context) error { return r.writeEntries(ctx, after) }))
	r.connect()
	require.Equal(t, 1, r.announce(after.key).Committed)
	r.awaitReady()
}
