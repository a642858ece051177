package triggers

import (
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
)

// Clashes names the fields that two edits of one trigger both change: the one that led from seen to
// current, and the one that would lead from current to updated.
func Clashes(seen, current, updated wire.Trigger) []string {
	theirs := changedFields(seen, current)
	return slices.DeleteFunc(changedFields(current, updated), func(field string) bool { return !slices.Contains(theirs, field) })
}

// changedFields counts the params as one field, since an update replaces them whole.
func changedFields(from, to wire.Trigger) (fields []string) {
	for _, change := range Diff(from, to) {
		field, _, _ := strings.Cut(change.Field, ".")
		fields = append(fields, field)
	}
	return slices.Compact(fields)
}

// checkSeen refuses an update that would undo what has happened to a trigger since its author saw it.
func (e *edit) checkSeen(seen *wire.Trigger, current, updated wire.Trigger) error {
	if seen == nil {
		return nil
	}
	if !seen.CreatedAt.Equal(current.CreatedAt) {
		return wire.Errorf(wire.Conflict, "trigger %q has been deleted and made again since it was read", current.ID)
	}
	unmasked := *seen
	if params, err := mask.Restore(seen.Params, e.paramsAt(current, seen.Revision)); err == nil {
		unmasked.Params = params
	}
	if fields := Clashes(unmasked, current, updated); len(fields) > 0 {
		return wire.Errorf(wire.Conflict, "the %s of trigger %q changed since it was read", strings.Join(fields, " and "), current.ID)
	}
	return nil
}

// paramsAt returns the params that a trigger had at a revision, so that a change behind a mask is noticed too.
func (e *edit) paramsAt(current wire.Trigger, revision uint64) []byte {
	if revision == 0 || revision >= current.Revision {
		return current.Params
	}
	// The last change made the current revision, and each one before it made one less.
	changes, back := countChanges(e.tx, current.ID), current.Revision-revision
	if then := readChangeOf(e.tx, current.ID, changes-min(back, changes)).Trigger; then.Revision == revision {
		return then.Params
	}
	return current.Params
}
