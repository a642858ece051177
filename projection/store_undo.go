package projection

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A span is the numbers of the changes that a revert undoes.
type span struct{ First, Last int64 }

func (s span) holds(id revisionID) bool { return s.First <= id.Change && id.Change <= s.Last }

func (h *history) span(ids wire.ChangeRange) (span, error) {
	if ids.Change == "" {
		return span{}, wire.Errorf(wire.BadRequest, `field "change" must be the id of a change; previewRevert finds it`)
	}
	first, err := h.find(ids.Change)
	if err != nil || ids.Through == "" {
		return span{first.number, first.number}, err
	}
	last, err := h.find(ids.Through)
	if err == nil && last.number < first.number {
		err = wire.Errorf(wire.BadRequest, "change %s is older than %s, so it cannot end the range", last.ID, first.ID)
	}
	return span{first.number, last.number}, err
}

// An undo is what a revert has to do for one key. Its strings die with the transaction.
type undo struct {
	// revision is the key's oldest in the span. Its before is the data to put back.
	revision
	// now is the key's present data.
	now string
	// conflict says why the data cannot be put back, or is empty.
	conflict string
}

// undos yields what is to be done for a span's revisions, from one on. It leaves out keys that
// have their old data already.
func (h *history) undos(s span, from revisionID) iter.Seq[undo] {
	return func(yield func(undo) bool) {
		for r := range h.forward(from, s.Last) {
			if s.holds(r.previous) {
				continue
			}
			now, latest := h.current(r.key)
			u := undo{revision: r, now: now}
			if u.now == u.before && u.now != unknownData {
				continue
			}
			u.conflict = h.conflict(s, u, latest)
			// Comparing values is slow, so it is left for a record that someone may have put right by hand.
			if u.conflict != "" && sameData(u.now, u.before) {
				continue
			}
			if !yield(u) {
				return
			}
		}
	}
}

// sameData ignores the order of fields. Damaged data never counts as the same.
func sameData(a, b string) bool {
	return a != unknownData && b != unknownData && wire.SameJSON([]byte(a), []byte(b))
}

// conflict says why an undo cannot be done, or returns "".
func (h *history) conflict(s span, u undo, latest revisionID) string {
	switch {
	case u.now == unknownData:
		return damagedReason
	case u.before == unknownData:
		return "it was damaged before the change, so its old data is not known"
	case u.key == definitionKey && u.before == "":
		return "this change created the dictionary; drop the dictionary instead"
	case u.key == definitionKey:
		if _, err := compileStored(u.before); err != nil {
			return "the old definition is no longer valid: " + err.Error()
		}
	}
	if latest == u.id {
		return ""
	}
	return h.changedSince(s, u, latest)
}

// changedSince names the change whose work an undo would destroy, or returns "". Later changes that
// cancel out, such as an edit and its revert, are no conflict.
func (h *history) changedSince(s span, u undo, latest revisionID) string {
	// left is the data that the span left.
	left, inSpan := u.now, false
	for r := range h.back(latest) {
		switch {
		case r.id == u.id && sameData(left, u.now):
			return ""
		case r.id == u.id:
			return h.blame("changed since", latest)
		case s.holds(r.id):
			inSpan = true
		case inSpan:
			return h.blame("changed meanwhile", r.id)
		default:
			left = r.before
		}
	}
	return "changed since, by a change that is no longer known"
}

func (h *history) blame(what string, id revisionID) string {
	c := h.change(id.Change)
	if c.Actor == "" {
		return fmt.Sprintf("%s, in %s", what, c.ID)
	}
	return fmt.Sprintf("%s by %s, in %s", what, wire.Clip(c.Actor, 60), c.ID)
}

// survey works out what a revert would do. It shows visit each undo that can be done.
func (h *history) survey(ctx context.Context, s span, visit func(undo)) (wire.RevertEffect, error) {
	effect := wire.RevertEffect{Conflicts: []wire.Failure{}}
	for u := range h.undos(s, revisionID{Change: s.First}) {
		if err := ctx.Err(); err != nil {
			return effect, err
		}
		if u.conflict == "" {
			count(&effect.ChangeCounts, u.key, u.now, u.before)
			visit(u)
			continue
		}
		effect.ConflictCount++
		if len(effect.Conflicts) < wire.MaxOutcomeList {
			effect.Conflicts = append(effect.Conflicts, failure(u.key, u.conflict))
		}
	}
	return effect, nil
}

// definitionJSON is the definition as the history keeps it. It is empty if there is none.
func (d *dictionary) definitionJSON() string {
	if d.dropped() {
		return ""
	}
	// It was decoded from JSON.
	raw, _ := wire.Encode(d.Definition)
	return text(raw)
}

func compileStored(definitionJSON string) (*dictschema.Schema, error) {
	var definition wire.Definition
	if err := json.Unmarshal([]byte(definitionJSON), &definition); err != nil {
		return nil, err
	}
	return dictschema.Compile(definition)
}
