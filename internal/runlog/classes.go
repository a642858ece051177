package runlog

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/rp-dag/rp-dag/internal/store"
)

// These buckets let retention find its next tree in a few look-ups, however many trees and workflows
// there are. All of them follow from the summaries: see rebuildForest.
var (
	treesBucket   = []byte("trees")   // number → Tree
	queueBucket   = []byte("queue")   // class, order, tree
	quietBucket   = []byte("quiet")   // QuietFrom of an open tree, tree
	classesBucket = []byte("classes") // class → its sizes and oldest tree
	ranksBucket   = []byte("ranks")   // measure, the complement of a class's size, its oldest order, class
	stateBucket   = []byte("state")   // totalsKey → Totals

	treeBuckets = [][]byte{treesBucket, queueBucket, quietBucket, classesBucket, ranksBucket, stateBucket}
	totalsKey   = []byte("totals")
)

// A Kind is the first part of a tree's class. For the first three, the root's workflow is the second.
type Kind uint8

// The kinds of tree.
const (
	// KindDone and KindNotDone are finished or stalled.
	KindDone Kind = iota + 1
	KindNotDone
	// KindOpenParent is open, and has finished runs below its root. KindOpen is open and has none.
	KindOpenParent
	KindOpen
	// KindHeld and KindRemoving are the trees in those states.
	KindHeld
	KindRemoving
)

func (k Kind) isFinished() bool { return k == KindDone || k == KindNotDone }
func (k Kind) isOpen() bool     { return k == KindOpenParent || k == KindOpen }

// Kind says what kind of tree it is now.
func (t *Tree) Kind() Kind {
	open := t.OpenRuns > 0 && t.State != Stalled
	switch {
	case t.State == Removing:
		return KindRemoving
	case t.State == Held:
		return KindHeld
	case open && t.finished > 0:
		return KindOpenParent
	case open:
		return KindOpen
	case t.rootDone:
		return KindDone
	}
	return KindNotDone
}

// A classID is a Kind and the hash of a workflow's name.
type classID [1 + numberBytes]byte

func newClassID(kind Kind, workflow uint64) (id classID) {
	id[0] = byte(kind)
	if kind <= KindOpenParent {
		appendNumber(id[:1], workflow)
	}
	return id
}

func (id classID) kind() Kind { return Kind(id[0]) }

// A filing is a tree as its class and the indexes know it.
type filing struct {
	class         classID
	number, order uint64
	quietFrom     int64
	runs          int
	bytes         int64
}

func (t *Tree) filing() filing {
	return filing{newClassID(t.Kind(), t.workflow), t.number, t.queuedAt, t.QuietFrom, t.Runs, t.Bytes}
}

func (f filing) exists() bool { return f.class.kind() != 0 }

func (f filing) queueKey() []byte {
	if !f.exists() {
		return nil
	}
	return appendNumber(appendNumber(append(make([]byte, 0, 32), f.class[:]...), f.order), f.number)
}

func (f filing) quietKey() []byte {
	if !f.class.kind().isOpen() {
		return nil
	}
	return appendNumber(store.Uint64Key(uint64(f.quietFrom)), f.number)
}

// treeIn finds the number in a key of queueBucket or quietBucket. It is zero for no key.
func treeIn(key []byte) uint64 {
	if key == nil {
		return 0
	}
	return numberIn(key[len(key)-numberBytes:])
}

// A Measure is a way to compare classes. Of equal ones, that with the oldest tree comes first.
type Measure uint8

// The measures, and the classes that each ranks.
const (
	ByRuns               Measure = iota // the finished ones
	ByAge                               // the same, which it takes for equal
	ByBytes                             // the finished ones and those of KindOpenParent
	ByBytesOfOpenParents                // only the latter
	measures
)

// A class is the trees that have the same classID.
type class struct {
	id    classID
	trees int
	// countedRuns is runs, less what each tree has over Totals.TreeCap.
	runs, countedRuns int
	bytes             int64
	// oldestOrder and oldestTree are those of its first key in queueBucket. The order is zero while
	// that has to be looked up again.
	oldestOrder, oldestTree uint64
}

// size is negative if the measure does not rank the class.
func (c *class) size(by Measure) int64 {
	kind := c.id.kind()
	switch {
	case c.trees <= 0:
	case by == ByBytes && kind.isFinished(), (by == ByBytes || by == ByBytesOfOpenParents) && kind == KindOpenParent:
		return c.bytes
	case by == ByRuns && kind.isFinished():
		return int64(c.countedRuns)
	case by == ByAge && kind.isFinished():
		return 0
	}
	return -1
}

func (c *class) rankKey(by Measure) []byte {
	size := c.size(by)
	if size < 0 {
		return nil
	}
	key := appendNumber(append(make([]byte, 0, 32), byte(by)), ^uint64(size))
	return append(appendNumber(key, c.oldestOrder), c.id[:]...)
}

func classIn(rankKey []byte) classID { return classID(rankKey[1+2*numberBytes:]) }

func (c *class) appendTo(b []byte) []byte {
	b = appendInt(appendInt(appendInt(appendInt(b, c.trees), c.runs), c.countedRuns), c.bytes)
	return appendInt(appendInt(b, c.oldestOrder), c.oldestTree)
}

// readClass returns an empty class for one that is absent, and reports whether it is sound.
func readClass(classes store.Bucket, id classID) (*class, bool) {
	value, err := classes.Lookup(id[:])
	if value == nil {
		return &class{id: id}, err == nil
	}
	d := decoder{rest: value}
	c := &class{id, d.int(), d.int(), d.int(), d.int64(), d.uint(), d.uint()}
	return c, d.err == nil
}

// count adds a tree to its class and the totals, or with a sign of -1 takes it out.
func (c *class) count(f filing, sign int, totals *Totals) {
	counted := sign * totals.counted(f.runs)
	c.trees, c.runs, c.countedRuns = c.trees+sign, c.runs+sign*f.runs, c.countedRuns+counted
	size := int64(sign) * f.bytes
	c.bytes += size
	kind := c.id.kind()
	if kind.isFinished() {
		totals.CountedRuns += counted
	}
	if kind == KindOpen || kind == KindHeld {
		totals.UnfinishedBytes += size
	}
	if kind != KindRemoving {
		totals.Bytes += size
	}
}

// Totals are what retention compares with its limits, and its clock.
type Totals struct {
	// CountedRuns are those of the finished and stalled trees, at most TreeCap of each. Zero is no cap.
	CountedRuns, TreeCap int
	// Bytes are those of all trees that are not being removed. UnfinishedBytes is the part of them in
	// KindOpen and KindHeld.
	Bytes, UnfinishedBytes int64
	// Listened is a clock, in milliseconds, that runs only while entries can arrive.
	Listened int64
}

func (t *Totals) counted(runs int) int { return min(runs, cmp.Or(t.TreeCap, math.MaxInt)) }

func (t *Totals) appendTo(b []byte) []byte {
	b = appendInt(appendInt(b, t.CountedRuns), t.TreeCap)
	return appendInt(appendInt(appendInt(b, t.Bytes), t.UnfinishedBytes), t.Listened)
}

func (s *Snapshot) readTotals() (totals Totals, sound bool) {
	value, err := s.bucket(stateBucket).Lookup(totalsKey)
	if value == nil {
		return Totals{}, err == nil
	}
	d := decoder{rest: value}
	return Totals{d.int(), d.int(), d.int64(), d.int64(), d.int64()}, d.err == nil
}

// Totals returns the totals, which are zero if they are damaged.
func (s *Snapshot) Totals() Totals {
	totals, _ := s.readTotals()
	return totals
}

// Totals returns the totals as they are after the transaction's changes so far.
func (w *Writer) Totals() Totals { return w.forest.totals }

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
