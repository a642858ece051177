package chaos

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// An outage is one way for the worker to lose one dependency.
type outage struct {
	dependency string
	begin, end func()
}

func (c *chaosRig) valkeyOutages() (frozen, cut, down outage) {
	return outage{"valkey", func() { c.Valkey.Signal(syscall.SIGSTOP) }, func() { c.Valkey.Signal(syscall.SIGCONT) }},
		outage{"valkey", c.valkeyLink.Cut, c.valkeyLink.Mend},
		outage{"valkey", func() { c.Valkey.Kill() }, c.Valkey.Restart}
}

func (c *chaosRig) natsOutages() (frozen, cut, down outage) {
	return outage{"nats", func() { c.nats.Signal(syscall.SIGSTOP) }, func() { c.nats.Signal(syscall.SIGCONT) }},
		outage{"nats", c.natsLink.Cut, c.natsLink.Mend},
		outage{"nats", func() { c.nats.Kill() }, c.nats.Restart}
}

// awaitBlame waits until status, asked over HTTP, says that the dependency is down and why.
func (c *chaosRig) awaitBlame(dependency string) {
	c.T.Helper()
	testenv.Eventually(c.T, func() error {
		require.False(c.T, c.Worker.Exited(), c.Worker.Output())
		code, body := c.Get("/api/v1/status")
		if code != http.StatusOK || gjson.Get(body, `dependencies.#(name=="`+dependency+`").error`).Str == "" {
			return fmt.Errorf("status does not blame %s: %d %s", dependency, code, body)
		}
		return nil
	})
}

// awaitRecovery waits, and does nothing else, until new load is stored again.
func (c *chaosRig) awaitRecovery() {
	c.T.Helper()
	c.AwaitReady()
	c.awaitLoad(3, c.lanes...)
	c.awaitStored(c.lanes...)
}

// suffer lets the outages begin in their order and end in a random one.
func (c *chaosRig) suffer(outages ...outage) {
	c.T.Helper()
	for _, o := range outages {
		o.begin()
		c.awaitBlame(o.dependency)
	}
	c.recoverFrom(outages...)
}

func (c *chaosRig) recoverFrom(outages ...outage) {
	c.T.Helper()
	for i, at := range c.dice.Perm(len(outages)) {
		o := outages[at]
		if i == len(outages)-1 {
			c.AwaitUnready(o.dependency)
			c.requireOthersWorkWithout(o.dependency)
		}
		o.end()
	}
	c.awaitRecovery()
}

// requireOthersWorkWithout shows that only the log's intake and the writing of projections need Valkey.
func (c *chaosRig) requireOthersWorkWithout(dependency string) {
	c.T.Helper()
	if dependency != "valkey" {
		return
	}
	commands := c.lanes[1:]
	c.awaitLoad(5, commands...)
	c.awaitStored(commands...)
	rig.Ask(c.Rig, wire.ActiveTriggers, wire.Empty{})
	require.NotZero(c.T, rig.Ask(c.Rig, wire.ListExecutions, wire.ListExecutionsRequest{}).TotalCount)
	require.NotZero(c.T, rig.Ask(c.Rig, wire.ListRecords, wire.ListRecordsRequest{Bundle: "fleet", Dictionary: "ships"}).TotalCount)
}

// startDuring kills the worker and starts it again while the outages last.
func (c *chaosRig) startDuring(outages ...outage) {
	c.T.Helper()
	c.kill()
	for _, o := range outages {
		o.begin()
	}
	c.Launch()
	for _, o := range outages {
		c.awaitBlame(o.dependency)
	}
	c.recoverFrom(outages...)
}

func TestChaosValkeyOutages(t *testing.T) {
	rig.OnBothBuses(t, func(t *testing.T, outside bool) {
		c := startChaos(t, outside)
		frozen, cut, down := c.valkeyOutages()
		for _, o := range []outage{frozen, cut, down} {
			c.suffer(o)
		}
		c.startDuring(map[bool]outage{true: frozen, false: down}[outside])
		c.requireNothingLost()
	})
}

func TestChaosOutagesOfBothInAnyOrder(t *testing.T) {
	t.Parallel()
	c := startChaos(t, true)
	natsFrozen, natsCut, natsDown := c.natsOutages()
	_, valkeyCut, valkeyDown := c.valkeyOutages()
	c.suffer(natsFrozen)
	c.suffer(natsCut, valkeyDown)
	c.suffer(valkeyCut, natsDown)
	c.startDuring(natsDown, valkeyDown)
	c.startDuring(natsFrozen)
	c.requireNothingLost()
}

// The cache is lost at a quiet moment, so no entry that is closed goes with it.
func TestChaosAFlushedValkeyGetsItsDictionariesBack(t *testing.T) {
	t.Parallel()
	c := startChaos(t, false)
	resume := c.settle()
	open := c.ValkeyContents("dag:log:*")
	c.Valkey.Command("FLUSHALL")
	for key, value := range open {
		c.Set(rig.Entry{Key: key, Value: value})
	}
	resume()
	c.kill()
	c.Launch()
	c.awaitRecovery()
	c.requireNothingLost()
}

// awaitAttempts waits until the worker has tried n more times to get over a link that is cut.
func (c *chaosRig) awaitAttempts(link *testenv.Link, n int) {
	c.T.Helper()
	goal := link.Refused() + n
	testenv.Eventually(c.T, func() error {
		if link.Refused() < goal {
			return fmt.Errorf("the worker has stopped trying:\n%s", c.Worker.Output())
		}
		return nil
	})
}

func TestChaosALongOutageIsCalmAndTakesNoMemory(t *testing.T) {
	t.Parallel()
	c := startChaos(t, true)
	logLines := func() int { return strings.Count(c.Worker.Output(), "\n") }
	before := logLines()
	c.valkeyLink.Cut()
	c.AwaitUnready("valkey")
	c.awaitLoad(3, c.lanes...)
	const messages, messageBytes = 2000, 64_000
	resume := c.hold()
	for range messages {
		c.Publish(wire.SubjectLogCommit, strings.Repeat("x", messageBytes))
		c.lanes[0].want.Rejected++
	}
	resume()
	c.awaitAttempts(c.valkeyLink, 30)
	require.Greater(t, c.streamStatus(c.lanes[0]).Backlog, uint64(messages))
	// The collector's goal is at least twice the live heap.
	require.Less(t, c.Metric("go_memstats_next_gc_bytes"), float64(messages*messageBytes))
	c.natsLink.Cut()
	c.awaitAttempts(c.natsLink, 8)
	// Each activity says once that it fails, however often it tries.
	require.Less(t, logLines()-before, 20, c.Worker.Output())
	c.natsLink.Mend()
	c.valkeyLink.Mend()
	c.awaitRecovery()
	c.requireNothingLost()
}
