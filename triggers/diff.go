package triggers

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// maxShownBytes is where a text in a wire.FieldChange is cut.
	maxShownBytes = 256
	// maxShownParams is how many changed parameters are listed one by one.
	maxShownParams = 10
)

type fieldChanges []wire.FieldChange

func (c *fieldChanges) note(field, from, to string) {
	if from != to {
		*c = append(*c, wire.FieldChange{Field: wire.Clip(field, maxShownBytes), From: wire.Clip(from, maxShownBytes), To: wire.Clip(to, maxShownBytes)})
	}
}

// Diff lists the fields, of those that an operator sets, in which two triggers differ.
func Diff(from, to wire.Trigger) []wire.FieldChange {
	var changes fieldChanges
	changes.note("name", from.Name, to.Name)
	changes.note("topic", from.Topic, to.Topic)
	changes.note("script", from.Script, to.Script)
	if each := diffParams(from.Params, to.Params); len(each) > 0 && len(each) <= maxShownParams {
		changes = append(changes, each...)
	} else {
		changes.note("params", string(from.Params), string(to.Params))
	}
	changes.note("enabled", strconv.FormatBool(from.Enabled), strconv.FormatBool(to.Enabled))
	return changes
}

// diffParams compares parameter by parameter, so that a change deep in long params still shows.
func diffParams(from, to json.RawMessage) (changes fieldChanges) {
	var before, after map[string]json.RawMessage
	if string(from) == string(to) || json.Unmarshal(from, &before) != nil || json.Unmarshal(to, &after) != nil {
		return nil
	}
	either := maps.Clone(before)
	maps.Copy(either, after)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		changes.note("params."+name, string(before[name]), string(after[name]))
	}
	return changes
}
