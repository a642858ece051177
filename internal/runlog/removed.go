package runlog

import (
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// The log remembers what it has removed, so that it is not taken for something that never arrived.
var (
	// removedBucket has the runs that went lately. Its sequence counts all that ever did.
	removedBucket = []byte("removed") // generation, id → above the last seq that the run had, 1 if it had closed
	// removedChildrenBucket has the runs that went without their parent, for as long as that stays.
	removedChildrenBucket = []byte("removed-children") // as childrenBucket
	// removedCachedBucket has the runs that went today or yesterday and may have left keys in Valkey, where a
	// key expires within a day.
	removedCachedBucket = []byte("removed-cached") // day, id → as removedBucket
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
	if w.log.KeepCache || run.Open() || run.openNodes > 0 {
		w.ok(w.bucket(removedCachedBucket).Put(numberedKey(w.today(), run.ID), w.value))
	}
	if count%forgetEvery == 0 {
		w.forgetRemoved(w.removed, generation)
		w.forgetRemoved(w.bucket(removedCachedBucket), w.today())
	}
}

// forgetRemoved deletes some of the rows that are older than this generation or day and the one before it.
func (w *Writer) forgetRemoved(bucket store.Bucket, current uint64) {
	var old [][]byte
	for key := range keysFrom(bucket, nil) {
		if numberIn(key)+1 >= current || len(old) == 2*forgetEvery {
			break
		}
		old = append(old, key)
	}
	w.deleteAll(bucket, old)
}

// whenRemoved says how far a run had come when it was removed. It is zero if that is not known to have happened.
func whenRemoved(removed store.Bucket, id []byte) (below int, hadClosed bool) {
	count := removed.Sequence()
	if count == 0 {
		return 0, false
	}
	return findRemoved(removed, count/generationRuns, id)
}

// findRemoved looks in this generation or day, and in the one before it.
func findRemoved(bucket store.Bucket, current uint64, id []byte) (below int, hadClosed bool) {
	for _, n := range [...]uint64{current, current - 1} {
		value, err := bucket.Lookup(numberedKey(n, id))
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

// LeftByRemovedRun reports whether an entry in Valkey is what remains of a run that retention has removed. A later
// node is not, and nor is the close of a run that went while it was open.
func (s *Snapshot) LeftByRemovedRun(key wire.Key, isOpen bool) bool {
	below, hadClosed := findRemoved(s.bucket(removedCachedBucket), s.today(), []byte(key.ExecutionID))
	if below == 0 || s.IsErased(key.ExecutionID) {
		return false
	}
	if key.Seq == wire.RunSeq {
		return isOpen || hadClosed
	}
	return key.Seq < below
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
