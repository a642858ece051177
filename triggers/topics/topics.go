// Package topics compares NATS subject patterns, and finds among thousands those that match a subject.
// Every pattern must be valid.
package topics

import (
	"maps"
	"slices"
	"strings"
)

// An Index holds a value for each of some patterns. The zero value is empty.
type Index[V any] struct {
	children map[string]*Index[V]
	value    V
	filled   bool
}

// At returns a pattern's value for the caller to set, and adds the pattern if it is new.
func (x *Index[V]) At(pattern string) *V {
	node := x.node(pattern)
	node.filled = true
	return &node.value
}

func (x *Index[V]) remove(pattern string) { x.node(pattern).filled = false }

func (x *Index[V]) node(pattern string) *Index[V] {
	for token := range strings.SplitSeq(pattern, ".") {
		if x.children == nil {
			x.children = map[string]*Index[V]{}
		}
		if x.children[token] == nil {
			x.children[token] = &Index[V]{}
		}
		x = x.children[token]
	}
	return x
}

// Overlapping appends to found the value of each pattern that shares a subject with the given one. For a
// subject without wildcards these are the patterns that match it, and the time does not depend on their number.
func (x *Index[V]) Overlapping(pattern string, found []V) []V {
	token, rest, more := strings.Cut(pattern, ".")
	if token == ">" {
		return x.below(found)
	}
	descend := func(child *Index[V]) {
		switch {
		case child == nil:
		case more:
			found = child.Overlapping(rest, found)
		case child.filled:
			found = append(found, child.value)
		}
	}
	if tail := x.children[">"]; tail != nil && tail.filled {
		found = append(found, tail.value)
	}
	if token != "*" {
		descend(x.children[token])
		descend(x.children["*"])
		return found
	}
	for name, child := range x.children {
		if name != ">" {
			descend(child)
		}
	}
	return found
}

func (x *Index[V]) below(found []V) []V {
	for child := range maps.Values(x.children) {
		if child.filled {
			found = append(found, child.value)
		}
		found = child.below(found)
	}
	return found
}

// Overlap reports whether some subject matches both patterns.
func Overlap(a, b string) bool {
	var one Index[bool]
	one.At(a)
	return len(one.Overlapping(b, nil)) > 0
}

// Covers reports whether wide matches every subject that narrow does.
func Covers(wide, narrow string) bool { return Overlap(wide, narrow) && widen(wide, narrow) == wide }

// widen returns the narrowest pattern that covers two which overlap.
func widen(a, b string) string {
	tokens, others := strings.Split(a, "."), strings.Split(b, ".")
	for i, token := range tokens {
		if token == ">" || others[i] == ">" {
			return strings.Join(append(tokens[:i], ">"), ".")
		}
		if token != others[i] {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}

// A Cover is a list of patterns of which no two overlap, as JetStream demands of a stream's subjects and of a
// consumer's filters. The zero value is empty.
type Cover struct{ index Index[string] }

// Needs returns the one pattern that the cover would hold for a further one: itself, or a wider one if it
// overlaps any that are there.
func (c *Cover) Needs(pattern string) string {
	for {
		wide := pattern
		for _, held := range c.index.Overlapping(pattern, nil) {
			wide = widen(wide, held)
		}
		if wide == pattern {
			return wide
		}
		pattern = wide
	}
}

// Add makes the cover match all that a pattern does.
func (c *Cover) Add(pattern string) {
	wide := c.Needs(pattern)
	for _, held := range c.index.Overlapping(wide, nil) {
		c.index.remove(held)
	}
	*c.index.At(wide) = wide
}

// Has reports whether the cover matches all that a pattern does.
func (c *Cover) Has(pattern string) bool {
	held := c.index.Overlapping(pattern, nil)
	return len(held) == 1 && widen(held[0], pattern) == held[0]
}

// Patterns returns the cover, sorted.
func (c *Cover) Patterns() []string {
	patterns := c.index.below(nil)
	slices.Sort(patterns)
	return patterns
}
