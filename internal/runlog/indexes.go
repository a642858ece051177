package runlog

import (
	"bytes"
	"encoding/binary"

	"github.com/rp-dag/rp-dag/internal/store"
)

var (
	idsBucket         = []byte("ids")      // id → startedAt
	writtenBucket     = []byte("written")  // order of the last write, id
	childrenBucket    = []byte("children") // length of the parent's id, that id, the child's id
	looseStartsBucket = []byte("holders")  // offset of a run's first loose entry, id
	membersBucket     = []byte("members")  // tree, 1 if the run is open, order, id; not for the tree's root
)

// An index lists runs under keys that follow from their summaries, and has no values. Writing, Check
// and repair all go by the table below, so a new index needs only a row there and its bucket in Format.
type index struct {
	bucket []byte
	// key is nil for a run that is not listed.
	key func(*Summary) []byte
	// id finds the run in a key.
	id func(key []byte) []byte
}

const (
	writtenIndex = iota
	childrenIndex
	looseStartsIndex
	membersIndex
	failedIndex
	oversizeIndex
)

var indexes = [...]index{
	writtenIndex:     {writtenBucket, writtenKey, idAfter(numberBytes)},
	childrenIndex:    {childrenBucket, parentKey, childIn},
	looseStartsIndex: {looseStartsBucket, looseStartKey, idAfter(numberBytes)},
	membersIndex:     {membersBucket, memberKey, idAfter(memberIDAt)},
	failedIndex:      {failedBucket, failedKey, idAfter(2 * numberBytes)},
	oversizeIndex:    {oversizeBucket, oversizeKey, idAfter(0)},
}

func (s *Snapshot) index(i int) store.Bucket {
	if s.indexBuckets[i] == nil {
		s.indexBuckets[i] = new(s.bucket(indexes[i].bucket))
	}
	return *s.indexBuckets[i]
}

func idAfter(n int) func([]byte) []byte { return func(key []byte) []byte { return key[n:] } }

func writtenKey(run *Summary) []byte { return numberedKey(run.Order, run.ID) }

func parentKey(run *Summary) []byte {
	if !run.hasParent() {
		return nil
	}
	return childKey(run.Parent, run.ID)
}

func childKey(parent, child []byte) []byte {
	key := binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(parent)+len(child)), uint16(len(parent)))
	return append(append(key, parent...), child...)
}

func childIn(key []byte) []byte { return key[2+binary.BigEndian.Uint16(key):] }

func looseStartKey(run *Summary) []byte {
	if len(run.loose) == 0 {
		return nil
	}
	return numberedKey(run.looseStart(), run.ID)
}

const (
	memberOpenAt = numberBytes
	memberIDAt   = numberBytes + 1 + numberBytes
)

// memberKey puts a tree's finished runs first, the oldest of them in front.
func memberKey(run *Summary) []byte {
	if !run.belowRoot {
		return nil
	}
	key := membersPrefix(run.tree, run.Open())
	return append(appendNumber(key, run.Order), run.ID...)
}

func membersPrefix(tree uint64, open bool) []byte {
	key := appendNumber(make([]byte, 0, 64), tree)
	if open {
		return append(key, 1)
	}
	return append(key, 0)
}

// reindex replaces a run's summary, and keeps the indexes and counts right. Either side may be nil.
func (w *Writer) reindex(before, after *Summary) {
	for i, index := range indexes {
		var from, to []byte
		if before != nil {
			from = index.key(before)
		}
		if after != nil {
			to = index.key(after)
		}
		w.move(w.index(i), from, to)
	}
	w.counts.change(before, after)
	w.noteUnsealed(before, after)
	moved := before == nil || after == nil || before.StartedAt != after.StartedAt
	if before != nil {
		w.addedRuns, w.addedBytes = w.addedRuns-1, w.addedBytes-int(before.Bytes)
		if moved {
			w.ok(w.runs.Delete(before.key()))
			w.ok(w.ids.Delete(before.ID))
		}
		if before.Open() && (after == nil || !after.Open()) {
			w.ok(w.open.Delete(before.ID))
		}
	}
	if after != nil {
		w.addedRuns, w.addedBytes = w.addedRuns+1, w.addedBytes+int(after.Bytes)
		w.putSummary(after, moved, moved || !before.Open())
	}
}

func (w *Writer) putSummary(run *Summary, moved, relist bool) {
	key := run.key()
	if moved {
		w.ok(w.ids.Put(run.ID, key[:numberBytes]))
	}
	if !run.Open() {
		w.value = run.appendTo(w.value[:0])
		w.ok(w.runs.Put(key, w.value))
		return
	}
	w.value = run.appendTo(append(w.value[:0], key[:numberBytes]...))
	w.ok(w.open.Put(run.ID, w.value))
	if relist {
		w.ok(w.runs.Put(key, nil))
	}
}

// move replaces a key that has no value. Either side may be nil.
func (w *Writer) move(bucket store.Bucket, from, to []byte) {
	if bytes.Equal(from, to) {
		return
	}
	if from != nil {
		w.ok(bucket.Delete(from))
	}
	if to != nil {
		w.ok(bucket.Put(to, nil))
	}
}
