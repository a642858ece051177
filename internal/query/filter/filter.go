// Package filter compiles the filter language of list queries, {"field":{"op":value}} with AND, OR
// and NOT, to a predicate on items of any type.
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
	if IsEmpty(filter) {
		return all[T](nil), nil
	}
	if !json.Valid(filter) {
		return nil, refuse("it is not valid JSON")
	}
	c := compiler[T]{fields: f}
	return c.object("a filter", gjson.ParseBytes(filter), 0)
}

func refuse(format string, args ...any) error {
	return wire.Errorf(wire.BadRequest, "filter: "+format, args...)
}

type compiler[T any] struct {
	fields     Fields[T]
	conditions int
}

func (c *compiler[T]) count() error {
	c.conditions++
	if c.conditions > MaxConditions {
		return refuse("it has more than %d conditions", MaxConditions)
	}
	return nil
}

// members compiles each member of an object or array. An empty one counts as a condition, so that the
// limit bounds the work of every filter.
func (c *compiler[T]) members(v gjson.Result, compile func(name string, member gjson.Result) (Predicate[T], error)) ([]Predicate[T], error) {
	var parts []Predicate[T]
	for name, member := range v.ForEach {
		part, err := compile(name.Str, member)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return nil, c.count()
	}
	return parts, nil
}

func (c *compiler[T]) object(what string, v gjson.Result, depth int) (Predicate[T], error) {
	if !v.IsObject() {
		return nil, refuse(`%s must be an object such as {"field":{"eq":value}}, not %s`, what, quote(v))
	}
	if depth > MaxDepth {
		return nil, refuse("AND, OR and NOT are nested beyond depth %d", MaxDepth)
	}
	parts, err := c.members(v, func(name string, member gjson.Result) (Predicate[T], error) {
		switch name {
		case "AND", "OR":
			return c.list(name, member, depth+1)
		case "NOT":
			inner, err := c.object("NOT", member, depth+1)
			return not(inner), err
		}
		return c.field(name, member)
	})
	return all(parts), err
}

func (c *compiler[T]) list(word string, v gjson.Result, depth int) (Predicate[T], error) {
	if !v.IsArray() {
		return nil, refuse("%s takes an array of filters, not %s", word, quote(v))
	}
	parts, err := c.members(v, func(_ string, member gjson.Result) (Predicate[T], error) {
		return c.object("each member of "+word, member, depth)
	})
	if word == "AND" {
		return all(parts), err
	}
	return func(item T) bool {
		return slices.ContainsFunc(parts, func(part Predicate[T]) bool { return part(item) })
	}, err
}

func (c *compiler[T]) field(name string, v gjson.Result) (Predicate[T], error) {
	prefix, key, dotted := strings.Cut(name, ".")
	field, ok := c.fields[prefix]
	if !ok || field.keyed != dotted {
		return nil, refuse("unknown field %q; the fields are %s", wire.Clip(name, 100), c.fields.names())
	}
	parts, err := c.members(v, func(op string, operand gjson.Result) (Predicate[T], error) {
		if err := c.count(); err != nil || !v.IsObject() {
			return nil, err
		}
		return field.compile(condition{field: name, key: key, op: op, operand: operand})
	})
	if err == nil && (!v.IsObject() || len(parts) == 0) {
		err = refuse(`field %q needs an operator, as in {"eq":value}, not %s`, name, quote(v))
	}
	return all(parts), err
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

func all[T any](parts []Predicate[T]) Predicate[T] {
	if len(parts) == 1 {
		return parts[0]
	}
	return func(item T) bool {
		for _, part := range parts {
			if !part(item) {
				return false
			}
		}
		return true
	}
}

func not[T any](p Predicate[T]) Predicate[T] { return func(item T) bool { return !p(item) } }
