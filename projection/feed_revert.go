package projection

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/failpoint"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A revert is a dag.dict.revert message that is being applied. It may take many transactions, and
// each stores it as the message's progress, so it goes on after a crash.
type revert struct {
	Request wire.RevertRequest
	Span    span
	Effect  wire.RevertEffect
	// Next is the first revision that has not been looked at.
	Next revisionID
	Done bool
}

// prepareRevert takes a revert through all its transactions. What it does depends on the stored
// records, so it begins by waiting for the batch of the messages before it.
func (e *Engine) prepareRevert(ctx context.Context, m *consumer.Message, before consumer.Batch, emit func(consumer.Batch) error) error {
	if err := emitAndWait(ctx, before, emit); err != nil {
		return err
	}
	var r revert
	refusal := e.view(func(s snapshot) (err error) {
		r, err = s.planRevert(ctx, m)
		return err
	})
	if store.IsDamage(refusal) {
		refusal = wire.Errorf(wire.Internal, "nothing was reverted: %v", refusal)
	}
	if _, refused := errors.AsType[*wire.Error](refusal); refusal != nil && !refused {
		return refusal
	}
	for refusal == nil && !r.Done {
		weight := e.sizer.limit()
		step := consumer.Batch{Apply: func(tx *consumer.Tx) error {
			return e.apply(tx, weight, func(ed *edit) error { return ed.advanceRevert(m, &r, weight) })
		}}
		// If the transaction fails, r is thrown away with the batch.
		if err := emitAndWait(ctx, step, emit); err != nil {
			return err
		}
		failpoint.Reach("projection", "mid-revert")
	}
	return emit(consumer.Batch{Completes: 1, Apply: func(tx *consumer.Tx) error {
		return e.edit(tx.Tx, func(ed *edit) error {
			return tx.Each(func(int, *consumer.Message) (any, error) {
				if refusal != nil {
					return nil, refusal
				}
				return ed.finishRevert(m, r)
			})
		})
	}})
}

// emitAndWait returns when the batch is committed. If its transaction fails, the consumer ends ctx.
func emitAndWait(ctx context.Context, batch consumer.Batch, emit func(consumer.Batch) error) error {
	committed, apply := make(chan struct{}), batch.Apply
	batch.Apply = func(tx *consumer.Tx) error {
		err := apply(tx)
		tx.OnCommit(func() { close(committed) })
		return err
	}
	if err := emit(batch); err != nil {
		return err
	}
	select {
	case <-committed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// planRevert returns the revert that a message asks for, or as far as it came before a crash.
// A *wire.Error refuses the message.
func (s snapshot) planRevert(ctx context.Context, m *consumer.Message) (r revert, err error) {
	if s.passedOver(m) {
		return revert{Done: true}, nil
	}
	if stored := s.progressOf(m); stored != nil {
		err = json.Unmarshal(stored, &r)
		return r, err
	}
	if err := wire.Decode(m.Data, &r.Request); err != nil {
		return r, err
	}
	if err := r.Request.Check(); err != nil {
		return r, err
	}
	d, err := s.live(r.Request.Bundle, r.Request.Dictionary)
	if err != nil {
		return r, err
	}
	h := s.history(d)
	if r.Span, err = h.span(r.Request.ChangeRange); err != nil {
		return r, err
	}
	r.Next = revisionID{Change: r.Span.First}
	if r.Effect, err = h.survey(ctx, r.Span, func(undo) {}); err != nil {
		return r, err
	}
	if r.Effect.ConflictCount > 0 && !r.Request.SkipConflicts {
		return r, refuseConflicts(r.Effect)
	}
	return r, nil
}

func refuseConflicts(effect wire.RevertEffect) error {
	first, what := effect.Conflicts[0], "the definition"
	if first.Key != definitionKey {
		what = fmt.Sprintf("record %q", first.Key)
	}
	if effect.ConflictCount == 1 {
		return wire.Errorf(wire.Conflict, "nothing was reverted: %s: %s", what, first.Reason)
	}
	return wire.Errorf(wire.Conflict, "nothing was reverted: %s: %s; %d more cannot be put back",
		what, first.Reason, effect.ConflictCount-1)
}

func (r *revert) change(m *consumer.Message) wire.DictChange {
	c := changeOf(m, "", r.Request.Attribution)
	c.Reverts = &r.Request.ChangeRange
	return c
}

// advanceRevert puts back about this weight of records, and then the definition if it has come to that.
// It validates nothing: what was stored once is stored again exactly.
func (ed *edit) advanceRevert(m *consumer.Message, r *revert, weight int) error {
	d, err := ed.live(r.Request.Bundle, r.Request.Dictionary)
	if err != nil {
		return err
	}
	log := ed.openLog(d, r.change(m))
	changes, definition := r.nextChanges(log.history, budget{weight, GroupBytes})
	if err := ed.applyChanges(log, changes, &progress{}); err != nil {
		return err
	}
	if definition != "" {
		if err := ed.restoreDefinition(definition, r.change(m)); err != nil {
			return err
		}
	}
	stored, err := wire.Encode(r)
	if err != nil {
		return err
	}
	return ed.saveProgress(m, stored)
}

// nextChanges moves the revert on until the budget is spent, or until it meets a definition.
func (r *revert) nextChanges(h *history, left budget) (changes []acceptedChange, definition string) {
	var doc document
	r.Done = true
	for u := range h.undos(r.Span, r.Next) {
		if u.conflict != "" {
			continue
		}
		if left.spent() || definition != "" {
			r.Next, r.Done = u.id, false
			break
		}
		if u.key == definitionKey {
			definition = u.before
			continue
		}
		old := record{data: u.before, newestLink: h.d.newestLink()}
		if old.exists() {
			old.entries = h.d.entries(&doc, old.data)
		}
		changes = append(changes, acceptedChange{key: u.key, record: old})
		left.weight -= 1 + max(len(old.entries), len(h.d.Links)+len(h.d.Lookups))
		left.bytes -= len(u.before) + len(u.now)
	}
	sortByKey(changes)
	return changes, definition
}

// restoreDefinition also starts the backfill that the old definition may need, since an undo that
// left Valkey without a locale would be none.
func (ed *edit) restoreDefinition(definitionJSON string, c wire.DictChange) error {
	schema, err := compileStored(definitionJSON)
	if err != nil {
		return err
	}
	outcome, err := ed.setDefinition(schema, c)
	if err != nil || !outcome.BackfillNeeded {
		return err
	}
	_, err = ed.startPass(ed.byName[schema.Definition.ID()], wire.JobBackfill)
	return err
}

func (ed *edit) finishRevert(m *consumer.Message, r revert) (wire.RevertOutcome, error) {
	outcome := wire.RevertOutcome{Result: wire.Accepted, RevertEffect: r.Effect}
	if r.Effect.ChangeCounts == (wire.ChangeCounts{}) {
		return outcome, ed.clearProgress()
	}
	outcome.ChangeID = r.change(m).ID
	d := ed.byName[wire.DictionaryID{Bundle: r.Request.Bundle, Dictionary: r.Request.Dictionary}]
	return outcome, errors.Join(ed.clearProgress(), ed.forgetOld(d, m.Time))
}
