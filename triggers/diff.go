package triggers

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
)

const (
	// maxShownBytes is how much of a text a wire.FieldChange has, around the place where it changed.
	maxShownBytes = 256
	// maxShownParams is how many changed parameters are listed one by one.
	maxShownParams = 10
)

type fieldChanges []wire.FieldChange

func (c *fieldChanges) note(field, from, to string) {
	if from != to {
		from, to = jsondiff.Excerpts(from, to, maxShownBytes)
		*c = append(*c, wire.FieldChange{Field: wire.Clip(field, maxShownBytes), From: from, To: to})
	}
}

// Diff lists the fields, of those that an operator sets, in which two triggers differ.
func Diff(from, to wire.Trigger) []wire.FieldChange {
	var changes fieldChanges
	changes.note("name", from.Name, to.Name)
	changes.note("topic", from.Topic, to.Topic)
	changes.note("schedule", from.Schedule, to.Schedule)
	changes.note("timeZone", from.TimeZone, to.TimeZone)
	changes.note("when", from.When, to.When)
	changes.note("script", from.Script, to.Script)
	changes = append(changes, diffParams(from.Params, to.Params)...)
	changes.note("durable", strconv.FormatBool(from.Durable), strconv.FormatBool(to.Durable))
	changes.note("concurrency", countText(from.Concurrency), countText(to.Concurrency))
	changes.note("enabled", strconv.FormatBool(from.Enabled), strconv.FormatBool(to.Enabled))
	return changes
}

func countText(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// diffParams compares parameter by parameter, so that a change deep in long params still shows.
func diffParams(from, to json.RawMessage) (changes fieldChanges) {
	if wire.SameJSON(from, to) {
		return nil
	}
	var whole fieldChanges
	whole.note("params", string(from), string(to))
	var before, after map[string]json.RawMessage
	if json.Unmarshal(from, &before) != nil || json.Unmarshal(to, &after) != nil {
		return whole
	}
	either := maps.Clone(before)
	maps.Copy(either, after)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		was, is := before[name], after[name]
		if was == nil || is == nil || !wire.SameJSON(was, is) {
			changes.note("params."+name, string(was), string(is))
		}
	}
	if len(changes) > maxShownParams {
		return whole
	}
	return changes
}
