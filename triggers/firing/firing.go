// Package firing turns events, scheduled times and commands into the firings of durable triggers.
//
//	a user's stream ─┐
//	DAG_EVENTS ──────┴─ a reader for each ─┬─ DAG_FIRINGS ─ a consumer for each trigger ─ runtimes
//	schedules, commands ─── dispatch ──────┘
//
// A firing is published before the position of its event is stored, so a crash repeats it and never loses it. Its
// id derives from the event and the trigger, so a repeat has the same. JetStream removes a firing when a runtime
// acknowledges it, which is how the worker knows that it is done. The store keeps a record of each, with its
// event: for people, for a retry, and for whatever DAG_FIRINGS cannot take or has lost.
package firing

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// apiTimeout bounds one request to JetStream.
	apiTimeout = 5 * time.Second
	// maxDeliveries is how often a firing is delivered before it has failed.
	maxDeliveries = 5
	// pauseGrowth is how much longer each pause after a handler's failure is than the one before.
	pauseGrowth = 3
)

// What a Timing has in place of zero.
const (
	DefaultAckWait    = 30 * time.Second
	DefaultFirstPause = time.Second
)

// Timing says when a firing is delivered again.
type Timing struct {
	// AckWait is how long a runtime may give no sign of a firing that it holds.
	AckWait time.Duration
	// FirstPause follows the first failure of a handler.
	FirstPause time.Duration
}

// Triggers is what the engine reads of the stored triggers.
type Triggers interface {
	// Revision rises with each change.
	Revision(tx *bolt.Tx) uint64
	// Timelines returns each trigger's versions, newest first, back to the one that was in force at since.
	// It is not whole if damage hides a trigger.
	Timelines(tx *bolt.Tx, since time.Time) (timelines [][]wire.Trigger, whole bool)
}

// Config connects an Engine to the rest of the worker.
type Config struct {
	Timing
	Store    *store.DB
	Triggers Triggers
	Bus      *bus.Bus
	Log      zerolog.Logger
	// Mask hides secrets in the events that queries show. Runtimes get them whole.
	Mask *mask.Masker
	// NewConsumer completes the settings of a reader's loop.
	NewConsumer func(consumer.Config) *consumer.Consumer
	// Owner says why the worker may change nothing in NATS, or is nil.
	Owner func() error
	// Announce makes runtimes fetch the triggers.
	Announce func()
	// RuntimeTakesFirings reports whether such a runtime is connected.
	RuntimeTakesFirings func() bool
}

// An Engine does nothing in NATS until there is a durable trigger.
type Engine struct {
	config Config

	rulesMu sync.Mutex
	rules   *rules

	edits    edits
	capture  capture
	handover handover
	queue    queueStream
	tracking tracker
	// consumers belongs to arrange's goroutine. It is nil when they must be listed again.
	consumers         map[string]consumerState
	consumersListedAt time.Time
	// faults has, for a trigger's id, why its topic is not captured or its consumer not made.
	faults atomic.Pointer[map[string]string]
	// used is set once there has been a durable trigger.
	used atomic.Bool

	// untrimmed is the weight of the records that were written since the last trim.
	untrimmed atomic.Int64
	metrics   counters

	arrangeNow, trackNow, dispatchNow, scheduleNow, eraseNow         signal
	arranging, dispatching, scheduling, observing, trimming, erasing *health.Monitor
}

// New returns an Engine that does nothing until Run.
func New(config Config) *Engine {
	config.AckWait, config.FirstPause = cmp.Or(config.AckWait, DefaultAckWait), cmp.Or(config.FirstPause, DefaultFirstPause)
	e := &Engine{
		config: config, metrics: newCounters(),
		arrangeNow: newSignal(), trackNow: newSignal(), dispatchNow: newSignal(), scheduleNow: newSignal(), eraseNow: newSignal(),
		arranging:   health.NewMonitor(config.Log, "setting up durable triggers"),
		dispatching: health.NewMonitor(config.Log, "publishing firings"),
		scheduling:  health.NewMonitor(config.Log, "firing schedules"),
		observing:   health.NewMonitor(config.Log, "following firings"),
		erasing:     health.NewMonitor(config.Log, "taking erased firings out of the streams"),
		trimming:    health.NewMonitor(config.Log, "removing old firings"),
	}
	e.edits.wanted, e.edits.attempted = 1, make(chan struct{})
	e.capture.readers, e.capture.released = map[string]*reader{}, map[string]time.Time{}
	e.faults.Store(&map[string]string{})
	e.tracking.view.Store(&overview{})
	return e
}

// Run works until ctx ends. Call it once the store has caught up with the trigger commands, since it removes what
// the stored triggers do not need. It fails only when the store can no longer be trusted.
func (e *Engine) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	e.capture.running = group
	defer e.tracking.unsubscribe()
	defer e.abandonHandover()
	for _, t := range []task{
		{e.arrange, e.arrangeNow, e.arranging},
		{e.whenUsed(e.track), e.trackNow, e.observing},
		{e.whenUsed(e.dispatch), e.dispatchNow, e.dispatching},
		{e.whenUsed((&scheduler{engine: e}).step), e.scheduleNow, e.scheduling},
		{e.whenUsed((&trimmer{engine: e}).step), nil, e.trimming},
		{e.finishErasures, e.eraseNow, e.erasing},
	} {
		group.Go(func() error { return e.repeat(ctx, t) })
	}
	return group.Wait()
}

// A step does some work, and says how long to wait before the next.
type step func(ctx context.Context) (pause time.Duration, err error)

// A task is a step that is repeated after its pause, or sooner when it is woken.
type task struct {
	step    step
	wake    signal
	monitor *health.Monitor
}

func (e *Engine) repeat(ctx context.Context, t task) error {
	const retryPause = 500 * time.Millisecond
	for {
		pause, err := t.step(ctx)
		if errors.Is(err, store.ErrUnsynced) {
			return err
		}
		if ctx.Err() != nil {
			return nil
		}
		t.monitor.Report(e.config.Bus.Explain(err))
		if err != nil {
			pause = retryPause
		}
		select {
		case <-time.After(pause):
		case <-t.wake:
		case <-ctx.Done():
			return nil
		}
	}
}

// whenUsed skips a step until there has been a durable trigger, and while the worker has no lease.
func (e *Engine) whenUsed(work step) step {
	return func(ctx context.Context) (time.Duration, error) {
		if !e.used.Load() || e.config.Owner() != nil {
			return time.Second, nil
		}
		return work(ctx)
	}
}

// Delivery tells runtimes how to answer firings.
func (e *Engine) Delivery() wire.Delivery {
	delivery := wire.Delivery{AckWaitMs: e.config.AckWait.Milliseconds()}
	for pause := e.config.FirstPause; len(delivery.PausesMs) < maxDeliveries-1; pause *= pauseGrowth {
		delivery.PausesMs = append(delivery.PausesMs, pause.Milliseconds())
	}
	return delivery
}

// A signal wakes a task. Several that come while it works count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// bounded makes one call to JetStream.
func bounded[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return call(ctx)
}

// within is bounded for a call without a result.
func within(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	return call(ctx)
}
