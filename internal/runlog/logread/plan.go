package logread

import (
	"slices"

	"github.com/bits-and-blooms/bitset"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query/filter"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A condition is a filter on runs, or a part of one.
type condition = filter.Node[candidate]

// namedIDs returns ids among which is that of every run that passes, if the filter names them.
func namedIDs(c *condition) (ids []string, named bool) {
	switch c.Kind {
	case filter.Condition:
		equality, is := c.Equality()
		return equality.Texts, is && c.Field == "id" && !equality.Negated
	case filter.All:
		for _, part := range c.Parts {
			if ids, named := namedIDs(part); named {
				return ids, true
			}
		}
	case filter.Any:
		for _, part := range c.Parts {
			more, named := namedIDs(part)
			if !named {
				return nil, false
			}
			ids = append(ids, more...)
		}
		return ids, true
	case filter.Not:
	}
	return nil, false
}

// A verdict is what the index tells of the live members of one segment: those that may match, and those of them
// that surely do. The others of may have to be read.
type verdict struct{ may, sure *bitset.BitSet }

func nobody() verdict { return verdict{new(bitset.BitSet), new(bitset.BitSet)} }

func everybody(g *runlog.Segment) verdict { return verdict{g.Live(), g.Live()} }

func (v verdict) and(other verdict) {
	v.may.InPlaceIntersection(other.may)
	v.sure.InPlaceIntersection(other.sure)
}

func (v verdict) not(g *runlog.Segment) verdict {
	return verdict{g.Live().Difference(v.sure), g.Live().Difference(v.may)}
}

// A plan asks one segment which of its members match.
type plan func(*runlog.Segment) verdict

// planOf returns a plan that agrees with the condition's predicate on every sealed run.
func planOf(c *condition) plan {
	var parts []plan
	for _, part := range c.Parts {
		parts = append(parts, planOf(part))
	}
	equality, isEquality := c.Equality()
	switch {
	case c.Kind == filter.All:
		return planAll(parts)
	case c.Kind == filter.Any:
		return planAny(parts)
	case c.Kind == filter.Not:
		return func(g *runlog.Segment) verdict { return parts[0](g).not(g) }
	case isEquality && slices.Contains(runlog.IndexedFields, c.Field):
		return planEquality(c, equality)
	case c.Field == "startedAt":
		return planStart(c)
	case c.Field == "stalled":
		// Sealed runs are closed, so they are all alike in this.
		closed := runlog.Summary{Description: runlog.Description{HasEntry: true}}
		if c.Passes(candidate{Summary: &closed}) {
			return everybody
		}
		return planAny(nil)
	}
	return func(g *runlog.Segment) verdict { return verdict{g.Live(), new(bitset.BitSet)} }
}

func planAll(parts []plan) plan {
	if len(parts) == 0 {
		return everybody
	}
	return func(g *runlog.Segment) verdict {
		v := parts[0](g)
		for _, part := range parts[1:] {
			if v.may.None() {
				break
			}
			v.and(part(g))
		}
		return v
	}
}

func planAny(parts []plan) plan {
	return func(g *runlog.Segment) verdict {
		v := nobody()
		for _, part := range parts {
			other := part(g)
			v.may.InPlaceUnion(other.may)
			v.sure.InPlaceUnion(other.sure)
		}
		return v
	}
}

// planTerms matches the members that have one of the terms.
func planTerms(terms ...runlog.Term) plan {
	return func(g *runlog.Segment) verdict {
		v := nobody()
		for _, term := range terms {
			g.Holding(term, v.may, v.sure)
		}
		return v
	}
}

func planWords(words [][]byte) plan {
	var parts []plan
	for _, word := range words {
		parts = append(parts, planTerms(runlog.WordTerm(word)))
	}
	return planAll(parts)
}

func planEquality(c *condition, equality filter.Equality) plan {
	var terms []runlog.Term
	for _, text := range equality.Texts {
		if c.Field == "status" {
			text = wire.NormalState(text)
		}
		terms = append(terms, runlog.FieldTerm(c.Field, c.Key, append([]byte{}, text...)))
	}
	equal := planTerms(terms...)
	if equality.Null {
		hasValue := planTerms(runlog.FieldTerm(c.Field, c.Key, nil))
		equal = planAny([]plan{equal, func(g *runlog.Segment) verdict { return hasValue(g).not(g) }})
	}
	if equality.Negated {
		return func(g *runlog.Segment) verdict { return equal(g).not(g) }
	}
	return equal
}

// planStart decides a bound for a whole segment at once, unless it falls between its members.
func planStart(c *condition) plan {
	isBound := slices.Contains([]string{"gt", "gte", "lt", "lte"}, c.Op)
	var run runlog.Summary
	passes := func(startedAt int64) bool {
		run.StartedAt = startedAt
		return c.Passes(candidate{Summary: &run})
	}
	return func(g *runlog.Segment) verdict {
		oldest, newest := passes(g.Oldest), passes(g.Newest)
		switch {
		case oldest && newest && (isBound || c.Op == "between"):
			return everybody(g)
		case !oldest && !newest && isBound, !g.ReadMembers():
			return nobody()
		}
		passing := g.Live()
		for m := range g.Live().EachSet() {
			_, startedAt := g.Member(m)
			passing.SetTo(m, passes(startedAt))
		}
		return verdict{passing, passing.Clone()}
	}
}
