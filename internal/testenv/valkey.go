package testenv

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"
)

// A Valkey is a real server process that saves nothing unless told to.
type Valkey struct {
	*Process
	Addr, URL string

	t    testing.TB
	args []string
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
	Eventually(v.t, func() error {
		require.False(v.t, v.Exited(), v.Output())
		if !strings.Contains(v.Output(), "Ready to accept connections") {
			return fmt.Errorf("valkey is starting:\n%s", v.Output())
		}
		return nil
	})
}

// Connect returns a client that is closed when the test ends.
func (v *Valkey) Connect() valkey.Client {
	v.t.Helper()
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{v.Addr}, DisableCache: true})
	require.NoError(v.t, err)
	v.t.Cleanup(client.Close)
	return client
}
