package runlog

import (
	"github.com/rp-dag/rp-dag/internal/store"
)

// A Removal counts what was removed: runs, and rows of the store as a measure of the work.
type Removal struct{ Runs, Rows int }

// Delete removes one run and its entries. The rest of its tree stays.
func (w *Writer) Delete(run *Summary) {
	tree := w.tree(run.tree)
	w.removeRun(tree, run, true)
	w.saveTrimmed(tree)
}

// TreeOf returns the tree of a run that is not Damaged.
func (w *Writer) TreeOf(run *Summary) *Tree { return w.tree(run.tree) }

// RunsOfTree returns the ids of all runs in the same tree as this one, its own included.
func (s *Snapshot) RunsOfTree(run *Summary) (ids []string) {
	if run.Damaged {
		return []string{string(run.ID)}
	}
	tree := s.readTree(run.tree)
	if tree == nil {
		tree = s.treesOfRuns()[run.tree]
	}
	if len(tree.root) > 0 {
		ids = append(ids, string(tree.root))
	}
	for key := range keysFrom(s.index(membersIndex), store.Uint64Key(run.tree)) {
		ids = append(ids, string(key[memberIDAt:]))
	}
	return ids
}

// RemoveTree removes a tree, its root last. If that takes more than about so many rows, it leaves the
// rest in the state Removing.
func (w *Writer) RemoveTree(tree *Tree, rows int) (removed Removal) {
	for tree.Runs > 0 && (removed.Rows == 0 || removed.Rows < rows) {
		one := w.removeMember(tree, w.firstMember(tree), false)
		removed = Removal{removed.Runs + one.Runs, removed.Rows + one.Rows}
	}
	if tree.Runs <= 0 {
		w.dropTree(tree)
		return removed
	}
	tree.State = Removing
	w.saveTrimmed(tree)
	return removed
}

// RemoveOne removes one run of a tree: the oldest finished one below the root, else the open one that
// has been silent longest, else the root.
func (w *Writer) RemoveOne(tree *Tree) Removal {
	key := w.finishedMember(tree)
	if key == nil {
		key = w.firstMember(tree)
	}
	removed := w.removeMember(tree, key, true)
	w.saveTrimmed(tree)
	return removed
}

func (w *Writer) saveTrimmed(tree *Tree) {
	// The run that the tree was waiting for may be gone.
	tree.QuietFrom = min(tree.QuietFrom, tree.HeardAt)
	w.SaveTree(tree)
	w.next(w.bucket(removedChildrenBucket))
}

// Trimmed rises whenever a run is removed without the rest of its tree.
func (s *Snapshot) Trimmed() uint64 { return s.bucket(removedChildrenBucket).Sequence() }

// firstMember returns the tree's first key in membersBucket, or nil.
func (w *Writer) firstMember(tree *Tree) []byte {
	if tree.Runs == 1 && len(tree.root) > 0 {
		return nil
	}
	return firstKey(w.index(membersIndex), store.Uint64Key(tree.number))
}

// lookAhead bounds the search for a finished run that has no open child.
const lookAhead = 16

// finishedMember prefers a finished run that is not the way to an open one. It may return nil.
func (w *Writer) finishedMember(tree *Tree) []byte {
	looked := 0
	for key := range keysFrom(w.index(membersIndex), membersPrefix(tree.number, false)) {
		if !w.hasOpenChild(key[memberIDAt:]) {
			return key
		}
		looked++
		if looked == lookAhead {
			break
		}
	}
	return nil
}

func (w *Writer) hasOpenChild(id []byte) bool {
	for child := range w.Children(id) {
		if child.Open() {
			return true
		}
	}
	return false
}

// removeMember removes the run with this key in membersBucket, or for nil the root. A run whose summary
// is damaged only leaves the tree: where its entries lie is not known, so it stays until a repair.
func (w *Writer) removeMember(tree *Tree, key []byte, treeStays bool) Removal {
	id := tree.root
	if key != nil {
		id = key[memberIDAt:]
	}
	var removed Removal
	if run := w.Run(id); run != nil && !run.Damaged {
		removed = Removal{1, w.removeRun(tree, run, treeStays)}
	} else if key != nil {
		w.ok(w.index(membersIndex).Delete(key))
		tree.countRun(key[memberOpenAt] == 1, true, -1)
	}
	if key == nil {
		tree.Runs = 0
	}
	removed.Rows++
	return removed
}

// removeRun returns how many rows of entries it has deleted.
func (w *Writer) removeRun(tree *Tree, run *Summary, treeStays bool) (rows int) {
	end := run.packedEnd
	for _, c := range w.looseCells(run) {
		w.dropLoose(c)
		end = c.seq + 1
	}
	if run.ordinal != 0 {
		prefix := store.Uint64Key(run.ordinal)
		// A run that has been written since it was sealed may still have blocks in slabs.
		if w.bucket(slabsBucket).Sequence() > 0 {
			w.spansOfBlocks(prefix, w.newHoles)
		}
		rows += w.deletePrefix(w.blocks, prefix)
		if run.Bytes > largeEntry {
			rows += w.deletePrefix(w.chunks, prefix)
		}
	}
	if run.RemovedChildren > 0 {
		rows += w.deletePrefix(w.bucket(removedChildrenBucket), childKey(run.ID, nil))
	}
	w.reindex(run, nil)
	tree.count(run, -1)
	w.rememberRemoved(run, max(end, run.RemovedBelow, 1))
	if treeStays {
		w.rememberRemovedChild(run)
	}
	return rows
}
