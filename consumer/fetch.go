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

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// prefetchBytes bounds what is on its way from the server.
	prefetchBytes = 2 << 20
	// inspectEvery is how often a quiet consumer is checked for having been deleted or left behind.
	inspectEvery = time.Second
)

// A session is one unbroken run of deliveries, from the stored position on.
type session struct {
	*Consumer
	feed  Feed
	pull  jetstream.Consumer
	start store.Position
	// tail is the stream's last sequence when the session began.
	tail uint64
	// reconnects is the connection's count when the session began.
	reconnects uint64
	inbox      *inbox
	// undeliverable holds messages that had to be looked up. They come before the first delivery.
	undeliverable []*Message
	// delivered is the consumer sequence of the latest delivery, and received its stream sequence.
	delivered, received atomic.Uint64
	// overdue is the delivery that the last inspection found overdue, or zero.
	overdue uint64
	// worked is set once a message has been settled, or an inspection has found nothing to do.
	worked atomic.Bool
	// alone is the backlog's first message until that is settled. Nothing else is handled meanwhile.
	alone *Message
	// seenLast stands for the stream's last message at the latest inspection. receiving keeps it from overtaking
	// a delivery.
	seenLast  *Message
	receiving sync.Mutex
}

// openSession puts the JetStream consumer at the stored position.
func (c *Consumer) openSession(ctx context.Context, feed Feed) (*session, error) {
	if err := c.config.Permit(); err != nil {
		return nil, err
	}
	s := &session{Consumer: c, feed: feed, inbox: newInbox(c.config.GroupBytes)}
	s.reconnects = c.config.Conn.Stats().Reconnects
	stream, err := request(ctx, c, c.config.EnsureStream)
	if err != nil {
		return nil, err
	}
	reconciled := stream.CachedInfo()
	s.tail = reconciled.State.LastSeq
	if err := c.addKeeper(ctx, stream); err != nil {
		return nil, err
	}
	if s.start, err = c.reconcile(ctx, stream); err != nil {
		return nil, err
	}
	from := s.start.Sequence
	if c.config.RepeatUnsettled {
		from = s.start.Settled
	}
	c.settled.Store(from)
	if c.interrupted && from < s.tail {
		if from, err = s.readUndeliverable(ctx, stream, from); err != nil {
			return nil, err
		}
	}
	s.received.Store(from)

	pull := fromSequence(from + 1)
	pull.FilterSubjects = c.subjects()
	// The consumer is new with each session, so no other process holds a message that one
	// acknowledgement could cover, and nothing depends on redelivery.
	pull.AckPolicy, pull.AckWait, pull.MaxAckPending = jetstream.AckAllPolicy, 24*time.Hour, 65536
	if s.pull, err = c.resetConsumer(ctx, stream, pull); err != nil {
		return nil, err
	}
	if err := c.removeKeeper(ctx, stream); err != nil {
		return nil, err
	}
	now, err := request(ctx, c, func(ctx context.Context) (*jetstream.StreamInfo, error) { return stream.Info(ctx) })
	if err != nil {
		return nil, err
	}
	if !now.Created.Equal(reconciled.Created) {
		// In a stream that was made anew meanwhile, the consumer would start beyond unseen messages.
		return nil, errors.New("the stream was replaced while its consumer was made")
	}
	if s.start.Sequence >= s.tail {
		c.signalCaughtUp()
	}
	return s, nil
}

// fetch fills the inbox until ctx ends or the deliveries can no longer be trusted to be complete.
func (s *session) fetch(ctx context.Context) error {
	defer s.inbox.close()
	defer context.AfterFunc(ctx, s.inbox.close)()
	for _, m := range s.undeliverable {
		s.accept(m)
	}
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	connection := s.config.Conn.StatusChanged(nats.RECONNECTING, nats.CLOSED)
	defer s.config.Conn.RemoveStatusListener(connection)

	consuming, err := s.pull.Consume(func(delivery jetstream.Msg) {
		if ctx.Err() != nil {
			return
		}
		if err := s.receive(delivery); err != nil {
			interrupt(err)
		}
	},
		bus.PullLimit(s.pull, max(prefetchBytes, 2*int(s.config.Conn.MaxPayload()))),
		jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) { interrupt(err) }),
	)
	if err != nil {
		return err
	}
	defer consuming.Stop()

	for seen := uint64(0); ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-connection:
			return errDisconnected
		case <-time.After(inspectEvery):
		}
		if now := s.delivered.Load(); now != seen {
			seen = now
		} else if err := s.inspect(ctx); err != nil {
			return err
		}
	}
}

var errDisconnected = errors.New("the connection to NATS broke")

func (s *session) receive(delivery jetstream.Msg) error {
	s.receiving.Lock()
	defer s.receiving.Unlock()
	meta, err := delivery.Metadata()
	if err != nil {
		return err
	}
	// A server that restarted may have given a sequence to another message.
	if s.config.Conn.Stats().Reconnects != s.reconnects {
		return errDisconnected
	}
	if meta.Sequence.Consumer != s.delivered.Add(1) || meta.Sequence.Stream <= s.received.Load() {
		return fmt.Errorf("message %d was delivered out of turn", meta.Sequence.Stream)
	}
	s.received.Store(meta.Sequence.Stream)
	s.accept(&Message{
		Subject:  delivery.Subject(),
		Header:   delivery.Headers(),
		Data:     delivery.Data(),
		Sequence: meta.Sequence.Stream,
		Time:     meta.Timestamp,
		Repeat:   meta.Sequence.Stream <= s.start.Sequence,
		delivery: delivery,
	})
	return nil
}

func (s *session) accept(m *Message) {
	s.backlog.add(m)
	s.inbox.put(m)
}

func (s *session) noteWorking() {
	if !s.worked.Swap(true) {
		s.delivering.Report(nil)
	}
}

// inspect is called when no message has arrived for a while. It fails if the JetStream consumer is gone, or has
// had a message to deliver at two inspections in a row while the session was idle.
func (s *session) inspect(ctx context.Context) error {
	delivered := s.delivered.Load()
	if s.settled.Load() != s.received.Load() {
		return nil
	}
	if err := s.saveSettled(); errors.Is(err, store.ErrUnsynced) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	info, err := s.pull.Info(ctx)
	if err != nil {
		return err
	}
	behind := info.NumPending > 0 || info.Delivered.Consumer != delivered
	if !behind {
		// The messages that were awaited, or that were failing, may have left the stream.
		s.signalCaughtUp()
		s.noteWorking()
		s.repeating.Store(false)
		s.preparing.Report(nil)
		s.applying.Report(nil)
		s.settling.Report(nil)
	}
	if behind && s.overdue == delivered+1 {
		return errors.New("deliveries have stopped coming")
	}
	s.overdue = 0
	if behind {
		s.overdue = delivered + 1
		return nil
	}
	return s.passOthers(ctx, delivered)
}
