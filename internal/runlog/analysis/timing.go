package analysis

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A Span is the time that a run or node took, in Unix milliseconds. End is never before Start.
type Span struct{ Start, End int64 }

// Duration is the span's length.
func (s Span) Duration() time.Duration { return time.Duration(s.End-s.Start) * time.Millisecond }

// With is the shortest span that holds both. One without times counts for nothing.
func (s Span) With(other Span) Span {
	if s.Start == 0 || other.Start == 0 {
		return cmp.Or(s, other)
	}
	return Span{min(s.Start, other.Start), max(s.End, other.End)}
}

// HasSpan reports whether a run's own entry tells how long it took. If not, only its nodes can.
func HasSpan(run *wire.Run) bool {
	start, end := usable(run.StartedAt, run.EndedAt)
	return start != 0 && (end != nil || wire.IsOpen(run.Status))
}

// RunSpan is the time that a run took, or has taken by now if it is open.
func RunSpan(run *wire.Run, now time.Time) Span {
	return span(run.StartedAt, run.EndedAt, wire.IsOpen(run.Status), now)
}

// RowSpan is the time that a node of the given run took, or has taken by now if it is open.
// An interrupted node ends with its run.
func RowSpan(row *wire.Row, run *wire.Run, now time.Time) Span {
	if row.Interrupted && run != nil {
		return span(row.StartedAt, run.EndedAt, false, now)
	}
	return span(row.StartedAt, row.EndedAt, wire.IsOpen(row.State) && !row.Interrupted, now)
}

// usable takes a time that is not in milliseconds for a missing one.
func usable(start int64, end *int64) (int64, *int64) {
	if wire.InOtherUnit(start) {
		start = 0
	}
	if end != nil && wire.InOtherUnit(*end) {
		end = nil
	}
	return start, end
}

// span takes no time when a time is missing.
func span(start int64, end *int64, open bool, now time.Time) Span {
	start, end = usable(start, end)
	switch {
	case start == 0 && end != nil:
		return Span{*end, *end}
	case start != 0 && open:
		return Span{start, max(start, now.UnixMilli())}
	case end != nil:
		return Span{start, max(start, *end)}
	}
	return Span{start, start}
}

// A Timing is where the time of one run or node went.
type Timing struct {
	Span
	// Self is the part of the span in which none of the nodes straight below was running.
	Self time.Duration
	// Critical marks the chain of nodes that the root waited for: only making one of these faster
	// makes the run faster.
	Critical bool
}

// Timings are those of a tree's root run and, in the same order, of its rows.
type Timings struct {
	Run  Timing
	Rows []Timing
}

// Time works out self times and the critical path, with open nodes running until now. It sees only
// the rows that it is given, so a single page of a longer tree has right spans and no more.
func Time(tree wire.Tree, now time.Time) Timings {
	t := newTimeline(len(tree.Rows), now)
	t.add(tree)
	return t.finish()
}

// TimeInTree gives the rows of one page the timings that they have in their whole tree, which it
// reads a page at a time.
func (s Source) TimeInTree(ctx context.Context, page wire.Tree, now time.Time) (Timings, error) {
	ofPage := Time(page, now)
	if len(page.Rows) == page.TotalRows {
		return ofPage, nil
	}
	// The tree may have grown since the page was read, so its rows are found by key and not by offset.
	indexInTree := make(map[wire.Key]int, len(page.Rows))
	for i := range page.Rows {
		indexInTree[page.Rows[i].Key()] = none
	}
	t := newTimeline(page.TotalRows, now)
	err := s.EachPage(ctx, page.Execution.ID, func(next wire.Tree) error {
		for i := range next.Rows {
			if key := next.Rows[i].Key(); indexInTree[key] == none {
				indexInTree[key] = len(t.depths) + i
			}
		}
		t.add(next)
		return nil
	})
	if err != nil {
		return Timings{}, err
	}
	all := t.finish()
	for i := range page.Rows {
		if index := indexInTree[page.Rows[i].Key()]; index != none {
			ofPage.Rows[i] = all.Rows[index]
		}
	}
	ofPage.Run = all.Run
	return ofPage, nil
}

// A timeline keeps of a tree's pages only what times them.
type timeline struct {
	now     time.Time
	root    wire.Run
	timings []Timing
	depths  []int
}

func newTimeline(rows int, now time.Time) *timeline {
	return &timeline{now: now, timings: make([]Timing, 0, rows+1), depths: make([]int, 0, rows)}
}

func (t *timeline) add(page wire.Tree) {
	runs := RunsByID(page)
	for i := range page.Rows {
		row := &page.Rows[i]
		t.timings = append(t.timings, Timing{Span: RowSpan(row, runs[row.ExecutionID], t.now)})
		t.depths = append(t.depths, row.Depth)
	}
	t.root = page.Execution
}

func (t *timeline) finish() Timings {
	whole := RunSpan(&t.root, t.now)
	if !HasSpan(&t.root) {
		for _, row := range t.timings {
			whole = whole.With(row.Span)
		}
	}
	t.timings = append(t.timings, Timing{Span: whole, Critical: true})
	root, timings := len(t.depths), t.timings
	below := children(root, func(i int) int { return t.depths[i] })
	timeChildren(timings, root, below[root])
	for i := range root {
		timeChildren(timings, i, below[i])
	}
	return Timings{Run: timings[root], Rows: timings[:root]}
}

// timeChildren walks back from a parent's end through its children. The one that ended last is what
// the parent waited for, and before that the last to end by the time that one started.
func timeChildren(timings []Timing, parent int, children []int) {
	p := &timings[parent]
	slices.SortFunc(children, func(a, b int) int {
		x, y := timings[a], timings[b]
		// Of those that end together, one that took no time came last; then the longest is the cause.
		return cmp.Or(cmp.Compare(y.End, x.End), cmp.Compare(min(x.End-x.Start, 1), min(y.End-y.Start, 1)), cmp.Compare(x.Start, y.Start), b-a)
	})
	busy, uncovered := int64(0), p.End
	var waitedFor *Timing
	for _, i := range children {
		child := &timings[i]
		if from, to := max(child.Start, p.Start), min(child.End, uncovered); from < to {
			busy, uncovered = busy+to-from, from
		}
		if p.Critical && child.Start != 0 && (waitedFor == nil || child.End <= waitedFor.Start) {
			child.Critical, waitedFor = true, child
		}
	}
	p.Self = p.Duration() - time.Duration(busy)*time.Millisecond
}
