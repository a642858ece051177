package retention

import (
	"time"

	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A step is one transaction of a pass.
type step struct {
	*runlog.Writer
	limits Limits
	// stallAfter is in milliseconds of listening.
	stallAfter int64
	intake     progress
	// rows is how much work is left to the transaction.
	rows int

	removedRuns int
	changed     bool
}

// run does what is due until nothing is, or until the work is used up. It reports whether there may be more.
func (s *step) run() (more bool) {
	if treeCap := s.limits.treeCap(); treeCap != s.Totals().TreeCap {
		s.SetTreeCap(treeCap)
		s.changed = true
	}
	// The first three put each tree in its right class before the limits are looked at.
	for _, task := range []func() bool{s.finishRemoval, s.findStalled, s.releaseHeld, s.keepMaxAge, s.keepMaxRuns, s.keepMaxBytes} {
		for s.rows > 0 && task() {
			s.rows, s.changed = s.rows-1, true
		}
	}
	s.changed = s.changed || s.Mending()
	return s.rows <= 0 || s.Mending()
}

// Each task below changes one tree and returns true, or returns false because it has nothing to do.

func (s *step) finishRemoval() bool {
	tree := s.First(runlog.KindRemoving)
	if tree == nil {
		return false
	}
	s.count(s.RemoveTree(tree, s.rows))
	return true
}

func (s *step) count(removed runlog.Removal) {
	s.removedRuns, s.rows = s.removedRuns+removed.Runs, s.rows-removed.Rows
}

// findStalled looks at the open tree whose silence may have lasted long enough.
func (s *step) findStalled() bool {
	due := s.Totals().Listened - s.stallAfter
	tree := s.Quietest()
	if tree == nil || tree.QuietFrom > due {
		return false
	}
	tree.QuietFrom = tree.HeardAt
	if tree.QuietFrom <= due {
		tree.QuietFrom += s.LongestWait(tree)
		s.rows -= tree.OpenRuns
	}
	if tree.QuietFrom <= due {
		tree.State = runlog.Stalled
	}
	s.SaveTree(tree)
	return true
}

func (s *step) releaseHeld() bool {
	tree := s.First(runlog.KindHeld)
	if tree == nil || !s.intake.hasPassed(tree) {
		return false
	}
	tree.State = runlog.Normal
	s.SaveTree(tree)
	return true
}

func (s *step) keepMaxAge() bool {
	if s.limits.MaxAge == 0 {
		return false
	}
	tree := s.OldestOfLargest(runlog.ByAge)
	if tree == nil || s.Now.Sub(time.UnixMilli(tree.WrittenAt)) <= s.limits.MaxAge {
		return false
	}
	return s.removeWhole(tree, announceLag)
}

func (s *step) keepMaxRuns() bool {
	if !s.limits.overRuns(s.Totals()) {
		return false
	}
	tree := s.OldestOfLargest(runlog.ByRuns)
	return tree != nil && s.removeWhole(tree, announceLag)
}

// removeWhole removes a finished tree, unless more of it may be on its way. See progress.
func (s *step) removeWhole(tree *runlog.Tree, lag time.Duration) bool {
	passed, reached := s.intake.hasPassed(tree), s.intake.reached-lag.Milliseconds()
	switch {
	case !passed && lag > 0 && tree.AnnouncedAt > reached:
		// The rest of its class is newer still, so there is nothing to do but wait.
		return false
	case !passed && tree.EndsAt > max(reached, tree.AnnouncedAt):
		tree.State = runlog.Held
		s.SaveTree(tree)
	default:
		s.count(s.RemoveTree(tree, s.rows))
	}
	return true
}

// keepMaxBytes never waits. Runs that are still going are taken last: only when no open tree has a finished
// child left, and they fill three quarters of the limit. The last quarter is for finished trees, so that
// runs which never close cannot push out everybody's history.
func (s *step) keepMaxBytes() bool {
	totals := s.Totals()
	if !s.limits.overBytes(totals) {
		return false
	}
	if totals.UnfinishedBytes <= s.limits.MaxBytes/4*3 {
		return s.shrink(s.OldestOfLargest(runlog.ByBytes))
	}
	return s.shrink(s.OldestOfLargest(runlog.ByBytesOfOpenParents)) ||
		s.shrink(s.First(runlog.KindHeld)) ||
		s.shrink(s.First(runlog.KindOpen))
}

// shrink takes one run from an open tree, and any other tree whole. The tree may be nil.
func (s *step) shrink(tree *runlog.Tree) bool {
	if tree == nil {
		return false
	}
	switch tree.Kind() {
	case runlog.KindOpenParent, runlog.KindOpen:
		s.count(s.RemoveOne(tree))
	case runlog.KindHeld:
		s.count(s.RemoveTree(tree, s.rows))
	default:
		s.removeWhole(tree, 0)
	}
	return true
}
