package testenv

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

// A NATS is a real JetStream server inside the test's process.
type NATS struct {
	Server   *server.Server
	URL, Dir string

	t       testing.TB
	options *server.Options
}

// StartNATS starts a server, after letting each function change its options.
func StartNATS(t testing.TB, changes ...func(*server.Options)) *NATS {
	t.Helper()
	addr := netip.MustParseAddrPort(FreeAddr(t))
	n := &NATS{URL: "nats://" + addr.String(), Dir: t.TempDir(), t: t}
	n.options = &server.Options{Host: addr.Addr().String(), Port: int(addr.Port()), JetStream: true, StoreDir: n.Dir, NoSigs: true, NoLog: true}
	for _, change := range changes {
		change(n.options)
	}
	n.Restart()
	t.Cleanup(n.Stop)
	return n
}

// Stop shuts the server down.
func (n *NATS) Stop() {
	if n.Server != nil {
		n.Server.Shutdown()
		n.Server.WaitForShutdown()
	}
}

// Restart stops the server if it runs, and starts it on the same address and folder.
func (n *NATS) Restart() {
	n.t.Helper()
	n.Stop()
	// A child that is just starting may hold a copy of the old listener.
	Eventually(n.t, func() error { return tryListening(strings.TrimPrefix(n.URL, "nats://")) })
	var err error
	n.Server, err = server.NewServer(n.options.Clone())
	require.NoError(n.t, err)
	n.Server.Start()
	require.True(n.t, n.Server.ReadyForConnections(Patience))
}

// Connect returns a connection that reconnects quickly and is closed when the test ends.
func Connect(t testing.TB, url string, options ...nats.Option) *nats.Conn {
	t.Helper()
	quick := []nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond), nats.ReconnectJitter(0, 0), nats.Timeout(Patience)}
	nc, err := nats.Connect(url, append(quick, options...)...)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}
