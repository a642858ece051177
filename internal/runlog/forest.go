package runlog

import (
	"bytes"
	"maps"
	"slices"

	"github.com/rp-dag/rp-dag/internal/store"
)

// A forest is a Writer's access to the trees and classes.
type forest struct {
	trees, queue, quiet, classes, ranks store.Bucket
	treesCursor                         *store.Cursor
	totals, storedTotals                Totals
	// inUse has the classes that the transaction has touched. They are out of ranksBucket meanwhile.
	inUse map[classID]*class
	// damaged says that the figures cannot be trusted until the end of the transaction rebuilds them.
	damaged bool
}

func (w *Writer) openForest() {
	totals, sound := w.readTotals()
	w.forest = forest{
		trees: w.bucket(treesBucket), queue: w.bucket(queueBucket), quiet: w.bucket(quietBucket),
		classes: w.bucket(classesBucket), ranks: w.bucket(ranksBucket),
		totals: totals, storedTotals: totals, inUse: map[classID]*class{}, damaged: !sound,
	}
	w.forest.treesCursor = w.forest.trees.TolerantCursor()
}

func (w *Writer) closeForest() {
	f := &w.forest
	if f.damaged {
		w.rebuildForest()
	}
	w.saveClasses()
	if f.damaged || f.totals != f.storedTotals {
		w.ok(w.bucket(stateBucket).Put(totalsKey, f.totals.appendTo(nil)))
	}
}

func (w *Writer) class(id classID) *class {
	f := &w.forest
	if c := f.inUse[id]; c != nil {
		return c
	}
	c, sound := readClass(f.classes, id)
	f.inUse[id], f.damaged = c, f.damaged || !sound
	for by := range measures {
		w.move(f.ranks, c.rankKey(by), nil)
	}
	return c
}

func (w *Writer) findOldest(c *class) {
	if c.oldestOrder != 0 || c.trees <= 0 {
		return
	}
	key := firstKey(w.forest.queue, c.id[:])
	if key == nil {
		w.forest.damaged = true
		return
	}
	c.oldestOrder, c.oldestTree = numberIn(key[len(c.id):]), treeIn(key)
}

// saveClasses adds its keys in order, which bbolt needs if they are many.
func (w *Writer) saveClasses() {
	f := &w.forest
	var ranks [][]byte
	for _, id := range slices.SortedFunc(maps.Keys(f.inUse), func(a, b classID) int { return bytes.Compare(a[:], b[:]) }) {
		c := f.inUse[id]
		if c.trees <= 0 {
			w.ok(f.classes.Delete(id[:]))
			continue
		}
		w.findOldest(c)
		w.value = c.appendTo(w.value[:0])
		w.ok(f.classes.Put(id[:], w.value))
		for by := range measures {
			ranks = append(ranks, c.rankKey(by))
		}
	}
	w.putKeys(f.ranks, ranks)
	clear(f.inUse)
}

// putKeys adds keys without values, in order, and passes over those that are nil.
func (w *Writer) putKeys(bucket store.Bucket, keys [][]byte) {
	slices.SortFunc(keys, bytes.Compare)
	for _, key := range keys {
		w.move(bucket, nil, key)
	}
}

// SaveTree stores a tree that has changed, or deletes one that has no runs left.
func (w *Writer) SaveTree(t *Tree) {
	if t.Runs <= 0 {
		w.dropTree(t)
		return
	}
	if !t.Kind().isOpen() || t.filing().class != t.filed.class {
		t.queuedAt = t.Order
	}
	w.refile(t, t.filing())
	w.value = t.appendTo(w.value[:0])
	w.ok(w.forest.trees.Put(store.Uint64Key(t.number), w.value))
}

func (w *Writer) dropTree(t *Tree) {
	w.refile(t, filing{})
	w.ok(w.forest.trees.Delete(store.Uint64Key(t.number)))
}

func (w *Writer) refile(t *Tree, now filing) {
	f, old := &w.forest, t.filed
	moved := old.class != now.class || old.order != now.order
	if moved {
		w.move(f.queue, old.queueKey(), now.queueKey())
	}
	if old.class != now.class || old.quietFrom != now.quietFrom {
		w.move(f.quiet, old.quietKey(), now.quietKey())
	}
	if old.exists() {
		c := w.class(old.class)
		c.count(old, -1, &f.totals)
		if moved && c.oldestTree == old.number {
			c.oldestOrder = 0
		}
	}
	if now.exists() {
		c := w.class(now.class)
		c.count(now, 1, &f.totals)
		if now.order < c.oldestOrder {
			c.oldestOrder = 0
		}
	}
	t.filed = now
}
