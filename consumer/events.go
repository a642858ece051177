package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// EventsName is the worker's JetStream consumer on a stream of events.
	EventsName = "rp-dag-events"
	// keeperName stands in for that one while it is made anew.
	keeperName = "rp-dag-keeper"
)

// Events describes a stream whose messages other programs publish for ends of their own. Its feed does not call
// Tx.Each, since a requestId in such a message is not ours. Several such streams can feed one store.
type Events struct {
	// Subjects, which must not overlap, are those to read; all if there are none. When only other messages have
	// come, the feed gets a Message without a subject, which moves the position past them.
	Subjects []string
	// If From is set, a first reading begins at that time, or after the sequence Tail if that is earlier.
	From time.Time
	Tail uint64

	Ledger Ledger
}

// A Ledger keeps what a store knows of one stream of events.
type Ledger interface {
	Position(tx *bolt.Tx) (store.Position, error)
	SetPosition(tx *bolt.Tx, p store.Position) error
	// Missed notes that messages left the stream unread.
	Missed(tx *bolt.Tx, n uint64) error
	// Replaced notes that the stream was rewound or made anew.
	Replaced(tx *bolt.Tx) error
}

func (c *Consumer) name() string {
	if c.config.Events != nil {
		return EventsName
	}
	return Name
}

func (c *Consumer) subjects() []string {
	if c.config.Events == nil {
		return nil
	}
	return c.config.Events.Subjects
}

func (c *Consumer) readPosition(tx *bolt.Tx) (store.Position, error) {
	if c.config.Events != nil {
		return c.config.Events.Ledger.Position(tx)
	}
	return store.ReadPosition(tx)
}

func (c *Consumer) writePosition(tx *bolt.Tx, p store.Position) error {
	if c.config.Events != nil {
		return c.config.Events.Ledger.SetPosition(tx, p)
	}
	return store.WritePosition(tx, p)
}

func (c *Consumer) position() (p store.Position, err error) {
	err = c.config.Store.View(func(tx *bolt.Tx) error {
		p, err = c.readPosition(tx)
		return err
	})
	return p, err
}

// acknowledged returns how far an earlier session has acknowledged a stream of events. That is beyond the stored
// position if the store is new or from a backup, and those events must not take effect again.
func (c *Consumer) acknowledged(ctx context.Context, stream jetstream.Stream) (uint64, error) {
	if c.config.Events == nil {
		return 0, nil
	}
	earlier, err := c.existingConsumer(ctx, stream)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return 0, nil
	}
	if err != nil || earlier.CachedInfo().Config.AckPolicy != jetstream.AckAllPolicy {
		return 0, err
	}
	info := earlier.CachedInfo()
	// NATS also moves the floor past messages that have left the stream unread. Only deliveries vouch for those.
	if info.AckFloor.Consumer == 0 || info.AckFloor.Stream < stream.CachedInfo().State.FirstSeq {
		return max(info.Config.OptStartSeq, 1) - 1 + info.AckFloor.Consumer, nil
	}
	return info.AckFloor.Stream, nil
}

// placeInEvents gives a store without a position its first, and moves any past what has been acknowledged.
func (c *Consumer) placeInEvents(
	ctx context.Context, stream jetstream.Stream, p *store.Position, first bool, acknowledged uint64,
) (err error) {
	events, was := c.config.Events, p.Sequence
	if first && !events.From.IsZero() {
		if p.Sequence, p.Time, err = c.lastUpTo(ctx, stream, events.From.UnixNano()-1); err != nil {
			return err
		}
		p.Sequence = min(p.Sequence, events.Tail)
	}
	if acknowledged <= stream.CachedInfo().State.LastSeq {
		p.Sequence = max(p.Sequence, acknowledged)
	}
	if p.Sequence == was {
		return nil
	}
	stored, err := c.timeOf(ctx, stream, p.Sequence)
	p.Time, p.Settled = cmp.Or(stored, p.Time), p.Sequence
	return err
}

func (c *Consumer) keptOnlyForConsumers(stream jetstream.Stream) bool {
	return c.config.Events != nil && stream.CachedInfo().Config.Retention == jetstream.InterestPolicy
}

// addKeeper keeps a stream with interest retention from dropping events while the session's consumer is made anew.
func (c *Consumer) addKeeper(ctx context.Context, stream jetstream.Stream) error {
	if !c.keptOnlyForConsumers(stream) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	_, err := bus.PutConsumer(ctx, stream, jetstream.ConsumerConfig{Durable: keeperName, FilterSubjects: c.subjects()})
	return err
}

func (c *Consumer) removeKeeper(ctx context.Context, stream jetstream.Stream) error {
	if !c.keptOnlyForConsumers(stream) {
		return nil
	}
	return c.deleteConsumer(ctx, stream, keeperName)
}

// RemoveFromEvents deletes the worker's consumers from a stream of events that it reads no more.
func RemoveFromEvents(ctx context.Context, js jetstream.JetStream, stream string) error {
	for _, name := range []string{EventsName, keeperName} {
		err := js.DeleteConsumer(ctx, stream, name)
		if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return fmt.Errorf("delete the consumer %s of %s: %w", name, stream, err)
		}
	}
	return nil
}

// passOthers moves an idle session past the messages that its filter leaves out. A consumer counts a new message
// a moment after the stream does, so it goes only as far as the stream had got at the inspection before.
func (s *session) passOthers(ctx context.Context, delivered uint64) error {
	if len(s.subjects()) == 0 {
		return nil
	}
	s.receiving.Lock()
	if seen := s.seenLast; seen != nil && seen.Sequence > s.received.Load() && s.delivered.Load() == delivered {
		s.received.Store(seen.Sequence)
		s.accept(seen)
	}
	s.receiving.Unlock()
	stream, err := s.config.EnsureStream(ctx)
	if err != nil {
		return err
	}
	state := stream.CachedInfo().State
	s.seenLast = &Message{Sequence: state.LastSeq, Time: state.LastTime}
	return nil
}
