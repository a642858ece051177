package dictfile

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/rp-dag/rp-dag/client/wire"
)

// freeDeletions is how many records a prune may always delete.
const freeDeletions = 10

// A PruneRefusal is a prune that looks more like a source that was cut short. Its code is conflict.
type PruneRefusal struct {
	// Deleting is how many of the Stored records the source lacks.
	Deleting, Stored int
}

func (r *PruneRefusal) Error() string {
	return fmt.Sprintf("nothing was pruned: that would delete %s of %s records; if the source is whole, pass --allow-delete %d",
		humanize.Comma(int64(r.Deleting)), humanize.Comma(int64(r.Stored)), r.Deleting)
}

func (r *PruneRefusal) Unwrap() error { return wire.Errorf(wire.Conflict, "%s", r.Error()) }

// CheckPrune returns a *PruneRefusal if deleting is more than 10 records and more than a tenth of
// those that were stored beforehand, unless the user has allowed that many.
func CheckPrune(deleting, stored, allowed int) error {
	if deleting <= max(freeDeletions, allowed) || deleting*10 <= stored {
		return nil
	}
	return &PruneRefusal{Deleting: deleting, Stored: stored}
}

// prune spares a record that was created after the import listed the dictionary.
func (im *importer) prune(ctx context.Context) error {
	var absent []string
	for key, e := range im.stored.entries {
		if e.line == 0 {
			absent = append(absent, key)
		}
	}
	slices.Sort(absent)
	if err := im.notePruned(absent); err != nil {
		return err
	}
	if err := CheckPrune(len(absent), im.stored.listed, im.AllowDelete); err != nil {
		im.report.PruneRefused = len(absent)
		return err
	}
	if !im.DryRun {
		if err := im.deleteAll(ctx, absent); err != nil {
			return err
		}
	}
	im.report.Pruned = len(absent)
	im.report.PrunedKeys = append(im.report.PrunedKeys, absent[:min(len(absent), wire.MaxOutcomeList)]...)
	return nil
}

// notePruned runs before the guard, so that a dry run shows what --allow-delete would let go.
func (im *importer) notePruned(keys []string) error {
	for _, key := range keys {
		if !im.wantsDifference() {
			break
		}
		e := im.stored.entries[key]
		data, err := im.spool.get(e.data)
		if err != nil {
			return err
		}
		im.noteDifference(row{Change: wire.Change{Key: key, Delete: true}}, e, data)
	}
	return nil
}

func (im *importer) deleteAll(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := im.writer.Write(ctx, wire.Change{Key: key, Delete: true}); err != nil {
			return err
		}
	}
	outcome, err := im.writer.Flush(ctx)
	im.report.ChangeID = outcome.ChangeID
	return err
}
