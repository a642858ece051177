package valkeyconn

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func watched(t *testing.T, url string) *Conn {
	c, err := New(url, Credentials{}, zerolog.Nop())
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { _ = c.Watch(ctx) })
	t.Cleanup(func() {
		stop()
		watching.Wait()
		c.Close()
	})
	return c
}

// awaitProblems waits for exactly these codes.
func awaitProblems(t *testing.T, c *Conn, codes ...string) (problems []wire.Problem) {
	t.Helper()
	testenv.Eventually(t, func() error {
		probed := c.probed.Load()
		problems = c.Problems()
		if !probed || !slices.EqualFunc(problems, codes, func(p wire.Problem, code string) bool { return p.Code == code }) {
			return fmt.Errorf("the problems are %+v", problems)
		}
		return nil
	})
	return problems
}

func TestEachRefusalIsAProblemUntilItEnds(t *testing.T) {
	t.Parallel()
	for code, c := range map[string]struct {
		cause, mend []string
		text        string
	}{
		"valkey_replica": {[]string{"REPLICAOF", "127.0.0.1", "0"}, []string{"REPLICAOF", "NO", "ONE"}, "READONLY"},
		"valkey_full":    {[]string{"CONFIG", "SET", "maxmemory", "1"}, []string{"CONFIG", "SET", "maxmemory", "0"}, "OOM"},
		"valkey_refuses_writes": {
			[]string{"CONFIG", "SET", "min-replicas-to-write", "1"}, []string{"CONFIG", "SET", "min-replicas-to-write", "0"}, "NOREPLICAS",
		},
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartValkey(t)
			server.Command(c.cause...)
			conn := watched(t, server.URL)
			problem := awaitProblems(t, conn, code)[0]
			require.Contains(t, problem.Cause, c.text)
			require.Equal(t, code == "valkey_replica", problem.Unready)
			server.Command(c.mend...)
			awaitProblems(t, conn)
			require.NotContains(t, server.Command("INFO", "keyspace"), "keys=")
		})
	}
}

func TestAPolicyThatEvictsIsAProblemWhereConfigIsDenied(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"allkeys-lru", "volatile-ttl"} {
		server := testenv.StartValkey(t, "--maxmemory", "100mb", "--maxmemory-policy", policy, "--rename-command", "CONFIG", "")
		require.Contains(t, awaitProblems(t, watched(t, server.URL), "valkey_evicts")[0].Cause, policy)
	}
	awaitProblems(t, watched(t, testenv.StartValkey(t, "--maxmemory", "100mb").URL))
	awaitProblems(t, watched(t, testenv.StartValkey(t, "--maxmemory-policy", "allkeys-lru").URL))
	awaitProblems(t, watched(t, Embedded))
}

func TestAClusterWithoutSlotsIsAProblemUntilItHasThem(t *testing.T) {
	t.Parallel()
	_, busPort, _ := net.SplitHostPort(testenv.FreeAddr(t))
	server := testenv.StartValkey(t, "--cluster-enabled", "yes", "--cluster-port", busPort, "--cluster-announce-ip", "127.0.0.1")
	conn := watched(t, server.URL)
	problem := awaitProblems(t, conn, "valkey_unreachable")[0]
	require.Contains(t, problem.Cause, "slots")
	require.True(t, problem.Unready)
	server.Command("CLUSTER", "ADDSLOTSRANGE", "0", "16383")
	awaitProblems(t, conn)
}

func TestAServerWithAPasswordAndNoHelloNamesTheOption(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t, "--requirepass", "hunter2", "--rename-command", "HELLO", "")
	url := "valkey://:hunter2@" + server.Addr
	conn := watched(t, url)
	if _, err := conn.Client(); err == nil {
		t.Skip("this server calls HELLO unknown before it asks for the password, which the client understands")
	}
	cause := awaitProblems(t, conn, "valkey_unreachable")[0].Cause
	require.Contains(t, cause, "?protocol=2")
	require.NotContains(t, cause, "hunter2")
	awaitProblems(t, watched(t, url+"?protocol=2"))
}
