package analysis

import (
	"cmp"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A Span is the time that a run or node took, in Unix milliseconds. End is never before Start.
type Span struct{ Start, End int64 }

// Duration is the span's length.
func (s Span) Duration() time.Duration { return time.Duration(s.End-s.Start) * time.Millisecond }

// RunSpan is the time that a run took, or has taken by now if it is open.
func RunSpan(run *wire.Run, now time.Time) Span {
	return span(run.StartedAt, run.EndedAt, run.Status == wire.Running, now)
}

// RowSpan is the time that a node of the given run took, or has taken by now if it is open.
// An interrupted node ends with its run.
func RowSpan(row *wire.Row, run *wire.Run, now time.Time) Span {
	if row.Interrupted && run != nil {
		return span(row.StartedAt, run.EndedAt, false, now)
	}
	return span(row.StartedAt, row.EndedAt, row.State == wire.Running && !row.Interrupted, now)
}

// span takes no time when a time is missing.
func span(start int64, end *int64, open bool, now time.Time) Span {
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
	runs := runsByID(tree)
	root := len(tree.Rows)
	timings := make([]Timing, root+1)
	for i := range tree.Rows {
		timings[i].Span = RowSpan(&tree.Rows[i], runs[tree.Rows[i].ExecutionID], now)
	}
	timings[root] = Timing{Span: RunSpan(&tree.Execution, now), Critical: true}
	if run := tree.Execution; run.StartedAt == 0 || run.EndedAt == nil && run.Status != wire.Running {
		timings[root].Span = cover(timings)
	}
	below := children(tree.Rows)
	timeChildren(timings, root, below[root])
	for i := range root {
		timeChildren(timings, i, below[i])
	}
	return Timings{Run: timings[root], Rows: timings[:root]}
}

func runsByID(tree wire.Tree) map[string]*wire.Run {
	runs := make(map[string]*wire.Run, len(tree.Executions))
	for i := range tree.Executions {
		runs[tree.Executions[i].ID] = &tree.Executions[i]
	}
	return runs
}

// cover is the shortest span that holds all those that have times.
func cover(timings []Timing) (all Span) {
	for _, t := range timings {
		if t.Start != 0 {
			all = Span{min(cmp.Or(all.Start, t.Start), t.Start), max(all.End, t.End)}
		}
	}
	return all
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
