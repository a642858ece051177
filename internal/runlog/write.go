package runlog

import (
	"bytes"
	"slices"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A Writer changes the log inside one transaction, and reads its own changes.
type Writer struct {
	*Snapshot
	*scratch
	// AnnouncedAt is when the stream took the last announcement that the transaction stores, in Unix
	// milliseconds on the clock of NATS.
	AnnouncedAt int64

	afterPut    func(*Writer, *Stored) error
	looseWrites looseWrites
	forest      forest
	counts      countRows
	sealing     sealing
	// ready are those of the run which is being put.
	ready readyBlocks
	// newHoles and unsealed are what the transaction has taken out of slabs and, by Order, out of segments.
	newHoles              slabSpans
	unsealed              []uint64
	scrubbing             bool
	removed               store.Bucket
	addedRuns, addedBytes int
	// passedOver counts the values of erased runs.
	passedOver int
}

// scratch is memory that one Writer after another reuses.
type scratch struct {
	packer
	pieces    []piece
	looseList []cell
	value     []byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// release returns the scratch to its pool, where it must keep no entry alive.
func (s *scratch) release() {
	clear(s.pieces[:cap(s.pieces)])
	scratches.Put(s)
}

// Write runs fn in the caller's transaction, which must be abandoned on an error.
func (l *Log) Write(tx *bolt.Tx, fn func(*Writer)) error {
	w := &Writer{
		Snapshot: l.snapshot(tx), scratch: scratches.Get().(*scratch),
		counts: countRows{}, newHoles: slabSpans{}, afterPut: l.AfterPut,
	}
	w.removed = w.bucket(removedBucket)
	w.openForest()
	w.openSealing()
	for _, appended := range []store.Bucket{
		w.index(writtenIndex), w.index(looseStartsIndex), w.loose, w.blocks, w.chunks,
	} {
		appended.SetFillPercent(1)
	}
	// These keys mostly rise, but not strictly.
	for _, rising := range []store.Bucket{
		w.runs, w.ids, w.open, w.index(membersIndex), w.removed, w.forest.trees, w.forest.queue,
	} {
		rising.SetFillPercent(0.9)
	}
	fn(w)
	w.trimLoose()
	w.closeForest()
	w.saveCounts()
	w.saveHoles()
	w.strikeUnsealed()
	w.release()
	w.ok(store.Count(tx, countRuns, w.addedRuns))
	w.ok(store.Count(tx, countBytes, w.addedBytes))
	w.ok(store.Count(tx, countLoose, w.looseWrites.added-w.looseWrites.dropped))
	return w.err
}

// Update is Write in a transaction of its own.
func (l *Log) Update(fn func(*Writer)) error {
	return l.DB.Update(func(tx *bolt.Tx) error { return l.Write(tx, fn) })
}

// Stored says what a Put did.
type Stored struct {
	// IDs are the runs that were written, and NewRuns is how many of them were not stored before.
	IDs     []string
	NewRuns int
	// Closed are the runs that have closed for the first time. A run is not among them again when its close
	// is repeated or rewritten, nor when it comes back soon after its removal. They die with the transaction.
	Closed []*Summary
	// FailedAgain are the writes that may have changed what a run failed of.
	FailedAgain []FailedAgain
	// Erased counts the entries that were passed over, because their runs were erased.
	Erased int
}

// Put stores parsed values. Those of one key take effect in order, and an open entry never replaces a closed one.
//
// The values of an erased run are passed over, and marked as Erased.
//
// A value that is Refused marks its key, if that is stored open.
//
// A run's own key with neither a Raw nor that stores nothing, but counts as a write if the run is
// closed. A worker that is behind reads the close when the open is announced, and finds the key gone at
// the announcement of the close. That later moment is when the run really ended.
func (w *Writer) Put(values []*Value) Stored { return w.PutPrepared(Prepare(values)) }

// PutPrepared is Put for values that were prepared before the transaction. It uses them up.
func (w *Writer) PutPrepared(prepared Prepared) (stored Stored) {
	before := w.addedRuns
	for _, run := range w.withoutErased(prepared.runs) {
		w.ready = run.ready
		w.putInOrder(run.values, &stored)
	}
	w.endRecord()
	stored.Erased = w.passedOver
	stored.NewRuns = w.addedRuns - before
	if w.afterPut != nil {
		w.ok(w.afterPut(w, &stored))
	}
	return stored
}

// putRun stores the values of one run, which are sorted by seq.
func (w *Writer) putRun(values []*Value, stored *Stored) {
	own := values[0]
	id := []byte(own.Key.ExecutionID)
	before := w.Run(id)
	firstEntry := slices.IndexFunc(values, func(v *Value) bool { return v.Raw != "" })
	var run Summary
	switch {
	case before == nil && firstEntry < 0:
		return
	case before == nil:
		run = Summary{ID: id, Description: withoutEntry(values[firstEntry].startedAt), packedEnd: wire.RunSeq}
		run.RemovedBelow, run.hasClosed = whenRemoved(w.removed, id)
	case before.Damaged:
		markRunDamaged(values)
		return
	default:
		run = *before
	}
	if own.Key.Seq == wire.RunSeq && own.Raw == "" {
		values = values[1:]
		switch {
		case own.Refused != "" && run.Open():
			run.Refused = own.Refused
		case len(values) == 0 && run.Open():
			return
		}
	}
	w.putEntries(&run, values)
	run.WrittenAt, run.Order = w.Now.UnixMilli(), w.next(w.index(writtenIndex))
	if !run.hasClosed && !run.Open() {
		run.hasClosed, stored.Closed = true, append(stored.Closed, &run)
	}
	if run.FailureGroup != 0 {
		stored.FailedAgain = append(stored.FailedAgain, FailedAgain{own.Key.ExecutionID, own.Key.Seq == wire.RunSeq})
	}
	w.putInTree(before, &run, own.run != nil && own.Flags&Closed != 0)
	stored.IDs = append(stored.IDs, string(id))
}

func (r *Summary) changesParent(before *Summary) bool {
	return r.hasParent() && !bytes.Equal(before.Parent, r.Parent)
}

func (w *Writer) next(bucket store.Bucket) uint64 {
	n, err := bucket.NextSequence()
	w.ok(err)
	return n
}

func (w *Writer) deletePrefix(bucket store.Bucket, prefix []byte) int {
	keys := slices.Collect(keysFrom(bucket, prefix))
	w.deleteAll(bucket, keys)
	return len(keys)
}

// deleteAll takes keys that were gathered beforehand: a cursor may skip some if they are deleted under it.
func (w *Writer) deleteAll(bucket store.Bucket, keys [][]byte) {
	for _, key := range keys {
		w.ok(bucket.Delete(key))
	}
}
