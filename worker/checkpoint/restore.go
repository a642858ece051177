package checkpoint

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/internal/store"
)

// find returns the checkpoint in force, and the bucket's stream if there is one. It creates nothing.
func (k *Keeper) find(ctx context.Context) (jetstream.Stream, object, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	bucket, err := k.config.Bus.JetStream.Stream(ctx, Stream.Name)
	var latest object
	if err == nil {
		latest, err = readObject(ctx, bucket)
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, object{}, fmt.Errorf("stream %s: %w", Stream.Name, err)
	}
	k.latest.Store(&latest)
	return bucket, latest, nil
}

// Position returns how far into the source stream the checkpoint reaches. It is zero if there is none, or if the
// stream has been made anew since.
func (k *Keeper) Position(ctx context.Context) (store.Position, error) {
	_, latest, err := k.find(ctx)
	if errors.Is(err, errDamaged) || err == nil && !latest.exists() {
		return store.Position{}, nil
	}
	if err != nil {
		return store.Position{}, err
	}
	source, err := k.ensure(ctx, k.config.Source)
	if err != nil {
		return store.Position{}, err
	}
	info, p := source.CachedInfo(), latest.position
	// NATS 2.10 and 2.11 may move the time of creation, but a later stream has no message that is this old.
	asOld := info.State.Msgs > 0 && info.State.FirstTime.UnixNano() <= p.Time
	if info.Created.UnixNano() != p.StreamCreated && !asOld {
		return store.Position{}, nil
	}
	p.StreamCreated = info.Created.UnixNano()
	return p, nil
}

// Restore replaces the store's contents with the checkpoint if the store is behind it, being new or an old copy.
// The store is changed whole or not at all. Nothing else may write to it meanwhile.
func (k *Keeper) Restore(ctx context.Context) error {
	bucket, latest, err := k.find(ctx)
	if errors.Is(err, errDamaged) {
		// Position has counted it as none, so the store is known to need none. An audit will replace it.
		return nil
	}
	if err != nil {
		return err
	}
	position, err := k.config.Store.Position()
	if err != nil || position.Applied >= latest.position.Applied || position.Time > latest.position.Time {
		return err
	}
	if latest.NUID == k.damagedID {
		return k.damage
	}
	err = k.config.Store.Replace(ctx, newDownload(ctx, bucket, latest))
	if errors.Is(err, errDamaged) || store.IsDamage(err) {
		k.damagedID = latest.NUID
		k.damage = fmt.Errorf("%s.db needs the checkpoint in %s, which cannot be loaded: %w; restore a later backup, "+
			"or delete that stream and accept the loss", k.config.Store.Name(), Stream.Name, err)
		return k.damage
	}
	if err != nil {
		return fmt.Errorf("load the checkpoint from %s: %w", Stream.Name, err)
	}
	k.config.Log.Info().Uint64("sequence", latest.position.Sequence).Msgf("loaded %s.db from its checkpoint", k.config.Store.Name())
	return nil
}
