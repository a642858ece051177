package consumer

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Counters that the consumer keeps in the store.
const (
	countRejected  = "stream.rejected"
	countTrimmed   = "stream.trimmed"
	countRewound   = "stream.rewound"
	countRecreated = "stream.recreated"
)

// reconcile returns the stored position, moved if the stream is no longer the one that it was taken in.
func (c *Consumer) reconcile(ctx context.Context, stream jetstream.Stream) (store.Position, error) {
	info := stream.CachedInfo()
	if err := bus.CheckLeader(info); err != nil {
		return store.Position{}, err
	}
	c.erased = erasedFrom(info.Config)
	stored, err := c.position()
	if err != nil {
		return stored, err
	}
	stored.Settled = min(max(stored.Settled, c.settled.Load()), stored.Sequence)
	p := stored
	p.StreamCreated = info.Created.UnixNano()

	acknowledged, err := c.acknowledged(ctx, stream)
	if err != nil {
		return p, err
	}
	var event string
	if stored.StreamCreated != 0 {
		if event, err = c.whatHappened(ctx, stream, stored); err != nil {
			return p, err
		}
	}
	switch {
	case event == countRecreated && !info.State.FirstTime.Before(info.Created):
		p.Sequence, p.Settled = 0, 0
	case event != "":
		// The stream may still hold messages that were applied: it was rewound, or restored from a copy.
		if p.Sequence, p.Time, err = c.lastUpTo(ctx, stream, stored.Time); err != nil {
			return p, err
		}
		p.Settled = min(p.Settled, p.Sequence)
	case c.config.Events != nil:
		if err := c.placeInEvents(ctx, stream, &p, stored.StreamCreated == 0, acknowledged); err != nil {
			return p, err
		}
	}
	var trimmed uint64
	if first := info.State.FirstSeq; first > p.Sequence+1 {
		switch events := c.config.Events; {
		case c.keptOnlyForConsumers(stream):
			// Such a stream drops the messages on other subjects at once.
		case stored.StreamCreated != 0:
			trimmed = first - 1 - p.Sequence
		case events != nil && !events.From.IsZero():
			// There is no position yet, but whatever came after the tail was to be read.
			trimmed = first - 1 - min(first-1, max(p.Sequence, events.Tail))
		}
		p.Sequence, p.Settled = first-1, first-1
	}
	if p == stored {
		return p, nil
	}
	err = c.config.Store.Update(func(tx *bolt.Tx) error {
		if event != "" {
			if err := c.countReplaced(tx, event); err != nil {
				return err
			}
		}
		return errors.Join(c.countTrimmed(tx, trimmed), c.writePosition(tx, p))
	})
	if err == nil && event != "" {
		c.config.Log.Warn().Str("event", event).Uint64("was", stored.Sequence).Uint64("now", p.Sequence).
			Msg("the stream was rewound or made anew; carrying on with what is new in it")
	}
	return p, err
}

// whatHappened names the counter of what befell the stream since p was stored, or returns "".
func (c *Consumer) whatHappened(ctx context.Context, stream jetstream.Stream, p store.Position) (string, error) {
	info := stream.CachedInfo()
	if info.State.LastSeq == p.Sequence && info.State.LastTime.UnixNano() == p.Time {
		return "", nil
	}
	stored, err := c.timeOf(ctx, stream, p.Sequence)
	sameCreation := info.Created.UnixNano() == p.StreamCreated
	lost := info.State.LastSeq < p.Sequence || stored != 0 && stored != p.Time
	switch {
	case err != nil:
		return "", err
	case lost && sameCreation:
		return countRewound, nil
	case lost:
		return countRecreated, nil
	case sameCreation || stored != 0:
		return "", nil
	}
	// The position's message has left the stream, or there never was one. A later time of creation proves
	// nothing, as NATS 2.10 and 2.11 move it after an edit; but a stream that was made anew has no consumer.
	_, err = c.existingConsumer(ctx, stream)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return countRecreated, nil
	}
	return "", err
}

// lastUpTo finds the last message that the stream stored no later than limit, and its time.
func (c *Consumer) lastUpTo(ctx context.Context, stream jetstream.Stream, limit int64) (uint64, int64, error) {
	sequence := stream.CachedInfo().State.LastSeq
	later, err := c.firstMessage(ctx, stream, fromTime(time.Unix(0, limit+1)))
	if err != nil {
		return 0, 0, err
	}
	if later != nil {
		sequence = min(sequence, later.Sequence-1)
	}
	stored, err := c.timeOf(ctx, stream, sequence)
	return sequence, cmp.Or(stored, limit), err
}

// advance stores the position after the messages of a batch.
func (c *Consumer) advance(tx *Tx) error {
	p, err := c.readPosition(tx.Tx)
	if err != nil {
		return err
	}
	var trimmed uint64
	for _, m := range tx.messages {
		if !m.Repeat {
			trimmed += c.erased.lostBetween(p.Sequence, m.Sequence)
			p.Sequence, p.Time = m.Sequence, m.Time.UnixNano()
			p.Applied++
		}
	}
	if len(c.subjects()) > 0 {
		// The gaps are messages on other subjects.
		trimmed = 0
	}
	p.Settled = c.settled.Load()
	return errors.Join(
		c.countTrimmed(tx.Tx, trimmed),
		store.Count(tx.Tx, countRejected, tx.rejected),
		c.writePosition(tx.Tx, p),
	)
}

func (c *Consumer) countReplaced(tx *bolt.Tx, counter string) error {
	if c.config.Events != nil {
		return c.config.Events.Ledger.Replaced(tx)
	}
	return store.Count(tx, counter, 1)
}

func (c *Consumer) countTrimmed(tx *bolt.Tx, n uint64) error {
	if n > 0 && c.config.Events != nil {
		return c.config.Events.Ledger.Missed(tx, n)
	}
	if n > 0 {
		tx.OnCommit(func() {
			c.calm.Warn().Uint64("messages", n).Msg("messages left the stream before the worker saw them")
		})
	}
	return store.Count(tx, countTrimmed, int(n))
}

// saveSettled stores how far the after-commit steps have got. Each transaction stores that for the batches
// before it, so only the last batch before a pause or a stop needs this.
func (c *Consumer) saveSettled() error {
	if c.config.Store.Err() != nil {
		return nil
	}
	p, err := c.position()
	if err != nil || !c.config.RepeatUnsettled || p.Settled >= c.settled.Load() || c.config.Permit() != nil {
		return err
	}
	return c.config.Store.Update(func(tx *bolt.Tx) error {
		p, err := c.readPosition(tx)
		if err != nil {
			return err
		}
		p.Settled = c.settled.Load()
		return c.writePosition(tx, p)
	})
}
