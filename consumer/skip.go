package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/store"
)

// skipPoll is how often a stopped feed looks for an operator's order to skip its message.
const skipPoll = 100 * time.Millisecond

// panicIn returns the feed's panic that an error stands for, or nil. One that has ruined the store is not the
// message's fault.
func (c *Consumer) panicIn(err error) *store.PanicError {
	cause, _ := errors.AsType[*store.PanicError](err)
	if c.config.Store.Err() != nil {
		return nil
	}
	return cause
}

// retry repeats a step of the feed's until it succeeds, but not after a panic inside a transaction.
func (c *Consumer) retry(ctx context.Context, monitor *health.Monitor, step func() error) error {
	var panicked error
	err := monitor.Retry(ctx, func() error {
		err := step()
		if c.panicIn(err) != nil {
			panicked = err
			return nil
		}
		return err
	})
	return cmp.Or(panicked, err)
}

// A stop is a feed's halt at the message that made it panic.
type stop struct {
	sequence uint64
	subject  string
	cause    error
	since    time.Time
}

func (s *stop) Error() string {
	return fmt.Sprintf("stopped at message %d on %s: %s", s.sequence, s.subject, wire.Clip(s.cause.Error(), 300))
}

// Skip orders the worker of a data folder to refuse one message of a stream unread. It needs no running
// worker and no lock. The order holds only for the next message that the feed resumes with: if that is
// another one, it is dropped, so a mistyped sequence never costs a message later on.
func Skip(dir string, order wire.SkipRequest) error {
	if err := order.Check(); err != nil {
		return err
	}
	// The worker may run as another user than the operator.
	return os.WriteFile(skipPath(dir, order.Stream), []byte(strconv.FormatUint(order.Sequence, 10)), 0o644)
}

func skipPath(dir, stream string) string { return filepath.Join(dir, stream+".skip") }

// orderedSkip returns the sequence that an operator wants skipped, or zero.
func (c *Consumer) orderedSkip() uint64 {
	if c.config.Dir == "" {
		return 0
	}
	text, _ := os.ReadFile(skipPath(c.config.Dir, c.config.Stream))
	sequence, _ := strconv.ParseUint(string(text), 10, 64)
	return sequence
}

// skipBatch refuses the one message that it completes.
var skipBatch = Batch{Completes: 1, Apply: func(tx *Tx) error {
	return tx.Each(func(int, *Message) (any, error) {
		return nil, wire.Errorf(wire.Internal, "an operator had this message skipped")
	})
}}

// closeSkipOrder removes the order that was there when a session's first message was taken up.
func (c *Consumer) closeSkipOrder(ordered uint64, first *Message) {
	log := c.config.Log.Warn().Uint64("sequence", ordered)
	if err := os.Remove(skipPath(c.config.Dir, c.config.Stream)); !errors.Is(err, fs.ErrNotExist) {
		log.Err(err)
	}
	if ordered == first.Sequence {
		log.Msg("skipped a message, as an operator ordered")
	} else {
		log.Uint64("next", first.Sequence).Msg("dropped an order to skip a message that was not the next")
	}
}

// awaitSkip keeps the feed stopped until an operator has the message skipped, or ctx ends.
func (c *Consumer) awaitSkip(ctx context.Context, m *Message, cause *store.PanicError) {
	c.config.Log.Error().Err(cause).Bytes("stack", cause.Stack).Uint64("sequence", m.Sequence).Str("subject", m.Subject).
		Msgf("the feed has stopped at a message; to go on without it, run '%s'", c.skipCommand(m.Sequence))
	sub, err := c.config.Conn.Subscribe(wire.SkipPrefix+c.config.Stream, func(request *nats.Msg) {
		reply, err := c.answerSkip(request.Data, m.Sequence)
		_ = request.RespondMsg(query.ReplyMessage(request.Reply, reply, err))
	})
	if err == nil {
		defer func() { _ = sub.Unsubscribe() }()
		// Whoever learns of the stop must find the subscription in force.
		_ = c.config.Conn.FlushTimeout(statusTimeout)
	}
	c.stopped.Store(&stop{sequence: m.Sequence, subject: m.Subject, cause: cause, since: time.Now()})
	defer c.stopped.Store(nil)
	for c.orderedSkip() != m.Sequence {
		if retry.Pause(ctx, skipPoll) != nil {
			return
		}
	}
}

// Stopped returns the command with which an operator lets the feed go on, and since when it has waited for
// that. The command is empty unless a panic has stopped the feed.
func (c *Consumer) Stopped() (command string, since time.Time) {
	if s := c.stopped.Load(); s != nil {
		return c.skipCommand(s.sequence), s.since
	}
	return "", since
}

func (c *Consumer) skipCommand(sequence uint64) string {
	return fmt.Sprintf("rp-dag skip %s %d", c.config.Stream, sequence)
}

func (c *Consumer) answerSkip(body []byte, stoppedAt uint64) ([]byte, error) {
	order := wire.SkipRequest{Stream: c.config.Stream}
	if err := wire.Decode(body, &order); err != nil {
		return nil, err
	}
	if order.Stream != c.config.Stream || order.Sequence != stoppedAt {
		return nil, wire.Errorf(wire.Conflict, "%s has stopped at message %d, and only that one can be skipped",
			c.config.Stream, stoppedAt)
	}
	if err := Skip(c.config.Dir, order); err != nil {
		return nil, err
	}
	return wire.Encode(wire.Accepted)
}
