// Package checkpoint keeps the dictionaries' stream from growing for ever. It copies their store into
// JetStream's object store and trims the stream behind the copy, from which a store that has fallen behind
// the stream's beginning is rebuilt.
//
// NATS holds enough for a whole rebuild at every step: the old checkpoint stays until the new one is
// complete, and the stream is trimmed last.
package checkpoint

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/failpoint"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// minTrimBytes is the least that a checkpoint is worth taking for.
	minTrimBytes = 16 << 20
	// lookEvery is how often the stream's size is looked at while messages are being applied.
	lookEvery = 100 * time.Millisecond
	// measureEvery is how long the data is taken not to have shrunk.
	measureEvery = 2 * time.Second
	// auditEvery is how often NATS is checked for still holding enough to rebuild from.
	auditEvery = time.Minute
	// A failed attempt may have read the whole store, so the pauses after one grow long.
	firstRetry, lastRetry = time.Second, 5 * time.Minute
)

// Config says what to keep a checkpoint of.
type Config struct {
	Bus *bus.Bus
	// Source is the stream that Store is fed from.
	Source jetstream.StreamConfig
	Store  *store.DB
	// DataBytes is about the size of the data in the store, without its indexes and history.
	DataBytes func(*bolt.Tx) int64
	// InStep reports whether the store's position is known to be right for the stream as it is now.
	InStep func() bool
	Log    zerolog.Logger
}

// A Keeper takes checkpoints and rebuilds from them.
type Keeper struct {
	config Config
	saving *health.Monitor
	latest atomic.Pointer[object]

	// trimAt is the size of the applied messages at which a checkpoint is due. It is kept for a while, since
	// Config.DataBytes reads all the data.
	trimAt     int64
	measuredAt time.Time
	// damagedID names a checkpoint that could not be loaded, and damage says why.
	damagedID string
	damage    error
}

// New returns a Keeper that takes no checkpoint until Run.
func New(config Config) *Keeper {
	k := &Keeper{config: config, saving: health.NewMonitor(config.Log, "checkpointing "+config.Source.Name)}
	k.latest.Store(&object{})
	return k
}

// Run takes each checkpoint that is due, until ctx ends.
func (k *Keeper) Run(ctx context.Context) error {
	var seen store.Position
	audited, retryAfter := time.Now(), firstRetry
	for retry.Pause(ctx, lookEvery) == nil {
		position, err := k.config.Store.Position()
		audit := time.Since(audited) >= auditEvery || k.saving.Err() != nil
		if err != nil || position == seen && !audit || !k.config.InStep() {
			continue
		}
		err = k.pass(ctx, position, audit)
		if ctx.Err() != nil {
			break
		}
		k.saving.Report(k.config.Bus.Explain(err))
		if err != nil {
			_ = retry.Pause(ctx, retryAfter)
			retryAfter = min(2*retryAfter, lastRetry)
			continue
		}
		seen, retryAfter = position, firstRetry
		if audit {
			audited = time.Now()
		}
	}
	return nil
}

// pass takes a checkpoint if the stream has grown too large or, in an audit, if NATS needs one to rebuild from.
func (k *Keeper) pass(ctx context.Context, position store.Position, audit bool) error {
	source, err := k.ensure(ctx, k.config.Source)
	if err != nil {
		// The feed reports a stream that cannot be reached.
		return k.saving.Err()
	}
	due, err := k.overgrown(source.CachedInfo(), position)
	if err == nil && !due && audit {
		due, err = k.uncovered(ctx, source.CachedInfo().State, position)
	}
	if err != nil || !due {
		return err
	}
	taken, err := k.save(ctx)
	if err != nil {
		return err
	}
	return k.trim(ctx, taken.position)
}

func (k *Keeper) ensure(ctx context.Context, declared jetstream.StreamConfig) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return k.config.Bus.EnsureStream(ctx, declared)
}

// overgrown reports whether the applied part of the stream outweighs the data, so that a checkpoint costs no
// more than the messages that it replaces did. In a bounded stream it must come sooner than the bound.
func (k *Keeper) overgrown(info *jetstream.StreamInfo, position store.Position) (bool, error) {
	state := info.State
	if state.Msgs == 0 || position.Sequence <= state.FirstSeq {
		return false, nil
	}
	share := float64(position.Sequence-state.FirstSeq+1) / float64(state.LastSeq-state.FirstSeq+1)
	applied := int64(share * float64(state.Bytes))
	if info.Config.MaxBytes > 0 && applied >= info.Config.MaxBytes/2 {
		return true, nil
	}
	if applied < minTrimBytes {
		return false, nil
	}
	if applied < k.trimAt && time.Since(k.measuredAt) < measureEvery {
		return false, nil
	}
	err := k.config.Store.View(func(tx *bolt.Tx) error {
		// The quarter spares a first load, whose messages are about as large as its records.
		k.trimAt, k.measuredAt = k.config.DataBytes(tx)*5/4, time.Now()
		return nil
	})
	return err == nil && applied >= k.trimAt, err
}

// uncovered reports whether the store holds something that a rebuild would not bring back, as it does after
// the stream or the checkpoint was purged, deleted or rewound.
func (k *Keeper) uncovered(ctx context.Context, state jetstream.StreamState, position store.Position) (bool, error) {
	bucket, latest, err := k.find(ctx)
	if err == nil && latest.exists() {
		// The bucket may have been made before --replicas was raised.
		err = errors.Join(checkWhole(ctx, bucket, latest), k.config.Bus.CompleteStream(ctx, Stream))
	}
	if errors.Is(err, errDamaged) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	if !latest.exists() && k.config.Store.Migrated() && position.Applied > 0 {
		// Commands that an earlier version took may be refused if this one replays them.
		return true, nil
	}
	from := latest.position
	return !leadsTo(from, position) || state.FirstSeq > from.Sequence+1 || state.NumDeleted > 0, nil
}

// leadsTo reports whether a store came from one position to another by applying each message between them.
func leadsTo(from, to store.Position) bool {
	return to.Sequence >= from.Sequence && to.Applied-from.Applied == to.Sequence-from.Sequence
}

// save puts a checkpoint of the store in force, if the store passes its check.
func (k *Keeper) save(ctx context.Context) (object, error) {
	bucket, err := k.ensure(ctx, Stream)
	if err != nil {
		return object{}, err
	}
	js := k.config.Bus.JetStream
	last, err := clearLeftovers(ctx, js, bucket)
	if err != nil {
		return object{}, err
	}
	taken, err := k.upload(newUpload(ctx, js, last))
	if err == nil {
		k.latest.Store(&taken)
		failpoint.Reach("checkpoint", "after-commit")
	}
	// Of the old checkpoint and the new, the one that is not in force now only takes room.
	_, clearErr := clearLeftovers(ctx, js, bucket)
	return taken, errors.Join(err, clearErr)
}

func (k *Keeper) upload(up *upload) (object, error) {
	chunks := bufio.NewWriterSize(up, up.chunkBytes)
	position, err := k.config.Store.Dump(chunks)
	if err == nil {
		err = chunks.Flush()
	}
	if err != nil {
		return object{}, fmt.Errorf("write to %s: %w", Stream.Name, err)
	}
	if !k.config.InStep() {
		return object{}, errMoved
	}
	failpoint.Reach("checkpoint", "before-commit")
	return up.commit(position)
}

var errMoved = errors.New("the feed was interrupted while the checkpoint was taken")

// trim removes the messages before a checkpoint's own, which stays as proof that this is still the same stream.
func (k *Keeper) trim(ctx context.Context, taken store.Position) error {
	failpoint.Reach("checkpoint", "before-trim")
	source, err := k.ensure(ctx, k.config.Source)
	if err != nil {
		return err
	}
	inStep := k.config.InStep()
	now, err := k.config.Store.Position()
	if err != nil {
		return err
	}
	info := source.CachedInfo()
	if !inStep || !leadsTo(taken, now) || info.Created.UnixNano() != now.StreamCreated {
		return errMoved
	}
	// A purge up to sequence 0 or 1 would take the whole stream.
	if taken.Sequence <= max(info.State.FirstSeq, 1) {
		return nil
	}
	if err := purge(ctx, source, jetstream.WithPurgeSequence(taken.Sequence)); err != nil {
		return fmt.Errorf("trim %s: %w", info.Config.Name, err)
	}
	k.config.Log.Info().Str("stream", info.Config.Name).Uint64("sequence", taken.Sequence).
		Uint64("bytes", k.latest.Load().Size).Msg("trimmed the stream behind a checkpoint")
	return nil
}

// Status describes the latest checkpoint and why the next cannot be taken. It is nil if there is neither.
func (k *Keeper) Status() *wire.CheckpointStatus {
	var status wire.CheckpointStatus
	if latest := k.latest.Load(); latest.exists() {
		status = wire.CheckpointStatus{Sequence: latest.position.Sequence, Time: latest.ModTime.UTC(), Bytes: latest.Size}
	}
	if err := k.saving.Err(); err != nil {
		status.Error = err.Error()
	}
	if status == (wire.CheckpointStatus{}) {
		return nil
	}
	return &status
}

// Problems gives a checkpoint that fails. A worker that is not permitted to take any has no problem: its
// stream keeps every command instead.
func (k *Keeper) Problems() []wire.Problem {
	if errors.Is(k.saving.Err(), nats.ErrPermissionViolation) {
		return nil
	}
	return k.saving.Problem(wire.Problem{
		Part: wire.PartDictionaries, Code: "checkpoint_fails",
		Remedy: fmt.Sprintf("%s grows meanwhile. Mend the cause; the stream %s needs room for two checkpoints.",
			k.config.Source.Name, Stream.Name),
	})
}
