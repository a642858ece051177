package testenv

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
)

// A Valkey is a real server process that saves nothing unless told to.
type Valkey struct {
	*Process
	Addr, URL string

	t      testing.TB
	args   []string
	direct valkey.Client
}

// ValkeyProgram is RPDAG_TEST_VALKEY, else valkey-server or redis-server from PATH.
func ValkeyProgram(t testing.TB) string {
	t.Helper()
	valkeyServer, _ := exec.LookPath("valkey-server")
	redisServer, _ := exec.LookPath("redis-server")
	program := cmp.Or(os.Getenv("RPDAG_TEST_VALKEY"), valkeyServer, redisServer)
	require.NotEmpty(t, program, "no valkey-server or redis-server on PATH; 'make test' gets one")
	return program
}

// StartValkey starts a server with these further arguments.
func StartValkey(t testing.TB, args ...string) *Valkey {
	t.Helper()
	addr := FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	v := &Valkey{Addr: addr, URL: "valkey://" + addr, t: t}
	v.args = append([]string{"--bind", host, "--port", port, "--save", "", "--dir", t.TempDir()}, args...)
	v.Restart()
	return v
}

// Restart kills the server if it runs, and starts it on the same address.
func (v *Valkey) Restart() {
	v.t.Helper()
	if v.Process != nil {
		v.Kill()
	}
	v.Process = Start(v.t, exec.Command(ValkeyProgram(v.t), v.args...))
	v.direct = nil
	v.AwaitOutput(v.t, "Ready to accept connections")
}

// Connect returns a client that is closed when the test ends.
func (v *Valkey) Connect() valkey.Client { return v.connect(false) }

// ConnectDirectly returns a client of this very server, which follows no redirection.
func (v *Valkey) ConnectDirectly() valkey.Client { return v.connect(true) }

func (v *Valkey) connect(directly bool) valkey.Client {
	v.t.Helper()
	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{v.Addr}, DisableCache: true, ForceSingleClient: directly, Dialer: net.Dialer{Timeout: Patience}, ConnWriteTimeout: Patience,
	})
	require.NoError(v.t, err)
	v.t.Cleanup(client.Close)
	return client
}

// Command runs one command on this very server, in a cluster too, and returns the reply if it is text.
func (v *Valkey) Command(words ...string) string {
	v.t.Helper()
	reply := v.try(words...)
	require.NoError(v.t, reply.Error(), words)
	text, _ := reply.ToString()
	return text
}

func (v *Valkey) try(words ...string) valkey.ValkeyResult {
	if v.direct == nil {
		v.direct = v.ConnectDirectly()
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return v.direct.Do(ctx, v.direct.B().Arbitrary(words[0]).Args(words[1:]...).Build())
}
