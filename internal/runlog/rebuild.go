package runlog

import (
	"maps"
	"slices"

	"github.com/rp-dag/rp-dag/internal/store"
)

// treesOfRuns works out from the sound summaries what the trees hold.
func (s *Snapshot) treesOfRuns() map[uint64]*Tree {
	trees := map[uint64]*Tree{}
	for run := range s.Runs() {
		if run.Damaged {
			continue
		}
		tree := trees[run.tree]
		if tree == nil {
			tree = &Tree{number: run.tree}
			trees[run.tree] = tree
		}
		tree.count(run, 1)
		if run.Order > tree.Order {
			tree.Order, tree.WrittenAt = run.Order, run.WrittenAt
		}
	}
	return trees
}

// rebuildForest replaces all that is kept for retention. It errs towards keeping runs: every silence
// starts to count anew, and every finished tree may have more waiting in the stream.
func (w *Writer) rebuildForest() {
	f := &w.forest
	for _, name := range treeBuckets {
		w.deletePrefix(w.bucket(name), nil)
	}
	w.deleteStrays(membersIndex)
	clear(f.inUse)
	f.totals = Totals{TreeCap: f.totals.TreeCap, Listened: f.totals.Listened}

	trees := w.treesOfRuns()
	var queue, quiet [][]byte
	for _, number := range slices.Sorted(maps.Keys(trees)) {
		t := trees[number]
		t.queuedAt, t.HeardAt, t.QuietFrom, t.EndsAt = t.Order, f.totals.Listened, f.totals.Listened, Forever
		filed := t.filing()
		queue, quiet = append(queue, filed.queueKey()), append(quiet, filed.quietKey())
		w.class(filed.class).count(filed, 1, &f.totals)
		w.ok(f.trees.Put(store.Uint64Key(number), t.appendTo(w.value[:0])))
		w.raiseSequence(f.trees, number)
	}
	w.putKeys(f.queue, queue)
	w.putKeys(f.quiet, quiet)
}

// deleteStrays deletes the keys of an index that follow from no sound summary.
func (w *Writer) deleteStrays(index int) {
	var strays [][]byte
	for key := range keysFrom(w.index(index), nil) {
		run := w.Run(indexes[index].id(key))
		if run == nil || run.Damaged || !slices.Equal(key, indexes[index].key(run)) {
			strays = append(strays, key)
		}
	}
	w.deleteAll(w.index(index), strays)
}

func (w *Writer) raiseSequence(bucket store.Bucket, to uint64) {
	if bucket.Sequence() < to {
		w.ok(bucket.SetSequence(to))
	}
}
