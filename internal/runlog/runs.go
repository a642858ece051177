package runlog

import (
	"bytes"
	"iter"

	"github.com/rp-dag/rp-dag/internal/store"
)

// Run returns a run's summary, or nil.
func (s *Snapshot) Run(id []byte) *Summary {
	if record, _ := get(s.openCursor, id); record != nil {
		run := new(Summary)
		if !s.ok(run.decodeOpen(id, record)) {
			return nil
		}
		return run
	}
	key := s.keyOfRun(id)
	if key == nil {
		return nil
	}
	run := new(Summary)
	value, _ := get(s.runsCursor, key)
	if !s.listed(run, key, value) {
		return nil
	}
	return run
}

// keyOfRun returns a run's key in runsBucket, or nil.
func (s *Snapshot) keyOfRun(id []byte) []byte {
	startedAt, found := get(s.idsCursor, id)
	if !found {
		return nil
	}
	if startedAt != nil {
		return runKey(startedAtIn(startedAt), id)
	}
	// The index is damaged here, but the run need not be.
	for key := range keysFrom(s.runs, nil) {
		if bytes.Equal(key[numberBytes:], id) {
			return key
		}
	}
	return nil
}

// listed decodes a row of runsBucket, whose value is nil if it is damaged. The summaries of open runs
// change often, and lie together in openBucket so that a transaction rewrites few pages for them.
func (s *Snapshot) listed(run *Summary, key, value []byte) bool {
	id := key[numberBytes:]
	if len(value) > 0 {
		return s.ok(run.decode(startedAtIn(key), id, value))
	}
	if record, _ := get(s.openCursor, id); record != nil {
		return s.ok(run.decodeOpen(id, record))
	}
	*run = damagedRun(startedAtIn(key), id)
	return true
}

// Runs yields every run, by startedAt and then by id, both falling. It allocates nothing: the
// summary is overwritten by the next, so copy the struct to keep it.
func (s *Snapshot) Runs() iter.Seq[*Summary] { return s.runsFrom((*store.Cursor).Last) }

// RunsFrom is Runs, starting at the run with this start time and id or at the next after it.
func (s *Snapshot) RunsFrom(startedAt int64, id []byte) iter.Seq[*Summary] {
	sought := runKey(startedAt, id)
	return s.runsFrom(func(c *store.Cursor) (key, value []byte) {
		key, value = c.Seek(sought)
		switch {
		case key == nil:
			return c.Last()
		case !bytes.Equal(key, sought):
			return c.Prev()
		}
		return key, value
	})
}

func (s *Snapshot) runsFrom(start func(*store.Cursor) (key, value []byte)) iter.Seq[*Summary] {
	return func(yield func(*Summary) bool) {
		var run Summary
		c := s.runs.TolerantCursor()
		for key, value := start(c); key != nil; key, value = c.Prev() {
			if !s.listed(&run, key, value) || !yield(&run) {
				return
			}
		}
	}
}

// FirstStartFrom returns the lowest startedAt of a run that is at least this one, or zero.
func (s *Snapshot) FirstStartFrom(startedAt int64) int64 {
	key, _ := s.runs.KeyCursor().Seek(runKey(startedAt, nil))
	if key == nil {
		return 0
	}
	return startedAtIn(key)
}

// OpenRuns yields the open runs, by id.
func (s *Snapshot) OpenRuns() iter.Seq[*Summary] {
	return func(yield func(*Summary) bool) {
		c := s.open.TolerantCursor()
		for id, record := c.First(); id != nil; id, record = c.Next() {
			if record == nil {
				continue
			}
			run := new(Summary)
			if !s.ok(run.decodeOpen(id, record)) || !yield(run) {
				return
			}
		}
	}
}

// Children yields the runs that name this id as their parentExecutionId, by id.
func (s *Snapshot) Children(id []byte) iter.Seq[*Summary] {
	return s.listedIn(childrenIndex, childKey(id, nil))
}

// listedIn yields the runs whose keys in an index have a prefix.
func (s *Snapshot) listedIn(index int, prefix []byte) iter.Seq[*Summary] {
	return func(yield func(*Summary) bool) {
		for key := range keysFrom(s.index(index), prefix) {
			run := s.Run(indexes[index].id(key))
			if run != nil && !yield(run) {
				return
			}
		}
	}
}

// LastOrder is the Order of the latest write. It never falls.
func (s *Snapshot) LastOrder() uint64 { return s.index(writtenIndex).Sequence() }

// WrittenAfter returns the run with the lowest Order above this one, or nil. It passes over damaged runs.
func (s *Snapshot) WrittenAfter(order uint64) *Summary {
	c := s.index(writtenIndex).KeyCursor()
	for key, _ := c.Seek(store.Uint64Key(order + 1)); key != nil; key, _ = c.Next() {
		run := s.Run(key[numberBytes:])
		if run != nil && !run.Damaged {
			return run
		}
	}
	return nil
}
