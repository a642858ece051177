package runlog

import (
	"bytes"
	"cmp"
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
	looseWrites           looseWrites
	addedRuns, addedBytes int
}

// scratch is memory that one Writer after another reuses.
type scratch struct {
	packer
	pieces    []piece
	looseList []cell
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// Write runs fn in the caller's transaction, which must be abandoned on an error.
func (l *Log) Write(tx *bolt.Tx, fn func(*Writer)) error {
	w := &Writer{Snapshot: l.snapshot(tx), scratch: scratches.Get().(*scratch)}
	for _, appended := range []*bolt.Bucket{w.written, w.loose, w.looseStarts, w.blocks, w.chunks} {
		appended.FillPercent = 1
	}
	// Ids and start times mostly rise, but not strictly.
	w.runs.FillPercent, w.ids.FillPercent, w.open.FillPercent = 0.9, 0.9, 0.9
	fn(w)
	w.trimLoose()
	clear(w.pieces[:cap(w.pieces)])
	scratches.Put(w.scratch)
	w.ok(store.Count(tx, countRuns, w.addedRuns))
	w.ok(store.Count(tx, countBytes, w.addedBytes))
	return w.err
}

// Stored says what a Put did.
type Stored struct {
	// IDs are the runs that were written, and NewRuns is how many of them were not stored before.
	IDs     []string
	NewRuns int
}

// Put stores parsed values, whose keys must be distinct. An open entry never replaces a closed one.
//
// A run's own key without a Raw stores nothing, but counts as a write if the run is closed. A worker
// that is behind reads the close when the open is announced, and finds the key gone at the announcement
// of the close. That later moment is when the run really ended.
func (w *Writer) Put(values []*Value) (stored Stored) {
	before := w.addedRuns
	for _, run := range groupByRun(values) {
		if w.putRun(run.values) {
			stored.IDs = append(stored.IDs, run.values[0].Key.ExecutionID)
		}
	}
	w.endRecord()
	stored.NewRuns = w.addedRuns - before
	return stored
}

type runValues struct {
	values    []*Value
	count     int
	lastOrder int
}

// groupByRun returns each run's values by seq, the run that was written last at the end.
func groupByRun(values []*Value) []runValues {
	var runs []runValues
	index, runOf := map[string]int32{}, make([]int32, len(values))
	for i, v := range values {
		r, known := index[v.Key.ExecutionID]
		if !known {
			r = int32(len(runs))
			index[v.Key.ExecutionID], runs = r, append(runs, runValues{})
		}
		runOf[i] = r
		runs[r].count++
		runs[r].lastOrder = max(runs[r].lastOrder, v.Order)
	}
	grouped := make([]*Value, len(values))
	for i := range runs {
		runs[i].values, grouped = grouped[:0], grouped[runs[i].count:]
	}
	for i, v := range values {
		runs[runOf[i]].values = append(runs[runOf[i]].values, v)
	}
	for _, run := range runs {
		slices.SortFunc(run.values, func(a, b *Value) int { return cmp.Compare(a.Key.Seq, b.Key.Seq) })
	}
	slices.SortFunc(runs, func(a, b runValues) int { return cmp.Compare(a.lastOrder, b.lastOrder) })
	return runs
}

func (w *Writer) putRun(values []*Value) (written bool) {
	id := []byte(values[0].Key.ExecutionID)
	before := w.Run(id)
	if values[0].Raw == "" {
		values = values[1:]
		if len(values) == 0 && (before == nil || before.Open()) {
			return false
		}
	}
	var run Summary
	if before != nil {
		run = *before
	} else {
		run = Summary{ID: id, Status: []byte(wire.Unknown), StartedAt: values[0].startedAt(), ParentSeq: NoSeq, packedEnd: wire.RunSeq}
	}
	w.putEntries(&run, values)
	run.WrittenAt, run.Order = w.Now.UnixMilli(), w.next(w.written)
	w.reindex(before, &run)
	return true
}

// describe takes over what a run's own entry says.
func (r *Summary) describe(entry *Summary) {
	r.HasEntry, r.Workflow, r.Status, r.labels = true, entry.Workflow, entry.Status, entry.labels
	r.StartedAt, r.EndedAt, r.HasEnd = entry.StartedAt, entry.EndedAt, entry.HasEnd
	r.Parent, r.ParentNode, r.ParentSeq = entry.Parent, entry.ParentNode, entry.ParentSeq
}

// indexKeys are a run's keys in the buckets that list runs. A key is nil where the run is not listed.
type indexKeys struct{ run, written, open, child, looseStart []byte }

func keysOf(run *Summary) (keys indexKeys) {
	if run == nil {
		return keys
	}
	keys.run, keys.written = run.key(), store.Uint64Key(run.Order)
	if run.Open() {
		keys.open = run.ID
	}
	if run.hasParent() {
		keys.child = childKey(run.Parent, run.ID)
	}
	if len(run.loose) > 0 {
		keys.looseStart = store.Uint64Key(run.looseStart())
	}
	return keys
}

// reindex replaces a run's summary and keeps the indexes and counts right. Either side may be nil.
func (w *Writer) reindex(before, after *Summary) {
	old, now := keysOf(before), keysOf(after)
	w.move(w.written, old.written, now.written, now.run)
	w.move(w.children, old.child, now.child, nil)
	w.move(w.looseStarts, old.looseStart, now.looseStart, now.open)
	moved := !bytes.Equal(old.run, now.run)
	if before != nil {
		w.addedRuns, w.addedBytes = w.addedRuns-1, w.addedBytes-int(before.Bytes)
		if moved {
			w.ok(w.runs.Delete(old.run))
			w.ok(w.ids.Delete(before.ID))
		}
		if old.open != nil && now.open == nil {
			w.ok(w.open.Delete(old.open))
		}
	}
	if after == nil {
		return
	}
	w.addedRuns, w.addedBytes = w.addedRuns+1, w.addedBytes+int(after.Bytes)
	if moved {
		w.ok(w.ids.Put(after.ID, now.run[:timeBytes]))
	}
	if now.open == nil {
		w.ok(w.runs.Put(now.run, after.encode(nil)))
		return
	}
	w.ok(w.open.Put(now.open, after.encode(now.run[:timeBytes])))
	if moved || old.open == nil {
		w.ok(w.runs.Put(now.run, nil))
	}
}

func (w *Writer) move(bucket *bolt.Bucket, from, to, value []byte) {
	if bytes.Equal(from, to) {
		return
	}
	if from != nil {
		w.ok(bucket.Delete(from))
	}
	if to != nil {
		w.ok(bucket.Put(to, value))
	}
}

func (w *Writer) next(bucket *bolt.Bucket) uint64 {
	n, err := bucket.NextSequence()
	w.ok(err)
	return n
}

// Delete removes a run and its entries, and returns how many records of entries that took.
func (w *Writer) Delete(run *Summary) (records int) {
	for _, c := range w.looseCells(run) {
		w.dropLoose(c)
	}
	if run.ordinal != 0 {
		prefix := store.Uint64Key(run.ordinal)
		records += w.deletePrefix(w.blocks, prefix)
		if run.Bytes > largeEntry {
			records += w.deletePrefix(w.chunks, prefix)
		}
	}
	w.reindex(run, nil)
	return records
}

func (w *Writer) deletePrefix(bucket *bolt.Bucket, prefix []byte) int {
	var keys [][]byte
	c := bucket.Cursor()
	for key, _ := c.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = c.Next() {
		keys = append(keys, key)
	}
	w.deleteAll(bucket, keys)
	return len(keys)
}

// deleteAll takes keys that were gathered beforehand: a cursor may skip some if they are deleted under it.
func (w *Writer) deleteAll(bucket *bolt.Bucket, keys [][]byte) {
	for _, key := range keys {
		w.ok(bucket.Delete(key))
	}
}
