package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

var firingBoundaries = []string{
	"DAG_EVENTS/after-fetch", "DAG_EVENTS/after-fsync", rig.KeptStream + "/after-fetch", rig.KeptStream + "/before-ack",
	"DAG_FIRINGS/after-publish", "DAG_TRIGGERS/after-fetch", "DAG_TRIGGERS/after-fsync",
}

// A firingRig is a chaosRig whose trigger load is events and edits of durable triggers, with two runtimes.
type firingRig struct {
	*chaosRig
	model *rig.FiringModel
	// url is where the runtimes reach NATS, and runtimes are their connections.
	url      string
	runtimes [2]*nats.Conn
	stopLoad func()
	// captured counts the events that DAG_EVENTS has stored.
	captured uint64
}

func startFiringChaos(t testing.TB, outside bool, round uint64) *firingRig {
	c := &firingRig{chaosRig: newChaos(rig.New(t), outside, round)}
	c.Flags = append(c.Flags, "--firing-timeout", "1s", "--firing-pause", "5ms")
	c.lanes = slices.DeleteFunc(c.lanes, func(lane *chaosLane) bool { return lane.stream == wire.StreamTriggers })
	c.Start()
	rig.Surely(c.JS.CreateStream(c.Ctx(), jetstream.StreamConfig{Name: rig.KeptStream, Subjects: []string{"kept.>"}}))
	c.model, c.url = rig.NewFiringModel(c.Rig), c.NC.ConnectedUrl()
	c.Stop()
	c.startUnderLoad()
	for i := range c.runtimes {
		c.replaceRuntime(i)
	}
	stop, dice := make(chan struct{}), rand.New(rand.NewPCG(c.dice.Uint64(), 0))
	var sending sync.WaitGroup
	sending.Go(func() {
		for n := 0; t.Context().Err() == nil; n++ {
			select {
			case <-stop:
				return
			case <-time.After(5 * time.Millisecond):
				c.store(n, dice)
			}
		}
	})
	c.stopLoad = sync.OnceFunc(func() { close(stop); sending.Wait() })
	t.Cleanup(c.stopLoad)
	return c
}

// store sends the model's next message until NATS has it. DAG_EVENTS acknowledges nothing, so it is asked.
func (c *firingRig) store(n int, dice *rand.Rand) {
	subject, body := c.model.Next(dice)
	msg := &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{jetstream.MsgIDHeader: {fmt.Sprint("firings-", n)}}}
	send := func(ctx context.Context) error {
		if !strings.HasPrefix(subject, "own.") {
			_, err := c.JS.PublishMsg(ctx, msg, jetstream.WithRetryAttempts(0))
			return err
		}
		if err := c.NC.PublishMsg(msg); err != nil {
			return err
		}
		stream, err := c.JS.Stream(ctx, wire.StreamEvents)
		if err == nil && stream.CachedInfo().State.LastSeq <= c.captured {
			return errors.New("not captured yet")
		}
		if err == nil {
			c.captured++
		}
		return err
	}
	for ctx := c.T.Context(); ctx.Err() == nil; _ = retry.Pause(ctx, 2*time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		err := send(attempt)
		if cancel(); err == nil {
			return
		}
	}
}

// replaceRuntime ends a runtime as a kill does, with its firings unanswered, and starts another. Its handler is
// slow enough to be caught at work, and fails now and then.
func (c *firingRig) replaceRuntime(i int) {
	if c.runtimes[i] != nil {
		c.runtimes[i].Close()
	}
	nc := testenv.Connect(c.T, c.url, nats.RetryOnFailedConnect(true), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	cache := rig.Surely(client.New(nc)).NewTriggerCache(client.TriggerCacheConfig{Handle: func(ctx context.Context, f client.Firing) error {
		_ = retry.Pause(ctx, 3*time.Millisecond)
		if nc.IsClosed() || f.Attempt == 1 && strings.HasSuffix(string(f.Event.Data), "7}") {
			return errors.New("not this time")
		}
		c.model.Handled(f.Trigger.ID, string(f.Event.Data), f.ID)
		return nil
	}})
	var running sync.WaitGroup
	running.Go(func() { _ = cache.Run(c.T.Context()) })
	c.T.Cleanup(running.Wait)
	c.runtimes[i] = nc
}

// awaitHandled waits until runtimes have finished so many more firings.
func (c *firingRig) awaitHandled(more int) {
	c.T.Helper()
	before, _ := c.model.Judge()
	testenv.Eventually(c.T, func() error {
		if now, _ := c.model.Judge(); now < before+more {
			return errors.New("no firings are handled")
		}
		return nil
	})
}

// finish ends the load and switches every trigger on, so that all that was held comes.
func (c *firingRig) finish() {
	c.T.Helper()
	c.stopLoad()
	for _, id := range c.model.Existing() {
		c.Publish(wire.UpdateTrigger.Subject, fmt.Sprintf(`{"id":%q,"enabled":true}`, id))
	}
}

// requireEveryFiring retries, as an operator would, those that five kills in a row have made fail.
func (c *firingRig) requireEveryFiring() {
	c.T.Helper()
	c.finish()
	testenv.Eventually(c.T, func() error {
		list := func(state string) (wire.FiringList, error) {
			return client.Ask(context.Background(), c.Client.WithQueryTimeout(testenv.Patience/12), wire.ListFirings, wire.FiringListRequest{State: state})
		}
		failed, _ := list(wire.FiringFailed)
		for _, f := range failed.Items {
			c.Publish(wire.RetryFirings.Subject, fmt.Sprintf(`{"trigger":%q}`, f.Trigger))
		}
		waiting, err := list(wire.FiringWaiting)
		if waiting.TotalCount > 0 {
			return fmt.Errorf("%d firings wait, such as %+v", waiting.TotalCount, waiting.Items[0])
		}
		_, verdict := c.model.Judge()
		return errors.Join(err, verdict)
	})
	handled, _ := c.model.Judge()
	c.T.Logf("%d firings, %d kills of the worker", handled, c.kills)
	c.requireNothingLost()
}

func (c *firingRig) sufferKills(rounds int) {
	for range rounds {
		c.kill()
		for _, boundary := range firingBoundaries {
			c.liveUntil(boundary)
			c.replaceRuntime(c.dice.IntN(2))
		}
		c.liveBriefly()
		c.Start()
		c.awaitHandled(20)
		c.replaceRuntime(0)
		c.replaceRuntime(1)
		for range 2 {
			c.awaitHandled(10)
			if c.nats != nil {
				c.nats.Kill()
				c.nats.Restart()
			} else {
				c.kill()
				c.Start()
			}
		}
	}
}

func TestChaosFiringsAreNeitherMissingNorExtra(t *testing.T) {
	rig.OnBothBuses(t, func(t *testing.T, outside bool) {
		c := startFiringChaos(t, outside, 0)
		c.sufferKills(1)
		c.requireEveryFiring()
	})
}

func TestChaosFiringJudgeCatchesWhatIsPlanted(t *testing.T) {
	t.Parallel()
	c := startFiringChaos(t, true, 0)
	c.Stop()
	kept := rig.Surely(c.JS.Stream(c.Ctx(), rig.KeptStream))
	goal := kept.CachedInfo().State.LastSeq + 40
	testenv.Eventually(t, func() error {
		if rig.Surely(kept.Info(c.Ctx())).State.LastSeq < goal {
			return errors.New("too few events")
		}
		return nil
	})
	c.finish()
	require.NoError(t, kept.Purge(c.Ctx()))
	c.Publish("kept.a", `{"n":0}`)
	require.NoError(t, c.NC.Publish("own.a", []byte(`{"n":0}`)))
	c.Start()
	testenv.Eventually(t, func() error {
		_, verdict := c.model.Judge()
		if text := fmt.Sprint(verdict); !strings.Contains(text, "extra firing") || !strings.Contains(text, "missing firing") {
			return fmt.Errorf("the verdict is %w", verdict)
		}
		return nil
	})
	c.AwaitTriggerProblem("events_missed")
}
