package filter

import (
	"encoding/json"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Where spells one condition: {"field":{"op":value}}.
func Where[V string | []string | bool | int64](field, op string, value V) json.RawMessage {
	// Text, numbers and booleans always encode.
	condition, _ := wire.Encode(map[string]map[string]V{field: {op: value}})
	return condition
}

// WhereNull spells the condition that a field is null (op "eq") or is not ("notEq").
func WhereNull(field, op string) json.RawMessage {
	condition, _ := wire.Encode(map[string]map[string]*string{field: {op: nil}})
	return condition
}

// StartedBy spells the filter of the runs that a firing started. It is the inverse of wire.FiringOf.
func StartedBy(firing string) json.RawMessage {
	return Or(Where("id", "eq", firing), Where("labels."+wire.LabelFiring, "eq", firing))
}

// And spells the filter that all of these, which must be valid JSON, hold. It is nil if there is none.
func And(filters ...json.RawMessage) json.RawMessage { return join("AND", filters) }

// Or spells the filter that one of these, which must be valid JSON, holds. It is nil if there is none.
func Or(filters ...json.RawMessage) json.RawMessage { return join("OR", filters) }

// join leaves out nil filters, and adds no level around a single one.
func join(word string, filters []json.RawMessage) json.RawMessage {
	filters = slices.DeleteFunc(slices.Clone(filters), func(f json.RawMessage) bool { return f == nil })
	switch len(filters) {
	case 0:
		return nil
	case 1:
		return filters[0]
	}
	joined, _ := wire.Encode(map[string][]json.RawMessage{word: filters})
	return joined
}
