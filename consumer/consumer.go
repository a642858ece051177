package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Name is the durable JetStream consumer that the worker keeps on each stream.
const Name = "rp-dag"

const (
	// apiTimeout bounds one request to JetStream.
	apiTimeout = 5 * time.Second
	// A cluster drops requests while it elects a leader, and may offer a new consumer to the server that
	// it has just lost. So for electionTime an attempt at a session gets only electionPatience.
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
	Store        *store.DB
	Log          zerolog.Logger

	// GroupBytes bounds the message bodies of one group. A larger message is a group of its own.
	GroupBytes int
	// RememberOutcomes makes a repeated requestId change nothing and get its first outcome again.
	RememberOutcomes bool
	// RepeatUnsettled hands the feed, after a crash, the applied messages whose after-commit step
	// may not have run. Applying them again must do no harm.
	RepeatUnsettled bool
	// Permit, if set, is asked before each transaction and before the JetStream consumer is moved.
	// While it returns an error the consumer waits, and reports that error.
	Permit func() error
}

// A Consumer feeds one stream into one store.
type Consumer struct {
	config Config
	calm   zerolog.Logger
	// One monitor a step, since the steps fail and recover apart.
	fetching, preparing, applying, settling *health.Monitor

	consuming atomic.Bool
	repeating atomic.Bool
	settled   atomic.Uint64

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
		config:    config,
		calm:      log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute}),
		fetching:  health.NewMonitor(log, "consuming"),
		preparing: health.NewMonitor(log, "preparing messages"),
		applying:  health.NewMonitor(log, "storing messages"),
		settling:  health.NewMonitor(log, "finishing stored messages"),
		caughtUp:  make(chan struct{}),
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

// Run consumes until ctx ends, then finishes what it holds. It outlasts every outage, and fails
// only when the store can no longer be trusted.
func (c *Consumer) Run(ctx context.Context, feed Feed) error {
	for {
		s, err := c.awaitSession(ctx, feed)
		if s == nil {
			return err
		}
		started := time.Now()
		c.consuming.Store(true)
		err = s.run(ctx)
		c.consuming.Store(false)
		if errors.Is(err, store.ErrUnsynced) {
			return err
		}
		if ctx.Err() != nil {
			return c.saveSettled()
		}
		c.config.Log.Debug().Err(err).Msg("going back to the stored position")
		// A fault that ends every session at once must not make a busy loop.
		_ = health.Pause(ctx, time.Second/2-time.Since(started))
	}
}

// awaitSession tries to open a session until that succeeds. It returns none if ctx ends first, or with the
// error of a store that can no longer be trusted.
func (c *Consumer) awaitSession(ctx context.Context, feed Feed) (s *session, fatal error) {
	lost := time.Now()
	_ = c.fetching.Retry(ctx, func() (err error) {
		patience := apiTimeout
		if c.config.Conn.ConnectedClusterName() != "" && time.Since(lost) < electionTime {
			patience = electionPatience
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		s, err = c.openSession(ctx, feed)
		if errors.Is(err, store.ErrUnsynced) {
			fatal = err
			return nil
		}
		return err
	})
	return s, fatal
}

// Err says why messages are not flowing, or is nil.
func (c *Consumer) Err() error {
	for _, step := range []*health.Monitor{c.applying, c.preparing, c.settling, c.fetching} {
		if err := step.Err(); err != nil {
			return fmt.Errorf("%s: %w", c.config.Stream, err)
		}
	}
	if !c.consuming.Load() {
		return fmt.Errorf("%s: not consuming yet", c.config.Stream)
	}
	return nil
}
