package chaos

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

var chaosSeed = flag.Uint64("chaos.seed", 1, "seeds the load and the faults of the chaos and soak tests")

// A chaosRig is a worker under load on all three feeds. The worker reaches its servers over links
// that can be cut; the load reaches them directly.
type chaosRig struct {
	*rig.Rig
	dice                 *rand.Rand
	nats                 *testenv.NATSProcess // nil if embedded
	natsLink, valkeyLink *testenv.Link
	lanes                []*chaosLane
	held                 atomic.Bool

	// outcomes holds, by requestId, what must be answered, and wrongOutcomes what else was.
	outcomes, wrongOutcomes sync.Map
	outcomesHeard           atomic.Int64
	kills                   int
}

// A chaosLane sends one model's messages in order, each until the stream has acknowledged it.
type chaosLane struct {
	stream string
	model  feedModel
	every  time.Duration
	// sending is locked while the model is ahead of the stream.
	sending sync.Mutex
	// want is the counters that status must show.
	want            wire.StreamStatus
	acked, sequence atomic.Uint64
}

// newChaos gives a new rig its servers. Its Valkey keeps what it has answered through a kill.
func newChaos(r *rig.Rig, outside bool, round uint64) *chaosRig {
	t, c := r.T, &chaosRig{Rig: r, dice: rand.New(rand.NewPCG(*chaosSeed, round))}
	c.Flags = []string{"--max-runs", "0"}
	c.Valkey.Kill()
	c.Valkey = testenv.StartValkey(t, "--appendonly", "yes", "--appendfsync", "no")
	c.valkeyLink = testenv.StartLink(t, c.Valkey.Addr)
	c.ValkeyURL = "valkey://" + c.valkeyLink.Addr
	var err error
	// A write that was given up while Valkey was frozen could land after a newer one.
	c.KV, err = valkey.NewClient(valkey.ClientOption{InitAddress: []string{c.Valkey.Addr}, DisableCache: true, ConnWriteTimeout: 10 * testenv.Patience})
	require.NoError(t, err)
	t.Cleanup(c.KV.Close)
	if outside {
		c.nats = testenv.StartNATSProcesses(t, 1).Servers["n0"]
		c.UseNATS(c.nats.URL)
		c.natsLink = testenv.StartLink(t, strings.TrimPrefix(c.nats.URL, "nats://"))
		c.NATSURL = "nats://" + c.natsLink.Addr
	}
	c.lanes = []*chaosLane{
		{stream: wire.StreamLog, every: 15 * time.Millisecond, model: newLogModel(t, *chaosSeed+round)},
		{stream: wire.StreamTriggers, every: 25 * time.Millisecond, model: &rig.TriggerModel{Triggers: map[string]rig.ModelTrigger{}, Changes: map[string]int{}}},
		{stream: wire.StreamDict, every: 25 * time.Millisecond, model: rig.NewFleetModel()},
	}
	return c
}

func startChaos(t testing.TB, outside bool) *chaosRig {
	c := newChaos(rig.New(t), outside, 0)
	c.startUnderLoad()
	return c
}

// startUnderLoad starts the worker and the load, and returns when every feed has stored some of it.
func (c *chaosRig) startUnderLoad() {
	c.Start()
	c.NC.SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}) // broken pipes are the point
	_, err := c.NC.Subscribe(wire.ResultPrefix+"*", c.hear)
	require.NoError(c.T, err)
	var lanes sync.WaitGroup
	for _, lane := range c.lanes {
		dice := rand.New(rand.NewPCG(c.dice.Uint64(), 0))
		lanes.Go(func() {
			for ctx := c.T.Context(); retry.Pause(ctx, lane.every) == nil; {
				c.sendNext(ctx, lane, dice)
			}
		})
	}
	c.T.Cleanup(lanes.Wait)
	c.awaitLoad(10, c.lanes...)
	c.awaitStored(c.lanes...)
}

func (c *chaosRig) hear(msg *nats.Msg) {
	id := strings.TrimPrefix(msg.Subject, wire.ResultPrefix)
	c.outcomesHeard.Add(1)
	if want, _ := c.outcomes.Load(id); gjson.GetBytes(msg.Data, outcomeFields).Raw != want {
		c.wrongOutcomes.Store(id, fmt.Errorf("outcome of %s: want %v, got %s", id, want, msg.Data))
	}
}

// sendNext makes a resend harmless in one of two ways. With a requestId the worker has to see through
// it. With a Nats-Msg-Id the stream does, and then only the worker's position prevents a repeat.
func (c *chaosRig) sendNext(ctx context.Context, lane *chaosLane, dice *rand.Rand) {
	lane.sending.Lock()
	defer lane.sending.Unlock()
	if c.held.Load() {
		return
	}
	m, id := lane.model.Next(dice), fmt.Sprint(lane.stream, "-", lane.acked.Load())
	msg, wantsOutcome := nats.NewMsg(m.Subject), dice.IntN(2) == 0
	if msg.Data = []byte(m.Body); wantsOutcome {
		msg.Data = fmt.Appendf(nil, `{"requestId":%q,%s`, id, m.Body[1:])
		c.outcomes.Store(id, m.Outcome)
	}
	if !wantsOutcome || lane.stream == wire.StreamLog {
		msg.Header.Set(jetstream.MsgIDHeader, id)
	}
	for ctx.Err() == nil && c.WriteEntries(ctx, m.Entries...) != nil {
		_ = retry.Pause(ctx, lane.every)
	}
	for ; ctx.Err() == nil; _ = retry.Pause(ctx, lane.every) {
		attempt, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		ack, err := c.JS.PublishMsg(attempt, msg, jetstream.WithRetryAttempts(0))
		if cancel(); err == nil {
			lane.sequence.Store(ack.Sequence)
			lane.acked.Add(1)
			break
		}
	}
	if m.Rejected {
		lane.want.Rejected++
	}
}

// awaitLoad waits until the streams have acknowledged n more messages of each lane.
func (c *chaosRig) awaitLoad(n int, lanes ...*chaosLane) {
	c.T.Helper()
	goals := map[*chaosLane]uint64{}
	for _, lane := range lanes {
		goals[lane] = lane.acked.Load() + uint64(n)
	}
	testenv.Eventually(c.T, func() error {
		for lane, goal := range goals {
			if lane.acked.Load() < goal {
				return fmt.Errorf("%s acknowledges nothing", lane.stream)
			}
		}
		return nil
	})
}

// askSoon gives up early, since a request is lost if the connection breaks under it.
func askSoon[Reply any](c *chaosRig, q wire.Query[wire.Empty, Reply]) (Reply, error) {
	require.False(c.T, c.Worker.Exited(), c.Worker.Output())
	return client.Ask(context.Background(), c.Client.WithQueryTimeout(testenv.Patience/12), q, wire.Empty{})
}

// streamStatus is empty while the worker does not answer.
func (c *chaosRig) streamStatus(lane *chaosLane) wire.StreamStatus {
	status, _ := askSoon(c, wire.GetStatus)
	for _, s := range status.Streams {
		if s.Name == lane.stream {
			return s
		}
	}
	return wire.StreamStatus{}
}

// awaitStored waits until the worker has handled what the lanes have sent so far. On a busy machine a large
// backlog may take long, so the patience is for each step of it.
func (c *chaosRig) awaitStored(lanes ...*chaosLane) {
	c.T.Helper()
	for _, lane := range lanes {
		goal := lane.sequence.Load()
		var furthest uint64
		for done := false; !done; {
			testenv.Eventually(c.T, func() error {
				s := c.streamStatus(lane)
				done = s.Sequence >= goal && s.Rewound >= lane.want.Rewound && s.Recreated >= lane.want.Recreated
				if !done && s.Sequence < furthest+100 {
					return fmt.Errorf("%s is not at %d: %+v", lane.stream, goal, s)
				}
				furthest = s.Sequence
				return nil
			})
		}
	}
}

// hold stops the load once the streams have acknowledged all that the models know of.
func (c *chaosRig) hold() (resume func()) {
	c.T.Helper()
	c.held.Store(true)
	for _, lane := range c.lanes {
		testenv.Eventually(c.T, func() error {
			if !lane.sending.TryLock() {
				return fmt.Errorf("%s acknowledges nothing", lane.stream)
			}
			lane.sending.Unlock()
			return nil
		})
	}
	return func() { c.held.Store(false) }
}

// settle holds the load, and waits until the worker says that nothing is left to do.
func (c *chaosRig) settle() (resume func()) {
	c.T.Helper()
	resume = c.hold()
	c.AwaitReady()
	c.awaitStored(c.lanes...)
	c.AwaitDrained()
	testenv.Eventually(c.T, func() error {
		status, err := askSoon(c, wire.GetProjectionStatus)
		if status.Dirty > 0 || status.Error != "" {
			return fmt.Errorf("%+v", status)
		}
		return err
	})
	return resume
}

// verdict ends the load, and says in what the settled worker differs from the models. It looks once.
func (c *chaosRig) verdict() (err error) {
	c.T.Helper()
	c.settle()
	for _, lane := range c.lanes {
		var got wire.StreamStatus
		// On a starved machine the worker's own look at the stream may run out of time.
		testenv.Eventually(c.T, func() error {
			if got = c.streamStatus(lane); got.Name == "" || got.Error != "" {
				return fmt.Errorf("the status of %s is %+v", lane.stream, got)
			}
			return nil
		})
		got = wire.StreamStatus{
			Backlog: got.Backlog, Rejected: got.Rejected, Trimmed: got.Trimmed, Rewound: got.Rewound, Recreated: got.Recreated,
		}
		err = errors.Join(err, lane.model.Judge(c.Rig), rig.Differences("status of",
			map[string]string{lane.stream: rig.SortedJSON(lane.want)}, map[string]string{lane.stream: rig.SortedJSON(got)}))
	}
	for _, wrong := range c.wrongOutcomes.Range {
		return errors.Join(err, wrong.(error))
	}
	return err
}

// requireNothingLost judges the worker, stops it and checks its files.
func (c *chaosRig) requireNothingLost() {
	c.T.Helper()
	require.NoError(c.T, c.verdict(), "seed %d", *chaosSeed)
	require.NotZero(c.T, c.outcomesHeard.Load())
	c.Stop()
	c.MustCLI("check", "--data", c.Data)
}
