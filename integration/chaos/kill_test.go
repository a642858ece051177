package chaos

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

var chaosBoundaries = []string{
	"DAG_LOG/after-fetch", "DAG_LOG/after-fsync", "DAG_LOG/before-after-commit", "DAG_LOG/before-ack",
	"DAG_TRIGGERS/after-fetch", "DAG_TRIGGERS/after-fsync", "DAG_TRIGGERS/before-ack",
	"DAG_DICT/after-fetch", "DAG_DICT/after-fsync", "DAG_DICT/before-ack",
	"projection/mid-cascade",
}

// died counts a worker that a signal has ended. One that gave up by itself fails the test.
func (c *chaosRig) died() {
	c.T.Helper()
	require.Equal(c.T, -1, c.Worker.Wait(c.T), c.Worker.Output())
	c.kills++
}

func (c *chaosRig) kill() {
	c.T.Helper()
	c.Worker.Kill()
	c.died()
}

// liveUntil starts a worker that kills itself at one of its first visits to a boundary.
func (c *chaosRig) liveUntil(boundary string) {
	c.T.Helper()
	c.Env = []string{fmt.Sprintf("RPDAG_FAILPOINT=%s@%d", boundary, 1+c.dice.IntN(4))}
	c.Launch()
	c.Env = nil
	c.died()
}

// liveBriefly starts a worker and kills it at a random moment: while it starts, catches up or keeps up.
func (c *chaosRig) liveBriefly() {
	c.T.Helper()
	c.Launch()
	if stage := c.dice.IntN(4); stage > 0 {
		c.AwaitReady()
		c.awaitLoad(4*(stage-1), c.lanes...)
	}
	<-time.After(time.Duration(c.dice.Int64N(int64(80 * time.Millisecond))))
	c.kill()
}

func TestChaosKillsLoseNothingAndRepeatNothing(t *testing.T) {
	rig.OnBothBuses(t, func(t *testing.T, outside bool) {
		c := startChaos(t, outside)
		c.kill()
		for _, boundary := range chaosBoundaries {
			c.liveUntil(boundary)
		}
		for range 8 {
			c.liveBriefly()
		}
		c.Start()
		c.requireNothingLost()
	})
}

func TestChaosJudgeCatchesWhatIsPlanted(t *testing.T) {
	t.Parallel()
	c := startChaos(t, true)
	resume := c.settle()
	c.Stop()
	resume()
	c.awaitLoad(20, c.lanes...)
	c.hold()
	for _, lane := range c.lanes {
		require.NoError(t, c.streamOf(lane).Purge(c.Ctx()))
	}
	c.Start()
	verdict := c.verdict()
	for _, loss := range []string{"stored entry", "cached entry", "trigger history", "stored record", "projected key", "status of"} {
		require.ErrorContains(t, verdict, loss)
	}

	c = startChaos(t, true)
	require.NoError(t, c.verdict())
	key := c.lanes[0].model.(*rig.LogModel).Keys[0]
	c.Publish(wire.SubjectLogCommit, rig.SortedJSON(wire.Announcement{Keys: c.Set(rig.Entry{Key: key, Value: `{"status":"done"}`})}))
	for range 2 {
		c.Publish(wire.CreateTrigger.Subject, `{"id":"planted","name":"n","topic":"t","script":"s"}`)
	}
	verdict = c.verdict()
	for _, addition := range []string{"stored entry " + key, "trigger planted", "status of " + wire.StreamTriggers} {
		require.ErrorContains(t, verdict, addition)
	}
}
