package runlog

import (
	"cmp"
	"math"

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
