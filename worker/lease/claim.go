package lease

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

const pingTimeout = 250 * time.Millisecond

// claim returns nil once the worker may write its first record over current.
func (l *Lease) claim(ctx context.Context, current Record) error {
	l.stopAnswering()
	absent, err := l.ping(ctx, pingTimeout)
	if err != nil {
		return err
	}
	if err := l.checkPartition(ctx); err != nil {
		return err
	}
	mismatch, err := l.mismatch(ctx, current)
	if err != nil {
		return err
	}
	if mismatch != "" && !l.config.Adopt {
		return fmt.Errorf("%w: %s; start the worker on the right --data folder, or add --adopt to take the streams over and rebuild from them", ErrNotOwner, mismatch)
	}
	if err := l.checkRebuilds(ctx, current); err != nil {
		return err
	}
	// The folder's lock proves that a worker which ran in it has ended.
	ended := current.revision == 0 || current.Released || current.location() == l.self.location() || l.config.Bus.Embedded()
	restarted := absent && mismatch == ""
	if !ended && !restarted {
		if err := l.outwait(current); err != nil {
			return err
		}
	}
	if err := l.findDeployment(current); err != nil {
		return err
	}
	if mismatch != "" {
		// With new ids, the stores that are replaced can never be taken for the owner again.
		for _, db := range l.config.Stores {
			if err := db.ChangeID(); err != nil && db.Err() == nil {
				return err
			}
		}
		l.config.Log.Warn().Str("because", mismatch).Msg("adopting the streams")
	}
	l.self.Epoch = current.Epoch + 1
	l.self.Stores = map[string]StoreState{}
	for stream, db := range l.config.Stores {
		if state, recorded := current.Stores[stream]; recorded && db.Err() != nil {
			l.self.Stores[stream] = state
		}
	}
	// Pings are answered before the record is written, or a reader of it could take its owner for dead.
	return l.answerPings()
}

// outwait fails until the record has stood still for a whole term.
func (l *Lease) outwait(current Record) error {
	if l.watched != current.revision {
		l.watched, l.watchedAt = current.revision, time.Now()
	}
	if time.Since(l.watchedAt) < Term {
		return fmt.Errorf("waiting %s to be sure that the worker at %s has ended", Term, current.location())
	}
	return nil
}

// defend is called when the owner finds a record that is not its own. It returns nil if NATS has lost
// the record or gone back to an older one, and ErrNotOwner if another worker has taken over.
func (l *Lease) defend(ctx context.Context, current Record) error {
	if current.revision == 0 {
		return nil
	}
	l.held.Store(nil)
	if current.Epoch >= l.self.Epoch {
		return fmt.Errorf("%w any more: the worker at %s has taken them over; to take them back, stop it and use --adopt", ErrNotOwner, current.location())
	}
	_, err := l.ping(ctx, time.Second)
	return err
}

// checkPartition refuses another partition's log, or a copy of it, whose runs would then count twice.
func (l *Lease) checkPartition(ctx context.Context) error {
	owners, err := All(ctx, l.config.Bus.JetStream)
	own := l.config.Stores[wire.LogStream(l.config.Partition)].ID()
	for n, owner := range owners {
		if own != "" && n != l.config.Partition && owner.Stores[wire.LogStream(n)].ID == own {
			return fmt.Errorf("%w: its log.db is that of partition %d, last seen at %s, which --adopt cannot change; give partition %d a --data folder of its own",
				ErrNotOwner, n, owner.location(), l.config.Partition)
		}
	}
	return err
}

// mismatch says why the worker's stores are not the owner's, or is empty.
func (l *Lease) mismatch(ctx context.Context, owner Record) (string, error) {
	for _, stream := range slices.Sorted(maps.Keys(l.config.Stores)) {
		db := l.config.Stores[stream]
		if db.Err() != nil {
			continue
		}
		position, err := db.Position()
		if err != nil {
			return "", err
		}
		state, recorded := owner.Stores[stream]
		if recorded && state.ID != db.ID() {
			return fmt.Sprintf("%s belongs to another %s.db, last seen at %s", stream, db.Name(), owner.location()), nil
		}
		behind, err := l.acknowledgedBeyond(ctx, stream, position)
		if err != nil {
			return "", err
		}
		if behind || position.Applied < state.Applied {
			return fmt.Sprintf("%s.db lacks messages of %s that were stored already, so it is new or an old copy", db.Name(), stream), nil
		}
	}
	return "", nil
}

// acknowledgedBeyond reports whether NATS has seen acknowledgements past a store's position, which shows
// the store to be an old copy. The record cannot show that if it is lost, or for the owner's last second.
func (l *Lease) acknowledgedBeyond(ctx context.Context, name string, position store.Position) (bool, error) {
	stream, err := l.config.Bus.JetStream.Stream(ctx, name)
	var pull jetstream.Consumer
	if err == nil {
		pull, err = stream.Consumer(ctx, consumer.Name)
	}
	if err == nil {
		// Read after the consumer, since trimming also raises its floor.
		_, err = stream.Info(ctx)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrConsumerNotFound) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("stream %s: %w", name, err)
	}
	info, floor := stream.CachedInfo(), pull.CachedInfo().AckFloor
	sameStream := position.StreamCreated == 0 || position.StreamCreated == info.Created.UnixNano()
	stillThere := info.State.FirstSeq <= floor.Stream && floor.Stream <= info.State.LastSeq
	return sameStream && stillThere && floor.Consumer > 0 && floor.Stream > position.Sequence, nil
}
