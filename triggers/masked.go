package triggers

import (
	"bytes"
	"encoding/json"
	"slices"
	"sort"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
)

// The store has each trigger's real params. Only activeTriggers, and listTriggers when asked to, give them out.

func masked(m *mask.Masker, t wire.Trigger) wire.Trigger {
	t.Params = m.JSON(t.Params)
	return t
}

func maskAll(m *mask.Masker, lists ...[]wire.Trigger) {
	for _, list := range lists {
		for i, t := range list {
			list[i] = masked(m, t)
		}
	}
}

// MaskedDiff is Diff for showing. A secret that has changed is listed, but reads the same before and after.
func MaskedDiff(m *mask.Masker, from, to wire.Trigger) []wire.FieldChange {
	changes := Diff(from, to)
	shownFrom, shownTo := masked(m, from), masked(m, to)
	if bytes.Equal(shownFrom.Params, from.Params) && bytes.Equal(shownTo.Params, to.Params) {
		return changes
	}
	// Cutting an excerpt may part a value from its name, so the texts come from triggers that are masked already.
	shown := Diff(shownFrom, shownTo)
	for _, change := range changes {
		if !slices.ContainsFunc(shown, func(c wire.FieldChange) bool { return c.Field == change.Field }) {
			shown = append(shown, wire.FieldChange{Field: change.Field, From: mask.Text, To: mask.Text})
		}
	}
	return shown
}

func isOfParams(change wire.FieldChange) bool { return strings.HasPrefix(change.Field, "params") }

// maskedChange is an entry of the history as readers get it. Its stored Changes quote the real params.
func maskedChange(tx *bolt.Tx, m *mask.Masker, change wire.TriggerChange) wire.TriggerChange {
	if !m.IsOff() && slices.ContainsFunc(change.Changes, isOfParams) {
		before := changeBefore(tx, change)
		if before.Damaged {
			change.Changes = append(slices.DeleteFunc(change.Changes, isOfParams), wire.FieldChange{Field: "params", From: mask.Text, To: mask.Text})
		} else {
			change.Changes = MaskedDiff(m, before.Trigger, change.Trigger)
		}
	}
	change.Trigger = masked(m, change.Trigger)
	return change
}

// changeBefore returns the previous change of the same trigger, or a damaged one if that cannot be found.
func changeBefore(tx *bolt.Tx, change wire.TriggerChange) wire.TriggerChange {
	earlier := sort.Search(int(countChanges(tx, change.ID)), func(i int) bool {
		revision, _ := revisionOf(tx, change.ID, uint64(i+1))
		return revision >= change.Revision
	})
	return readChangeOf(tx, change.ID, uint64(earlier))
}

// realParams returns the params of a command with the stored value wherever they say "[masked]", so that what
// was read and is sent back never overwrites a secret.
func (e *edit) realParams(given, stored json.RawMessage, m *consumer.Message) (json.RawMessage, error) {
	if given == nil || e.isOld(m) {
		return given, nil
	}
	return RestoreParams(given, stored)
}

// RestoreParams is mask.Restore with an error that names the params.
func RestoreParams(given, stored json.RawMessage) (json.RawMessage, error) {
	restored, err := mask.Restore(given, stored)
	if err != nil {
		return nil, wire.Errorf(wire.BadRequest, "in params, %v", err)
	}
	return restored, nil
}
