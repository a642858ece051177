package projection

import (
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

func (ed *edit) backfill(req wire.BackfillRequest) (outcome wire.BackfillOutcome, err error) {
	d, err := ed.live(req.Bundle, req.Dictionary)
	if err != nil {
		return outcome, err
	}
	kind := wire.JobBackfill
	if req.Repair || req.TakeOver {
		kind = wire.JobRepair
	}
	if req.TakeOver {
		if err := ed.orderTakeOver(d.id); err != nil {
			return outcome, err
		}
	}
	started, err := ed.startPass(d, kind)
	if err != nil {
		return outcome, err
	}
	return wire.BackfillOutcome{Result: wire.Accepted, Job: *started}, nil
}

func (ed *edit) drop(req wire.DropRequest) (outcome wire.DropOutcome, err error) {
	outcome.Result = wire.Accepted
	old, err := ed.live(req.Bundle, req.Dictionary)
	if wire.HasCode(err, wire.NotFound) && req.Leftovers {
		outcome.Job, err = ed.clearLeftovers(wire.DictionaryID{Bundle: req.Bundle, Dictionary: req.Dictionary})
		return outcome, err
	}
	if wire.HasCode(err, wire.NotFound) {
		return outcome, nil
	}
	if err != nil {
		return outcome, err
	}
	err = ed.save(state{
		Definition:     wire.Definition{Bundle: req.Bundle, Name: req.Dictionary},
		RetiredLocales: slices.Concat(old.RetiredLocales, old.locales()),
	})
	if err != nil {
		return outcome, err
	}
	if err := ed.rewriteReferrers(old, ed.byName[old.id]); err != nil {
		return outcome, err
	}
	outcome.Dropped = true
	if outcome.Job, err = ed.startDrop(old); err != nil {
		return outcome, err
	}
	return outcome, store.BucketOf(ed.tx, talliesBucket).Delete(old.Table.prefix())
}
