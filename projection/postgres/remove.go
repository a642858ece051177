package postgres

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Removed says what Remove found and dropped.
type Removed struct {
	Name        string `json:"name"`
	Slot        bool   `json:"slot"`
	Publication bool   `json:"publication"`
}

// Remove drops a sync's replication slot and publication. The dictionaries stay. It needs no worker,
// since a slot may have to go in a hurry.
func Remove(ctx context.Context, config Config) (removed Removed, err error) {
	if removed.Name, err = config.slotName(); err != nil {
		return removed, err
	}
	conn, err := config.Database.connect(ctx)
	if err != nil {
		return removed, err
	}
	defer hangUp(conn)
	won, err := tryLock(ctx, conn, removed.Name)
	if err != nil {
		return removed, err
	}
	if !won {
		return removed, wire.Errorf(wire.Conflict, "a 'dict sync' is using %s; stop it first", removed.Name)
	}
	slot, err := readSlot(ctx, conn, removed.Name)
	if err != nil {
		return removed, err
	}
	if slot.exists {
		replication, err := config.Database.connectForReplication(ctx)
		if err != nil {
			return removed, config.Database.explainReplication(err)
		}
		defer hangUp(replication)
		if err := dropSlot(ctx, replication, removed.Name); err != nil {
			return removed, err
		}
		removed.Slot = true
	}
	published, err := publishedTables(ctx, conn, removed.Name)
	if err != nil || published == nil {
		return removed, err
	}
	err = alter(ctx, conn, "DROP PUBLICATION "+quote(removed.Name))
	removed.Publication = err == nil
	return removed, err
}

// Forget tells the worker that a sync was removed, so that it no longer waits for its reports.
func Forget(ctx context.Context, config Config, removed Removed) error {
	return sendReport(ctx, config, wire.SourceReport{Origin: config.Database.origin(removed.Name)})
}
