// Package filter parses the filter language of list queries, {"field":{"op":value}} with AND, OR
// and NOT, to a tree whose nodes are predicates on items of any type.
package filter

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Limits of one filter.
const (
	// MaxDepth is how many of AND, OR and NOT may lie inside one another.
	MaxDepth = 5
	// MaxConditions counts operators. An in list is one, however long.
	MaxConditions = 50
)

// A Predicate reports whether an item passes. It does not allocate and is safe for concurrent use.
type Predicate[T any] func(T) bool

// Fields are the fields of T that a filter may name. A Keyed field stands under its prefix, such as
// "labels".
type Fields[T any] map[string]Field[T]

// IsEmpty reports whether a filter is absent, null or {}, and so lets everything pass.
func IsEmpty(filter json.RawMessage) bool {
	switch strings.Join(strings.Fields(string(filter)), "") {
	case "", "null", "{}":
		return true
	}
	return false
}

// Compile returns a filter's predicate, or a bad_request that names what is wrong with it.
func (f Fields[T]) Compile(filter json.RawMessage) (Predicate[T], error) {
	tree, err := f.Parse(filter)
	if err != nil {
		return nil, err
	}
	return tree.Passes, nil
}

func refuse(format string, args ...any) error {
	return wire.Errorf(wire.BadRequest, "filter: "+format, args...)
}

func (f Fields[T]) names() string {
	names := slices.Sorted(maps.Keys(f))
	for i, name := range names {
		if f[name].keyed {
			names[i] += ".<name>"
		}
	}
	return strings.Join(names, ", ")
}

func quote(v gjson.Result) string { return wire.Clip(v.Raw, 60) }
