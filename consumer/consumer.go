package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Name is the durable JetStream consumer that the worker keeps on each stream.
const Name = "rp-dag"

const (
	// apiTimeout bounds one request to JetStream.
	apiTimeout = 5 * time.Second
	// A cluster drops requests while it elects a leader, which takes less than electionTime. For that long
	// after a session has ended, a request is given up after electionPatience, so that it is soon sent again.
	electionTime, electionPatience = 20 * time.Second, time.Second
	// stopTimeout is how long a stopping consumer may work on what it holds.
	stopTimeout = 5 * time.Second
)

// Config describes one stream's consumer.
type Config struct {
	Stream string
	// EnsureStream returns the stream, creating it if need be.
	EnsureStream func(context.Context) (jetstream.Stream, error)
	Conn         *nats.Conn
	// Domain is the stream's JetStream domain, or empty.
	Domain string
	Store  *store.DB
	// Dir is the data folder, where an operator's order to skip a message is left.
	Dir string
	Log zerolog.Logger

	// GroupBytes bounds the message bodies of one group. A larger message is a group of its own.
	GroupBytes int
	// RememberOutcomes makes a repeated requestId change nothing and get its first outcome again.
	RememberOutcomes bool
	// RepeatUnsettled hands the feed, after a crash, the applied messages whose after-commit step
	// may not have run. Applying them again must do no harm.
	RepeatUnsettled bool
	// Events, if set, makes this a stream of other programs' events.
	Events *Events
	// Restore, if set, is called until it succeeds, before the stream is first read. It may replace what the
	// store holds, position included.
	Restore func(context.Context) error
	// Permit, if set, is asked before each transaction and before the JetStream consumer is moved.
	// While it returns an error the consumer waits, and reports that error.
	Permit func() error
}

// A Consumer feeds one stream into one store.
type Consumer struct {
	config Config
	calm   zerolog.Logger
	// One monitor a step, since the steps fail and recover apart.
	fetching, delivering, preparing, applying, settling *health.Monitor

	// session is the one that is running, or nil.
	session   atomic.Pointer[session]
	repeating atomic.Bool
	settled   atomic.Uint64
	stopped   atomic.Pointer[stop]
	backlog   backlog

	// These change only between sessions. sessions counts those that have ended, fruitless those in a row
	// that never worked, and interrupted says that the last one ended although the connection held.
	sessions, fruitless int
	interrupted         bool
	erased              erasedSequences
	sessionWantedAt     time.Time

	caughtUp       chan struct{}
	signalCaughtUp func()
}

// New returns a Consumer that does nothing until Run.
func New(config Config) *Consumer {
	log := config.Log.With().Str("stream", config.Stream).Logger()
	config.Log = log
	if config.Permit == nil {
		config.Permit = func() error { return nil }
	}
	c := &Consumer{
		config:     config,
		calm:       log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
		fetching:   health.NewMonitor(log, "consuming"),
		delivering: health.NewMonitor(log, "receiving messages"),
		preparing:  health.NewMonitor(log, "preparing messages"),
		applying:   health.NewMonitor(log, "storing messages"),
		settling:   health.NewMonitor(log, "finishing stored messages"),
		caughtUp:   make(chan struct{}),
	}
	c.signalCaughtUp = sync.OnceFunc(func() { close(c.caughtUp) })
	return c
}

// CaughtUp is closed once the store reflects all that the stream held when Run first reached it.
// Until then the store may show a state that is long outdated.
func (c *Consumer) CaughtUp() <-chan struct{} { return c.caughtUp }

// Repeating reports whether the feed is midway through applying unsettled messages again, and
// making progress. Until that ends, old messages look like the latest.
func (c *Consumer) Repeating() bool { return c.repeating.Load() && c.Err() == nil }

// InStep reports whether the stored position has been compared with the stream since the connection last
// broke, and the store may be written to.
func (c *Consumer) InStep() bool {
	s := c.session.Load()
	return s != nil && s.reconnects == c.config.Conn.Stats().Reconnects && c.config.Permit() == nil
}

// Run consumes until ctx ends, then finishes what it holds. It outlasts every outage, and fails
// only when the store can no longer be trusted.
func (c *Consumer) Run(ctx context.Context, feed Feed) error {
	c.restore(ctx)
	for ctx.Err() == nil {
		s, err := c.awaitSession(ctx, feed)
		if s == nil {
			return err
		}
		started := time.Now()
		c.session.Store(s)
		err = s.run(ctx)
		c.session.Store(nil)
		if errors.Is(err, store.ErrUnsynced) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		c.sessions++
		if cause := c.panicIn(err); cause != nil {
			c.afterPanic(ctx, s, cause)
			continue
		}
		c.afterInterruption(s, err)
		// A fault that ends every session at once must not make a busy loop.
		_ = retry.Pause(ctx, time.Second/2-time.Since(started))
	}
	if err := c.saveSettled(); err != nil {
		return err
	}
	return c.noteStop()
}

// restore returns once Config.Restore has succeeded, or ctx has ended.
func (c *Consumer) restore(ctx context.Context) {
	if c.config.Restore == nil {
		return
	}
	_ = c.fetching.Retry(ctx, func() error {
		if err := c.config.Permit(); err != nil {
			return err
		}
		return c.config.Restore(ctx)
	})
}

// afterPanic stops the feed if the panic came from the backlog's first message, which is handled alone. Any
// other may have come from several, and the next sessions close in on it, since each begins with small groups.
func (c *Consumer) afterPanic(ctx context.Context, s *session, cause *store.PanicError) {
	if s.alone != nil {
		c.awaitSkip(ctx, s.alone, cause)
		return
	}
	c.calm.Error().Err(cause).Bytes("stack", cause.Stack).Msg("the feed panicked; trying its messages in smaller groups")
}

// afterInterruption reports an error that ends one session after another before they have done anything.
func (c *Consumer) afterInterruption(s *session, err error) {
	c.config.Log.Debug().Err(err).Msg("going back to the stored position")
	c.interrupted = !errors.Is(err, errDisconnected)
	c.fruitless++
	if s.worked.Load() || !c.interrupted || c.stepErr() != nil {
		c.fruitless = 0
	}
	if c.fruitless > 1 {
		c.delivering.Report(err)
	}
}

// awaitSession tries to open a session until that succeeds. It returns none if ctx ends first, or with the
// error of a store that can no longer be trusted.
func (c *Consumer) awaitSession(ctx context.Context, feed Feed) (s *session, fatal error) {
	c.sessionWantedAt = time.Now()
	_ = c.fetching.Retry(ctx, func() (err error) {
		s, err = c.openSession(ctx, feed)
		if errors.Is(err, store.ErrUnsynced) {
			fatal = err
			return nil
		}
		return err
	})
	return s, fatal
}

// stepErr says why messages that were delivered are not being finished, or is nil.
func (c *Consumer) stepErr() error {
	return cmp.Or(c.applying.Err(), c.preparing.Err(), c.settling.Err())
}

// Err says why messages are not flowing, or is nil.
func (c *Consumer) Err() error {
	err := cmp.Or(c.stepErr(), c.fetching.Err(), c.delivering.Err())
	if stopped := c.stopped.Load(); stopped != nil {
		err = stopped
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.config.Stream, err)
	}
	if c.session.Load() == nil {
		return fmt.Errorf("%s: not consuming yet", c.config.Stream)
	}
	return nil
}
