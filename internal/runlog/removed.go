package runlog

import (
	"github.com/rp-dag/rp-dag/internal/store"
)

// The log remembers what it has removed, so that it is not taken for something that never arrived.
var (
	// removedBucket has the runs that went lately. Its sequence counts all that ever did.
	removedBucket = []byte("removed") // generation, id → above the last seq that the run had, 1 if it had closed
	// removedChildrenBucket has the runs that went without their parent, for as long as that stays.
	removedChildrenBucket = []byte("removed-children") // as childrenBucket
)

// generationRuns is how many removed runs are remembered at the least. A generation is forgotten in
// the order of its keys, which writes few pages whatever the ids are.
const generationRuns = 20_000

// forgetEvery is how many runs are forgotten at a time.
const forgetEvery = 100

func (w *Writer) rememberRemoved(run *Summary, below int) {
	count := w.next(w.removed)
	generation := count / generationRuns
	w.value = appendInt(w.value[:0], below)
	if run.hasClosed {
		w.value = append(w.value, 1)
	}
	w.ok(w.removed.Put(numberedKey(generation, run.ID), w.value))
	if count%forgetEvery != 0 {
		return
	}
	var old [][]byte
	for key := range keysFrom(w.removed, nil) {
		if numberIn(key)+1 >= generation || len(old) == 2*forgetEvery {
			break
		}
		old = append(old, key)
	}
	w.deleteAll(w.removed, old)
}

// whenRemoved says how far a run had come when it was removed. It is zero if that is not known to have happened.
func whenRemoved(removed store.Bucket, id []byte) (below int, hadClosed bool) {
	count := removed.Sequence()
	if count == 0 {
		return 0, false
	}
	generation := count / generationRuns
	for _, g := range [...]uint64{generation, generation - 1} {
		value, err := removed.Lookup(numberedKey(g, id))
		if err != nil {
			return 1, false
		}
		if value != nil {
			d := decoder{rest: value}
			return d.int(), d.intOrZero() == 1
		}
	}
	return 0, false
}

// rememberRemovedChild keeps no more ids than the parent has nodes to name them, so that a parent
// which lives for ever cannot fill the file with them.
func (w *Writer) rememberRemovedChild(child *Summary) {
	before := w.parentOf(child)
	if before == nil {
		return
	}
	parent := *before
	parent.RemovedChildren++
	w.reindex(before, &parent)
	if parent.RemovedChildren <= parent.Nodes {
		w.ok(w.bucket(removedChildrenBucket).Put(childKey(parent.ID, child.ID), nil))
	}
}

// WasRemoved reports whether a child that is not stored is known to have been removed.
func (s *Snapshot) WasRemoved(parent *Summary, childID []byte) bool {
	if parent.RemovedChildren > 0 {
		if _, found := get(s.bucket(removedChildrenBucket).KeyCursor(), childKey(parent.ID, childID)); found {
			return true
		}
	}
	below, _ := whenRemoved(s.bucket(removedBucket), childID)
	return below > 0 || s.IsErased(string(childID))
}
