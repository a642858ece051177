package jsondiff

import (
	"encoding/json"
	"maps"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Merge joins two edits of one value, object member by member. Each is valid JSON, or empty for no value.
// Where both have changed the same member in different ways, mine wins and clashes is set. An array is one value.
func Merge(original, mine, theirs []byte) (merged []byte, clashes bool) {
	switch {
	case same(original, mine):
		return theirs, false
	case same(original, theirs), same(mine, theirs):
		return mine, false
	case !isObject(mine) || !isObject(theirs) || len(original) > 0 && !isObject(original):
		return mine, true
	}
	return mergeObjects(original, mine, theirs)
}

func isObject(value []byte) bool { return len(value) > 0 && value[0] == '{' }

// mergeObjects keeps the order of my members, and puts after them those that only they have.
func mergeObjects(original, mine, theirs []byte) (merged []byte, clashes bool) {
	membersOf := func(object []byte) map[string]json.RawMessage { return maps.Collect(wire.Fields(object)) }
	originals, my, their := membersOf(original), membersOf(mine), membersOf(theirs)
	merged = []byte("{")
	add := func(name string) {
		value, clash := Merge(originals[name], my[name], their[name])
		clashes = clashes || clash
		if len(value) == 0 {
			return
		}
		if len(merged) > len("{") {
			merged = append(merged, ',')
		}
		merged = append(append(wire.AppendJSONString(merged, name), ':'), value...)
	}
	for name := range wire.Fields(mine) {
		add(name)
	}
	for name := range wire.Fields(theirs) {
		if my[name] == nil {
			add(name)
		}
	}
	return append(merged, '}'), clashes
}
