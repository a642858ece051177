package filter

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A Kind is what a Node of a filter does.
type Kind int

// The kinds of Node.
const (
	// All passes what each of its parts passes. Without parts that is everything.
	All Kind = iota
	// Any passes what one of its parts passes.
	Any
	// Not has one part, and passes what that does not.
	Not
	// Condition applies one operator to one field.
	Condition
)

// A Node is a filter, or a part of one, as a tree that a planner can read.
type Node[T any] struct {
	Kind  Kind
	Parts []*Node[T]
	// Field, Key and Op are those of a Condition. Key is what follows the dot in the name of a Keyed field.
	Field, Key, Op string
	// Passes is the node's verdict on one item. A plan must agree with it.
	Passes Predicate[T]

	operand gjson.Result
}

// An Equality is a condition with the operator eq, notEq, in or notIn.
type Equality struct {
	// Texts are the operands but null. A number or boolean is given as its JSON.
	Texts []string
	// Null says that null is among the operands, and Negated that the value must be none of them.
	Null, Negated bool
}

// Equality reports false unless the node is such a condition.
func (n *Node[T]) Equality() (Equality, bool) {
	operands := []gjson.Result{n.operand}
	switch n.Op {
	case "eq", "notEq":
	case "in", "notIn":
		operands = n.operand.Array()
	default:
		return Equality{}, false
	}
	equality := Equality{Negated: strings.HasPrefix(n.Op, "not")}
	for _, operand := range operands {
		if operand.Type == gjson.Null {
			equality.Null = true
			continue
		}
		text, _ := scalar.parse(operand)
		equality.Texts = append(equality.Texts, text)
	}
	return equality, true
}

// Parse returns a filter's tree, or a bad_request that names what is wrong with it.
func (f Fields[T]) Parse(filter json.RawMessage) (*Node[T], error) {
	if IsEmpty(filter) {
		return allOf[T](nil), nil
	}
	if !json.Valid(filter) {
		return nil, refuse("it is not valid JSON")
	}
	p := parser[T]{fields: f}
	return p.object("a filter", gjson.ParseBytes(filter), 0)
}

type parser[T any] struct {
	fields     Fields[T]
	conditions int
}

func (p *parser[T]) count() error {
	p.conditions++
	if p.conditions > MaxConditions {
		return refuse("it has more than %d conditions", MaxConditions)
	}
	return nil
}

// members parses each member of an object or array. An empty one counts as a condition, so that the
// limit bounds the work of every filter.
func (p *parser[T]) members(v gjson.Result, parse func(name string, member gjson.Result) (*Node[T], error)) ([]*Node[T], error) {
	var parts []*Node[T]
	for name, member := range v.ForEach {
		part, err := parse(name.Str, member)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return nil, p.count()
	}
	return parts, nil
}

func (p *parser[T]) object(what string, v gjson.Result, depth int) (*Node[T], error) {
	if !v.IsObject() {
		return nil, refuse(`%s must be an object such as {"field":{"eq":value}}, not %s`, what, quote(v))
	}
	if depth > MaxDepth {
		return nil, refuse("AND, OR and NOT are nested beyond depth %d", MaxDepth)
	}
	parts, err := p.members(v, func(name string, member gjson.Result) (*Node[T], error) {
		switch name {
		case "AND", "OR":
			return p.list(name, member, depth+1)
		case "NOT":
			inner, err := p.object("NOT", member, depth+1)
			return not(inner), err
		}
		return p.field(name, member)
	})
	return allOf(parts), err
}

func (p *parser[T]) list(word string, v gjson.Result, depth int) (*Node[T], error) {
	if !v.IsArray() {
		return nil, refuse("%s takes an array of filters, not %s", word, quote(v))
	}
	parts, err := p.members(v, func(_ string, member gjson.Result) (*Node[T], error) {
		return p.object("each member of "+word, member, depth)
	})
	if word == "AND" {
		return allOf(parts), err
	}
	return anyOf(parts), err
}

func (p *parser[T]) field(name string, v gjson.Result) (*Node[T], error) {
	prefix, key, dotted := strings.Cut(name, ".")
	field, ok := p.fields[prefix]
	if !ok || field.keyed != dotted {
		return nil, refuse("unknown field %q; the fields are %s", wire.Clip(name, 100), p.fields.names())
	}
	parts, err := p.members(v, func(op string, operand gjson.Result) (*Node[T], error) {
		if err := p.count(); err != nil || !v.IsObject() {
			return nil, err
		}
		passes, err := field.compile(condition{field: name, key: key, op: op, operand: operand})
		return &Node[T]{Kind: Condition, Field: prefix, Key: key, Op: op, Passes: passes, operand: operand}, err
	})
	if err == nil && (!v.IsObject() || len(parts) == 0) {
		err = refuse(`field %q needs an operator, as in {"eq":value}, not %s`, name, quote(v))
	}
	return allOf(parts), err
}

func allOf[T any](parts []*Node[T]) *Node[T] {
	if len(parts) == 1 {
		return parts[0]
	}
	return &Node[T]{Kind: All, Parts: parts, Passes: func(item T) bool {
		for _, part := range parts {
			if !part.Passes(item) {
				return false
			}
		}
		return true
	}}
}

func anyOf[T any](parts []*Node[T]) *Node[T] {
	return &Node[T]{Kind: Any, Parts: parts, Passes: func(item T) bool {
		for _, part := range parts {
			if part.Passes(item) {
				return true
			}
		}
		return false
	}}
}

func not[T any](part *Node[T]) *Node[T] {
	return &Node[T]{Kind: Not, Parts: []*Node[T]{part}, Passes: func(item T) bool { return !part.Passes(item) }}
}
