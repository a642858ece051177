package runlog

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/rp-dag/rp-dag/internal/store"
)

// Run returns a run's summary, or nil.
func (s *Snapshot) Run(id []byte) *Summary {
	if record := get(s.openCursor, id); record != nil {
		return s.openRun(id, record)
	}
	startedAt := get(s.idsCursor, id)
	if startedAt == nil {
		return nil
	}
	return s.runAt(slices.Concat(startedAt, id))
}

func (s *Snapshot) openRun(id, record []byte) *Summary {
	run := new(Summary)
	if !s.ok(run.decodeOpen(id, record)) {
		return nil
	}
	return run
}

func (s *Snapshot) runAt(key []byte) *Summary {
	run := new(Summary)
	if !s.listed(run, key, get(s.runsCursor, key)) {
		return nil
	}
	return run
}

// listed decodes a record of runsBucket. The summaries of open runs change often, and lie together
// in openBucket so that a transaction rewrites few pages for them.
func (s *Snapshot) listed(run *Summary, key, value []byte) bool {
	if len(key) <= timeBytes {
		return s.ok(errDamaged)
	}
	if id := key[timeBytes:]; len(value) == 0 {
		return s.ok(run.decodeOpen(id, get(s.openCursor, id)))
	}
	return s.ok(run.decode(key[:timeBytes], key[timeBytes:], value))
}

// Runs yields every run, by startedAt and then by id, both falling. It allocates nothing: the
// summary is overwritten by the next, so copy the struct to keep it.
func (s *Snapshot) Runs() iter.Seq[*Summary] {
	return func(yield func(*Summary) bool) {
		var run Summary
		c := s.runs.Cursor()
		for key, value := c.Last(); key != nil; key, value = c.Prev() {
			if !s.listed(&run, key, value) || !yield(&run) {
				return
			}
		}
	}
}

// OpenRuns yields the open runs, by id.
func (s *Snapshot) OpenRuns() iter.Seq[*Summary] {
	return func(yield func(*Summary) bool) {
		c := s.open.Cursor()
		for id, record := c.First(); id != nil; id, record = c.Next() {
			if run := s.openRun(id, record); run != nil && !yield(run) {
				return
			}
		}
	}
}

// Children yields the runs that name this id as their parentExecutionId, by id.
func (s *Snapshot) Children(id []byte) iter.Seq[*Summary] {
	return func(yield func(*Summary) bool) {
		prefix := childKey(id, nil)
		c := s.children.Cursor()
		for key, _ := c.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = c.Next() {
			if run := s.Run(key[len(prefix):]); run != nil && !yield(run) {
				return
			}
		}
	}
}

// WrittenAfter returns the run with the lowest Order above this one that skip lets through, or nil.
func (s *Snapshot) WrittenAfter(order uint64, skip map[uint64]bool) *Summary {
	c := s.written.Cursor()
	for key, run := c.Seek(store.Uint64Key(order + 1)); key != nil; key, run = c.Next() {
		if !skip[binary.BigEndian.Uint64(key)] {
			return s.runAt(run)
		}
	}
	return nil
}

// Tree returns the runs that are joined to this one by parentExecutionId, each parent before its
// children. In a cycle, one run stands in for the root.
func (s *Snapshot) Tree(run *Summary) []*Summary {
	if run.hasParent() {
		for climbed := map[uint64]bool{}; run.hasParent() && !climbed[run.Order]; {
			climbed[run.Order] = true
			parent := s.Run(run.Parent)
			if parent == nil {
				break
			}
			run = parent
		}
	}
	tree := []*Summary{run}
	for i := 0; i < len(tree); i++ {
		for child := range s.Children(tree[i].ID) {
			// A run has one parent, so only the first can be met twice.
			if child.Order != run.Order {
				tree = append(tree, child)
			}
		}
	}
	return tree
}

// Stalled reports whether the run is open and nothing in it or below it has been written for StallAfter.
func (s *Snapshot) Stalled(run *Summary) bool {
	since := s.Now.Add(-s.stallAfter).UnixMilli()
	return run.Open() && run.WrittenAt <= since && !s.activeBelow(run, since)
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
			if active || child.WrittenAt > since {
				for ; i >= 0; i = visits[i].parent {
					s.active[visits[i].run.Order] = true
				}
				return true
			}
			if !known && child.Order != top.Order {
				visits = append(visits, visit{child, i})
			}
		}
	}
	for _, v := range visits {
		s.active[v.run.Order] = false
	}
	return false
}
