package analysis

import (
	"context"
	"regexp"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// What became of a node from one run to the other.
const (
	Same    = "same"
	Changed = "changed"
	Added   = "added"
	Gone    = "gone"
)

// What can differ between two paired nodes, besides the fields of a runtime's own. Duration counts when one took at least
// half as long again as the other, and at least 100 ms more.
const (
	FieldState    = "state"
	FieldError    = "error"
	FieldInput    = "input"
	FieldResult   = "result"
	FieldDuration = "duration"
)

// A Diff is how the run After differs from the run Before.
type Diff struct {
	Before wire.Run `json:"before"`
	After  wire.Run `json:"after"`
	// Nodes holds every node of both trees depth-first, in the order of After. A node that is gone
	// follows the one that it followed before.
	Nodes   []NodeDiff `json:"nodes"`
	Same    int        `json:"same"`
	Changed int        `json:"changed"`
	Added   int        `json:"added"`
	Gone    int        `json:"gone"`
}

// A NodeDiff is one node in both runs. Before is nil if it was added, and After if it is gone.
type NodeDiff struct {
	Change string   `json:"change"`
	Fields []string `json:"fields,omitempty"`
	// OwnFields are the runtime's own fields that differ. One may have any name, "duration" too.
	OwnFields []string  `json:"ownFields,omitempty"`
	Before    *wire.Row `json:"before,omitempty"`
	After     *wire.Row `json:"after,omitempty"`
	BeforeMs  int64     `json:"beforeMs"`
	AfterMs   int64     `json:"afterMs"`
}

// Row is the node as it is now, or as it was if it is gone.
func (n NodeDiff) Row() *wire.Row {
	if n.After != nil {
		return n.After
	}
	return n.Before
}

// Compare pairs the nodes of two whole trees and tells what differs. Under paired parents, nodes
// pair by name, repeated names in order; those left over pair if their names differ only in a
// parameter, as settle:42 and settle:57 do. Omitted fields are fetched when their sizes do not tell.
func (s Source) Compare(ctx context.Context, before, after wire.Tree, now time.Time) (Diff, error) {
	p := pairing{before: newSide(before, now), after: newSide(after, now), nodes: make([]NodeDiff, 0, len(after.Rows))}
	p.pairBelow(len(before.Rows), len(after.Rows))
	d := Diff{Before: before.Execution, After: after.Execution, Nodes: p.nodes}
	// The sizes of two large sets of parameters do not tell whether they differ.
	for _, run := range []*wire.Run{&d.Before, &d.After} {
		var err error
		if *run, err = s.WholeRun(ctx, *run); err != nil {
			return Diff{}, err
		}
	}
	counts := map[string]*int{Same: &d.Same, Changed: &d.Changed, Added: &d.Added, Gone: &d.Gone}
	for i := range d.Nodes {
		n := &d.Nodes[i]
		if n.Change == Same {
			if err := s.compareFields(ctx, n); err != nil {
				return Diff{}, err
			}
		}
		*counts[n.Change]++
	}
	return d, nil
}

func (s Source) compareFields(ctx context.Context, n *NodeDiff) (err error) {
	a, b := *n.Before, *n.After
	if needsWhole(a.Omitted, b.Omitted) {
		if a, b, err = s.wholePair(ctx, *n); err != nil {
			return err
		}
	}
	note := func(field string, same bool) {
		if !same {
			n.Change, n.Fields = Changed, append(n.Fields, field)
		}
	}
	shorter, longer := min(n.BeforeMs, n.AfterMs), max(n.BeforeMs, n.AfterMs)
	note(FieldState, a.State == b.State && a.Interrupted == b.Interrupted)
	note(FieldError, a.Error == b.Error && a.Omitted[FieldError] == b.Omitted[FieldError])
	for _, diff := range NodeValueDiffs(&a, &b) {
		if diff.Field == FieldInput || diff.Field == FieldResult {
			note(diff.Field, false)
		} else {
			n.Change, n.OwnFields = Changed, append(n.OwnFields, diff.Field)
		}
	}
	note(FieldDuration, longer-shorter < max(100, shorter/2))
	return nil
}

// WholeValueDiffs lists the values in which a pair of nodes differs, with none left out.
func (s Source) WholeValueDiffs(ctx context.Context, n NodeDiff) ([]ValueDiff, error) {
	if n.Change != Changed {
		return nil, nil
	}
	a, b, err := s.wholePair(ctx, n)
	if err != nil {
		return nil, err
	}
	return NodeValueDiffs(&a, &b), nil
}

func (s Source) wholePair(ctx context.Context, n NodeDiff) (before, after wire.Row, err error) {
	if before, err = s.WholeRow(ctx, *n.Before); err != nil {
		return before, after, err
	}
	after, err = s.WholeRow(ctx, *n.After)
	return before, after, err
}

func needsWhole(a, b map[string]int) bool {
	for field, size := range a {
		if b[field] == size {
			return true
		}
	}
	return false
}

// A side is one of the two trees.
type side struct {
	rows  []wire.Row
	below [][]int
	runs  map[string]*wire.Run
	now   time.Time
}

func newSide(tree wire.Tree, now time.Time) side {
	return side{tree.Rows, children(len(tree.Rows), func(i int) int { return tree.Rows[i].Depth }), RunsByID(tree), now}
}

func (s side) row(i int) (row *wire.Row, ms int64) {
	if i == none {
		return nil, 0
	}
	row = &s.rows[i]
	return row, RowSpan(row, s.runs[row.ExecutionID], s.now).Duration().Milliseconds()
}

func (s side) children(i int) []int {
	if i == none {
		return nil
	}
	return s.below[i]
}

type pairing struct {
	before, after side
	nodes         []NodeDiff
}

func (p *pairing) add(a, b int) {
	n := NodeDiff{Change: Same}
	n.Before, n.BeforeMs = p.before.row(a)
	n.After, n.AfterMs = p.after.row(b)
	if a == none {
		n.Change = Added
	} else if b == none {
		n.Change = Gone
	}
	p.nodes = append(p.nodes, n)
	p.pairBelow(a, b)
}

// pairBelow adds the children of two paired rows.
func (p *pairing) pairBelow(a, b int) {
	olds, news := p.before.children(a), p.after.children(b)
	if len(olds)+len(news) == 0 {
		return
	}
	partners, taken := p.match(olds, news)
	addGoneFrom := func(i int) {
		for ; i < len(olds) && !taken[i]; i++ {
			p.add(olds[i], none)
		}
	}
	addGoneFrom(0)
	for j, i := range partners {
		if i == none {
			p.add(none, news[j])
			continue
		}
		p.add(olds[i], news[j])
		addGoneFrom(i + 1)
	}
}

// match gives each of news the index of its partner in olds, or none, and tells which of olds were taken.
func (p *pairing) match(olds, news []int) (partners []int, taken []bool) {
	partners, taken = make([]int, len(news)), make([]bool, len(olds))
	for j := range partners {
		partners[j] = none
	}
	for _, key := range []func(string) string{func(name string) string { return name }, stem} {
		waiting := map[string][]int{}
		for i, row := range olds {
			if !taken[i] {
				k := key(p.before.rows[row].Node)
				waiting[k] = append(waiting[k], i)
			}
		}
		for j, row := range news {
			if partners[j] != none {
				continue
			}
			k := key(p.after.rows[row].Node)
			if queue := waiting[k]; len(queue) > 0 {
				partners[j], taken[queue[0]], waiting[k] = queue[0], true, queue[1:]
			}
		}
	}
	return partners, taken
}

// parameter matches what varies in a node's name: all after a colon or an opening bracket, a UUID,
// and a number that stands alone.
var parameter = regexp.MustCompile(`(?s)[:(\[].*|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|\b\d+\b`)

func stem(name string) string { return parameter.ReplaceAllLiteralString(name, "*") }
