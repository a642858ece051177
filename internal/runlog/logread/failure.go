package logread

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// Failure returns the failure of a run's tree, or nil if the run has not failed.
func Failure(s *runlog.Snapshot, run *runlog.Summary) *wire.TreeFailure {
	return newOutline(s, run).failure
}

// findFailure returns the node that explains why the tree's root failed, or nil if it did not.
func (o *outline) findFailure(s *runlog.Snapshot, root *runlog.Summary) *wire.TreeFailure {
	if !hasFailed(root) {
		return nil
	}
	f := failureFinder{outline: o, snapshot: s, followed: map[*branch]bool{}}
	if failure := f.inRun(o.root, root, ""); failure != nil {
		return failure
	}
	return &wire.TreeFailure{ExecutionID: o.root.id, Seq: wire.RunSeq, Error: f.errorOf(root).short}
}

func hasFailed(run *runlog.Summary) bool { return string(run.Status) == wire.Failed }

type failureFinder struct {
	*outline
	snapshot *runlog.Snapshot
	// followed ends a circle of runs that delegate to each other.
	followed map[*branch]bool
}

// An errorText is an entry's error: whole to compare it, and short as a reply has it.
type errorText struct{ whole, short string }

// A suspect is a node that failed, or that was left open above a child that did.
type suspect struct {
	seq     int
	endedAt int64
	// matches says that its error is in the run's, or holds it.
	matches bool
}

// likelier returns the one of two suspects that explains the run's failure better: the last that matches,
// else the one that ended first.
func likelier(a, b suspect) suspect {
	switch {
	case a.matches && b.matches && a.seq > b.seq, a.matches && !b.matches:
		return a
	case b.matches:
		return b
	case cmp.Or(cmp.Compare(a.endedAt, b.endedAt), a.seq-b.seq) < 0:
		return a
	}
	return b
}

// inRun returns the failure in or below a failed run, or nil if none of its nodes failed or was left
// open. A run without an error of its own is taken to have failed with that of the node above it.
func (f *failureFinder) inRun(b *branch, run *runlog.Summary, errorAbove string) *wire.TreeFailure {
	f.followed[b] = true
	runError := f.errorOf(run)
	cause, found := f.likeliest(b, run, cmp.Or(runError.whole, errorAbove))
	if !found {
		open, wasOpen := f.snapshot.Last(run, pastRun, runlog.Open)
		if !wasOpen {
			return nil
		}
		node := readRow(b.id, open, math.MaxInt).Node
		return &wire.TreeFailure{ExecutionID: b.id, Seq: open.Seq, Node: node, Error: runError.short, Open: true}
	}
	e, _ := f.snapshot.Entry(run, cause.seq)
	row := readRow(b.id, e, math.MaxInt)
	failure := &wire.TreeFailure{
		ExecutionID: b.id, Seq: e.Seq, Node: row.Node, Error: row.Error, Open: e.Flags&runlog.Open != 0,
	}
	child := f.failedChild(b, e.Seq)
	if child == nil {
		return failure
	}
	failure.Error = cmp.Or(failure.Error, f.errorOf(child).short)
	below := f.branches[string(child.ID)]
	if below == nil || f.followed[below] {
		return failure
	}
	deeper := f.inRun(below, child, cmp.Or(row.Error, runError.whole, errorAbove))
	if deeper == nil {
		return failure
	}
	if deeper.Open {
		deeper.Error = cmp.Or(deeper.Error, failure.Error, runError.short)
	}
	return deeper
}

// likeliest chooses among a run's suspects, less those that a later node of the same name made good.
func (f *failureFinder) likeliest(b *branch, run *runlog.Summary, runError string) (best suspect, found bool) {
	buffer := blockBuffers.Get().(*[]byte)
	defer blockBuffers.Put(buffer)
	byName := map[string]suspect{}
	for e := range f.snapshot.Entries(run, f.firstSuspect(b, run), runlog.Any) {
		f.cost++
		row := readRow(b.id, e.Using(buffer), math.MaxInt)
		if row.State == wire.Done && row.Node != "" {
			delete(byName, row.Node)
		}
		next, isSuspect := f.suspectOf(b, e, &row, runError)
		if !isSuspect {
			continue
		}
		if earlier, retried := byName[row.Node]; retried {
			next = likelier(earlier, next)
		}
		byName[row.Node] = next
	}
	for _, next := range byName {
		if found {
			next = likelier(best, next)
		}
		best, found = next, true
	}
	return best, found
}

// firstSuspect is a seq before which no node needs to be read.
func (f *failureFinder) firstSuspect(b *branch, run *runlog.Summary) int {
	first := pastRun
	if i := slices.IndexFunc(b.links, func(l link) bool { return l.childFailed }); i >= 0 {
		first = b.links[i].seq
	}
	for e := range f.snapshot.Entries(run, 0, runlog.Failed) {
		return min(first, e.Seq)
	}
	return first
}

func (f *failureFinder) suspectOf(b *branch, e runlog.Entry, row *wire.Row, runError string) (suspect, bool) {
	isOpen := wire.IsOpen(row.State)
	if row.State != wire.Failed && !isOpen {
		return suspect{}, false
	}
	child := f.failedChild(b, e.Seq)
	if isOpen && child == nil {
		return suspect{}, false
	}
	s := suspect{seq: e.Seq, endedAt: math.MaxInt64}
	text := wholeError(e, row.Error, row.Omitted)
	if child != nil && text == "" {
		text = f.errorOf(child).whole
	}
	switch {
	case row.EndedAt != nil:
		s.endedAt = *row.EndedAt
	case child != nil && child.HasEnd:
		s.endedAt = child.EndedAt
	}
	s.matches = text != "" && runError != "" && (strings.Contains(runError, text) || strings.Contains(text, runError))
	return s, true
}

// failedChild returns the run that a node delegates to, if that has failed.
func (f *failureFinder) failedChild(b *branch, seq int) *runlog.Summary {
	l := b.linkAt(seq)
	if !l.childFailed {
		return nil
	}
	return f.snapshot.Run([]byte(l.childID))
}

func (f *failureFinder) errorOf(summary *runlog.Summary) errorText {
	run := readRun(f.snapshot, summary, math.MaxInt)
	e, _ := f.snapshot.Entry(summary, wire.RunSeq)
	return errorText{whole: wholeError(e, run.Error, run.Omitted), short: run.Error}
}

// wholeError reads an error from its entry if a reply has it cut short.
func wholeError(e runlog.Entry, short string, omitted map[string]int) string {
	if omitted["error"] == 0 || !e.Intact() {
		return short
	}
	entry := bytes.TrimPrefix(e.Masked(), []byte(wire.EntryMagic))
	return wire.ReadRow(wire.Key{}, entry).Error
}
