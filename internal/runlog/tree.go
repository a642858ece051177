package runlog

import (
	"bytes"
	"hash/fnv"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A Tree is the runs that parentExecutionId has joined, which retention keeps or removes together.
// Trees only ever join: a run stays in its tree if it is rewritten with another parent, or if the run
// above it is removed. Each run's summary has the number of its tree, so a write costs the same
// however large or deep the tree is.
type Tree struct {
	// Runs includes OpenRuns.
	Runs, OpenRuns int
	Bytes          int64
	// Order and WrittenAt are those of the run that was written last.
	Order     uint64
	WrittenAt int64
	// HeardAt is Totals.Listened at that write, and AnnouncedAt the Writer's.
	HeardAt, AnnouncedAt int64
	// EndsAt is, on the clock of AnnouncedAt, the latest end of one of its closed runs, supposing that
	// the announcement which brought the close was that of the run's start.
	EndsAt int64

	// Retention sets these two. A write puts State back to Normal, and QuietFrom no later than HeardAt.
	State State
	// QuietFrom is the Listened at or after which an open tree's silence begins to count.
	QuietFrom int64

	number uint64
	// root is empty if that run has been removed or is damaged.
	root     []byte
	workflow uint64
	rootDone bool
	// finished counts the closed runs below the root.
	finished int
	// queuedAt is the Order under which the tree stands in its class. For an open tree that may be an
	// earlier one, which spares most writes the move.
	queuedAt uint64
	// filed is how the store has it. It is zero for a new tree.
	filed filing
}

// A State is what retention has found out about a tree.
type State uint8

// The states of a tree.
const (
	Normal State = iota
	// Stalled trees have open runs, but are treated as finished.
	Stalled
	// Held trees look finished, but more of them may wait in the stream.
	Held
	// Removing trees are partly removed. They stay so when they are written.
	Removing
)

func hashOf(workflow []byte) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write(workflow)
	return hash.Sum64()
}

// count adds a run to the tree's counts, or with a sign of -1 takes it out.
func (t *Tree) count(run *Summary, sign int) {
	t.countRun(run.Open(), run.belowRoot, sign)
	t.Bytes += int64(sign) * run.Bytes
	switch {
	case run.belowRoot:
	case sign > 0:
		t.root, t.workflow, t.rootDone = run.ID, hashOf(run.Workflow), string(run.Status) == wire.Done
	default:
		t.root = nil
	}
}

func (t *Tree) countRun(open, belowRoot bool, sign int) {
	t.Runs += sign
	if open {
		t.OpenRuns += sign
	} else if belowRoot {
		t.finished += sign
	}
}

func (t *Tree) appendTo(b []byte) []byte {
	bits := int64(t.State) << 1
	if t.rootDone {
		bits |= 1
	}
	for _, n := range [...]int64{
		bits, int64(t.Runs), int64(t.OpenRuns), int64(t.finished), t.Bytes, int64(t.Order), int64(t.Order - t.queuedAt),
		t.WrittenAt, t.HeardAt, t.QuietFrom, t.AnnouncedAt, max(0, t.EndsAt-t.AnnouncedAt),
	} {
		b = appendInt(b, n)
	}
	return append(appendNumber(b, t.workflow), t.root...)
}

// decodeTree returns nil for a value that is absent or damaged.
func decodeTree(number uint64, value []byte) *Tree {
	d := decoder{rest: value}
	bits := d.uint()
	t := &Tree{
		number: number, State: State(bits >> 1), rootDone: bits&1 != 0,
		Runs: d.int(), OpenRuns: d.int(), finished: d.int(), Bytes: d.int64(), Order: d.uint(),
	}
	t.queuedAt = t.Order - d.uint()
	t.WrittenAt, t.HeardAt, t.QuietFrom, t.AnnouncedAt = d.int64(), d.int64(), d.int64(), d.int64()
	t.EndsAt = t.AnnouncedAt + d.int64()
	if len(d.rest) < numberBytes {
		return nil
	}
	t.workflow, t.root = numberIn(d.rest), d.rest[numberBytes:]
	t.filed = t.filing()
	return t
}

// readTree returns nil for a tree that is absent or damaged.
func (s *Snapshot) readTree(number uint64) *Tree {
	value, _ := s.bucket(treesBucket).Lookup(store.Uint64Key(number))
	return decodeTree(number, value)
}

// tree reads a tree. In place of a damaged one it returns an empty one, and has all be worked out again.
func (w *Writer) tree(number uint64) *Tree {
	value, _ := get(w.forest.treesCursor, store.Uint64Key(number))
	if t := decodeTree(number, value); t != nil {
		return t
	}
	w.forest.damaged = true
	return &Tree{number: number}
}

// putInTree stores a summary that has just been written, and joins the run to its parent and children.
// readClose says that the write brought the run's own closed entry.
func (w *Writer) putInTree(before, run *Summary, readClose bool) {
	var tree *Tree
	if before != nil {
		tree = w.tree(run.tree)
		tree.count(before, -1)
	} else if parent := w.parentOf(run); parent != nil {
		tree, run.belowRoot = w.tree(parent.tree), true
	} else {
		tree = &Tree{number: w.next(w.forest.trees)}
	}
	run.tree = tree.number
	w.reindex(before, run)
	tree.count(run, 1)
	tree.Order, tree.WrittenAt, tree.HeardAt = run.Order, run.WrittenAt, w.forest.totals.Listened
	tree.AnnouncedAt = max(tree.AnnouncedAt, w.AnnouncedAt)
	if readClose {
		tree.EndsAt = max(tree.EndsAt, w.AnnouncedAt+run.duration())
	}
	tree.wake()
	w.SaveTree(tree)

	if before == nil {
		w.adoptChildren(run)
	} else if run.changesParent(before) {
		w.join(run, w.parentOf(run))
	}
}

// wake undoes what retention concluded from the tree's silence.
func (t *Tree) wake() {
	if t.State != Removing {
		t.State = Normal
	}
	if !t.filed.class.kind().isOpen() || t.QuietFrom > t.HeardAt {
		t.QuietFrom = t.HeardAt
	}
}

// duration is Forever for a closed run whose times do not tell.
func (r *Summary) duration() int64 {
	if !wire.IsUnixMillis(r.StartedAt) || !wire.IsUnixMillis(r.EndedAt) {
		return Forever
	}
	return r.EndedAt - r.StartedAt
}

func (w *Writer) parentOf(run *Summary) *Summary {
	if !run.hasParent() {
		return nil
	}
	parent := w.Run(run.Parent)
	if parent == nil || parent.Damaged {
		return nil
	}
	return parent
}

// adoptChildren joins the children that arrived before a new run.
func (w *Writer) adoptChildren(run *Summary) {
	type child struct{ id, key []byte }
	var children []child
	for c := range w.Children(run.ID) {
		if !c.Damaged {
			children = append(children, child{c.ID, appendNumber(membersPrefix(0, c.Open()), c.Order)})
		}
	}
	// In any other order, adding many keys to one place in bbolt takes quadratic time.
	slices.SortFunc(children, func(a, b child) int { return bytes.Compare(a.key, b.key) })
	for _, c := range children {
		// Each join may change the summaries of both.
		w.join(w.Run(c.id), w.Run(run.ID))
	}
}

// join makes one tree of those of a child and its parent, with the root of the parent's. The runs of
// the smaller one get the other's number, so no run is renumbered more than a few dozen times.
func (w *Writer) join(child, parent *Summary) {
	if child == nil || parent == nil || child.tree == parent.tree {
		return
	}
	lower, upper := w.tree(child.tree), w.tree(parent.tree)
	joined := *upper
	joined.filed = filing{}
	joined.Runs, joined.OpenRuns = upper.Runs+lower.Runs, upper.OpenRuns+lower.OpenRuns
	joined.finished, joined.Bytes = upper.finished+lower.finished, upper.Bytes+lower.Bytes
	joined.Order, joined.WrittenAt = max(upper.Order, lower.Order), max(upper.WrittenAt, lower.WrittenAt)
	joined.HeardAt, joined.AnnouncedAt = max(upper.HeardAt, lower.HeardAt), max(upper.AnnouncedAt, lower.AnnouncedAt)
	joined.EndsAt = max(upper.EndsAt, lower.EndsAt)
	if lower.Runs > upper.Runs {
		joined.number = lower.number
		w.renumber(upper, joined.number)
		w.moveRun(upper.root, joined.number, false)
	} else {
		w.renumber(lower, joined.number)
	}
	if formerRoot := w.moveRun(lower.root, joined.number, true); formerRoot != nil && !formerRoot.Open() {
		joined.finished++
	}
	w.dropTree(lower)
	w.dropTree(upper)
	joined.wake()
	w.SaveTree(&joined)
}

// renumber moves the runs below a tree's root to another tree.
func (w *Writer) renumber(tree *Tree, number uint64) {
	members := w.index(membersIndex)
	for _, key := range slices.Collect(keysFrom(members, store.Uint64Key(tree.number))) {
		if w.moveRun(key[memberIDAt:], number, true) == nil {
			w.move(members, key, numberedKey(number, key[numberBytes:]))
		}
	}
}

// moveRun returns the run, or nil if it is absent or damaged.
func (w *Writer) moveRun(id []byte, tree uint64, belowRoot bool) *Summary {
	before := w.Run(id)
	if before == nil || before.Damaged {
		return nil
	}
	run := *before
	run.tree, run.belowRoot = tree, belowRoot
	w.reindex(before, &run)
	return &run
}
