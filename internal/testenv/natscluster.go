package testenv

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

const natsServerArg = "be-nats-server"

// ServeNATSIfAsked turns a test binary that StartNATSProcesses has started into a NATS server.
// Call it first in TestMain.
func ServeNATSIfAsked() {
	if len(os.Args) != 7 || os.Args[1] != natsServerArg {
		return
	}
	name, dir, addr, route, routes := os.Args[2], os.Args[3], netip.MustParseAddrPort(os.Args[4]), os.Args[5], os.Args[6]
	options := &server.Options{ServerName: name, Host: addr.Addr().String(), Port: int(addr.Port()), JetStream: true, StoreDir: dir}
	if routes != "" {
		options.Cluster = server.ClusterOpts{Name: "test", Host: options.Host, Port: int(netip.MustParseAddrPort(route).Port())}
		options.Routes = server.RoutesFromStr(routes)
	}
	s, err := server.NewServer(options)
	if err != nil {
		server.PrintAndDie(err.Error())
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	os.Exit(0)
}

// A NATSProcess is a JetStream server in a process of its own, so that it can be killed and its CPU time told.
type NATSProcess struct {
	*Process
	URL, Dir string

	t    testing.TB
	args []string
}

// Restart kills the server if it runs, and starts it on the same addresses and folder.
func (n *NATSProcess) Restart() {
	n.t.Helper()
	if n.Process != nil {
		n.Kill()
	}
	self, err := os.Executable()
	require.NoError(n.t, err)
	n.Process = Start(n.t, exec.Command(self, n.args...))
	n.AwaitOutput(n.t, "Server is ready")
}

// NATSProcesses are one server, or several that form a cluster.
type NATSProcesses struct {
	// Servers is keyed by the names that stream and consumer info gives.
	Servers map[string]*NATSProcess
	// URL lists them all.
	URL string
}

// StartNATSProcesses returns once JetStream answers.
func StartNATSProcesses(t testing.TB, count int) *NATSProcesses {
	t.Helper()
	routes, all := make([]string, count), ""
	for i := range routes {
		routes[i] = FreeAddr(t)
	}
	if count > 1 {
		all = "nats://" + strings.Join(routes, ",nats://")
	}
	c := &NATSProcesses{Servers: map[string]*NATSProcess{}}
	for i, route := range routes {
		name, addr, dir := fmt.Sprint("n", i), FreeAddr(t), t.TempDir()
		n := &NATSProcess{URL: "nats://" + addr, Dir: dir, t: t, args: []string{natsServerArg, name, dir, addr, route, all}}
		n.Restart()
		c.Servers[name], c.URL = n, strings.TrimPrefix(c.URL+","+n.URL, ",")
	}
	nc := Connect(t, c.URL)
	defer nc.Close()
	js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(250*time.Millisecond))
	require.NoError(t, err)
	Eventually(t, func() error {
		_, err := js.AccountInfo(context.Background())
		return err
	})
	return c
}
