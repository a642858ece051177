package runlog

import (
	"bytes"
	"math"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// erasedBucket has the runs whose entries are not to be stored. Its sequence is SweepsWanted.
var erasedBucket = []byte("erased") // id → until when, in Unix milliseconds

// A WholeTree is what erasing one run takes.
type WholeTree struct {
	// Runs are stored, and the first is the root if that is.
	Runs []*Summary
	// Absent are ids that belong to the tree but are not stored: they have been removed, or are yet to come.
	Absent []string
}

// WholeTrees returns the trees of these runs, each run once. Beyond the runs that parentExecutionId joins, a
// tree has those that its nodes name as their children, unless they name another parent.
func (s *Snapshot) WholeTrees(ids []string) (trees []WholeTree) {
	walk := treeWalk{Snapshot: s, seen: map[string]bool{}, seenTrees: map[uint64]bool{}}
	for _, id := range ids {
		if !walk.seen[id] {
			trees = append(trees, walk.from(id))
		}
	}
	return trees
}

type treeWalk struct {
	*Snapshot
	seen      map[string]bool
	seenTrees map[uint64]bool
	queue     []string
}

func (t *treeWalk) from(id string) (tree WholeTree) {
	t.reach(id, t.Run([]byte(id)))
	for ; len(t.queue) > 0; t.queue = t.queue[1:] {
		id := t.queue[0]
		for child := range t.Children([]byte(id)) {
			t.reach(string(child.ID), child)
		}
		run := t.Run([]byte(id))
		if run == nil {
			tree.Absent = append(tree.Absent, id)
			continue
		}
		tree.Runs = append(tree.Runs, run)
		if run.Links == 0 {
			continue
		}
		for e := range t.Entries(run, 0, Link) {
			if e.Damaged() {
				continue
			}
			childID := childNamedIn(e.storedAbridged().Object)
			if child := t.Run([]byte(childID)); childID != "" && mayBeChildOf(child, run.ID) {
				t.reach(childID, child)
			}
		}
	}
	return tree
}

// reach queues a run, which is nil if it is not stored, and all that are joined to it.
func (t *treeWalk) reach(id string, run *Summary) {
	ids := []string{id}
	if run != nil && !run.Damaged && !t.seenTrees[run.tree] {
		t.seenTrees[run.tree], ids = true, t.RunsOfTree(run)
	}
	for _, id := range ids {
		if !t.seen[id] {
			t.seen[id], t.queue = true, append(t.queue, id)
		}
	}
}

// childNamedIn returns a node's childExecutionId, or "" if no run can have it.
func childNamedIn(node []byte) string {
	fields := wire.ReadKnownFields(wire.Key{}, node)
	if id := fields.Text("childExecutionId"); len(id) <= wire.MaxIDBytes {
		return string(id)
	}
	return ""
}

func mayBeChildOf(child *Summary, parentID []byte) bool {
	return child == nil || !child.hasParent() || bytes.Equal(child.Parent, parentID)
}

// Erase removes trees that WholeTrees has just returned, and has Put pass over their runs until a time. It returns
// how many runs it has removed. One whose summary is damaged stays until a repair.
func (w *Writer) Erase(trees []WholeTree, until time.Time) (removed int) {
	var ids []string
	for _, tree := range trees {
		ids = append(ids, tree.Absent...)
		for _, run := range tree.Runs {
			ids = append(ids, string(run.ID))
			if !run.Damaged && w.Run(run.ID) != nil {
				w.scrub()
				removed += w.removeWholeTree(w.TreeOf(run))
			}
		}
	}
	// In any other order, adding many keys to one place in bbolt takes quadratic time.
	slices.Sort(ids)
	erased := w.bucket(erasedBucket)
	for _, id := range ids {
		if w.erasedUntil(id).Before(until) {
			w.ok(erased.Put([]byte(id), store.Uint64Key(uint64(until.UnixMilli()))))
		}
	}
	return removed
}

// removeWholeTree lists the members first. Seeking the next one each time would step over every page that the
// transaction has emptied so far.
func (w *Writer) removeWholeTree(tree *Tree) (removed int) {
	for _, key := range slices.Collect(keysFrom(w.index(membersIndex), store.Uint64Key(tree.number))) {
		removed += w.removeMember(tree, key, false).Runs
	}
	return removed + w.RemoveTree(tree, math.MaxInt).Runs
}

// erasedUntil is zero for a run that was never erased. Damage does not let a run back in.
func (s *Snapshot) erasedUntil(id string) time.Time {
	if s.erasedCursor == nil {
		s.erasedCursor = s.bucket(erasedBucket).TolerantCursor()
	}
	value, found := get(s.erasedCursor, []byte(id))
	switch {
	case !found:
		return time.Time{}
	case len(value) != numberBytes:
		return s.Now.Add(time.Minute)
	}
	return time.UnixMilli(int64(numberIn(value)))
}

// IsErased reports whether the entries of a run are not to be stored.
func (s *Snapshot) IsErased(id string) bool { return s.erasedUntil(id).After(s.Now) }

// withoutErased marks the values of erased runs, and returns the others. A child that arrives after its parent
// was erased is erased too, for as long as that is, with whatever of its tree came before it.
func (w *Writer) withoutErased(runs []runValues) []runValues {
	if firstKey(w.bucket(erasedBucket), nil) == nil {
		return runs
	}
	for spread := true; spread; {
		spread = false
		runs = slices.DeleteFunc(runs, func(run runValues) bool {
			erased, reachedOthers := w.passOverIfErased(run.values)
			spread = spread || reachedOthers
			return erased
		})
	}
	return runs
}

// passOverIfErased takes the values of one run, sorted by seq. spread says that it has erased a further run.
func (w *Writer) passOverIfErased(values []*Value) (erased, spread bool) {
	id := values[0].Key.ExecutionID
	until := w.erasedUntil(id)
	for _, v := range values {
		if v.Key.Seq != wire.RunSeq || until.After(w.Now) {
			break
		}
		if v.Raw != "" && len(v.run.Parent) > 0 {
			until = w.erasedUntil(string(v.run.Parent))
			spread = until.After(w.Now)
		}
	}
	if !until.After(w.Now) {
		return false, false
	}
	var late []string
	if spread {
		late = append(late, id)
	}
	for _, v := range values {
		v.Erased, w.passedOver = true, w.passedOver+1
		if v.Flags&Link == 0 {
			continue
		}
		childID := childNamedIn(entryObject([]byte(v.Raw)))
		if childID != "" && !w.IsErased(childID) && mayBeChildOf(w.Run([]byte(childID)), []byte(id)) {
			late = append(late, childID)
		}
	}
	if len(late) > 0 && w.Erase(w.WholeTrees(late), until) > 0 {
		w.WantSweep()
	}
	return true, len(late) > 0
}

// WantSweep notes that Valkey may hold entries of erased runs which no announcement will clear.
func (w *Writer) WantSweep() { w.next(w.bucket(erasedBucket)) }

// SweepsWanted rises with each WantSweep.
func (s *Snapshot) SweepsWanted() uint64 { return s.bucket(erasedBucket).Sequence() }

// ErasedNoLonger returns up to n ids whose time of being refused is over.
func (s *Snapshot) ErasedNoLonger(n int) (ids []string) {
	c := s.bucket(erasedBucket).TolerantCursor()
	for id, until := c.First(); id != nil && len(ids) < n; id, until = c.Next() {
		if len(until) == numberBytes && int64(numberIn(until)) <= s.Now.UnixMilli() {
			ids = append(ids, string(id))
		}
	}
	return ids
}

// ForgetErased forgets those of the ids that are no longer refused.
func (w *Writer) ForgetErased(ids []string) {
	for _, id := range ids {
		if !w.IsErased(id) {
			w.ok(w.bucket(erasedBucket).Delete([]byte(id)))
		}
	}
}

// The records of package erasure lie in the log's file, so that they change in the same transaction as the runs.
var (
	// ErasuresBucket is the audit record.
	ErasuresBucket = []byte("erasures")
	// FollowUpsBucket has the commands that erasures have yet to publish.
	FollowUpsBucket = []byte("erasure-follow-ups")
)
