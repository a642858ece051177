package runlog

import (
	"math"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Forever is the length of a wait that names no wakeAt. Times can be added to it.
const Forever = math.MaxInt64 / 4

// Stalled reports whether the run is open, and nothing in it or below it has been written for
// StallAfter, or is waiting for a time less long ago than that.
func (s *Snapshot) Stalled(run *Summary) bool {
	if !run.Open() {
		return false
	}
	since := s.Now.Add(-s.stallAfter).UnixMilli()
	return !s.isActive(run, since) && !s.activeBelow(run, since)
}

// StalledCount is the number of runs that are Stalled. It reads every open one.
func (s *Snapshot) StalledCount() (stalled int) {
	for run := range s.OpenRuns() {
		if s.Stalled(run) {
			stalled++
		}
	}
	return stalled
}

func (s *Snapshot) isActive(run *Summary, since int64) bool {
	return run.WrittenAt > since || s.waitOf(run).wakeAt > since
}

// A wait has two times on the runtime's clock. It is zero for a run that does not wait.
type wait struct {
	// from is the latest time that the run is known to have seen, and wakeAt may be Forever.
	from, wakeAt int64
}

// waitOf says until when a run waits. It does if that is its status, or the state of all its open
// nodes. Of several wakeAt the latest counts.
func (s *Snapshot) waitOf(run *Summary) (w wait) {
	runWaits := string(run.Status) == wire.Waiting
	nodesWait := run.waitingNodes > 0 && run.waitingNodes == run.openNodes
	if !run.Open() || !runWaits && !nodesWait {
		return wait{}
	}
	withoutWakeAt := false
	for e := range s.Entries(run, wire.RunSeq, Waiting) {
		if e.Seq != wire.RunSeq && !nodesWait {
			break
		}
		seen, wakeAt := e.times()
		w = wait{max(w.from, seen), max(w.wakeAt, wakeAt)}
		if e.Seq == wire.RunSeq {
			// The run's own wakeAt is optional even where its nodes have one.
			continue
		}
		withoutWakeAt = withoutWakeAt || wakeAt == 0
	}
	if withoutWakeAt || w.wakeAt == 0 {
		w.wakeAt = Forever
	}
	if last, ok := s.Last(run, wire.MaxSeq+1, Any); ok {
		seen, _ := last.times()
		w.from = max(w.from, seen)
	}
	return w
}

// times returns the later of an entry's start and end, and its wakeAt. Zero stands for no usable time.
func (e Entry) times() (seen, wakeAt int64) {
	if e.Damaged() {
		return 0, 0
	}
	fields := e.knownFields()
	millis := func(name string) int64 {
		t, _ := fields.Number(name)
		if !wire.IsUnixMillis(t) {
			return 0
		}
		return t
	}
	return max(millis("startedAt"), millis("endedAt")), millis("wakeAt")
}

// LongestWait returns for how many milliseconds after its last write the tree may be silent on purpose.
// It compares a runtime's times only with each other, so it holds however wrong that clock is.
func (s *Snapshot) LongestWait(tree *Tree) (longest int64) {
	if root := s.Run(tree.root); root != nil {
		w := s.waitOf(root)
		longest = max(0, w.wakeAt-w.from)
	}
	for run := range s.listedIn(membersIndex, membersPrefix(tree.number, true)) {
		w := s.waitOf(run)
		longest = max(longest, w.wakeAt-w.from)
	}
	return longest
}

// activeBelow remembers what it learns, so that asking about every run of a tree stays linear.
func (s *Snapshot) activeBelow(top *Summary, since int64) bool {
	if active, known := s.active[top.Order]; known {
		return active
	}
	if s.active == nil {
		s.active = map[uint64]bool{}
	}
	type visit struct {
		run    *Summary
		parent int
	}
	visits := []visit{{top, -1}}
	for i := 0; i < len(visits); i++ {
		for child := range s.Children(visits[i].run.ID) {
			active, known := s.active[child.Order]
			if active || s.isActive(child, since) {
				for ; i >= 0; i = visits[i].parent {
					s.active[visits[i].run.Order] = true
				}
				return true
			}
			if !known && !child.Damaged && child.Order != top.Order {
				visits = append(visits, visit{child, i})
			}
		}
	}
	for _, v := range visits {
		s.active[v.run.Order] = false
	}
	return false
}
