package runlog

import (
	"bytes"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// The methods that choose a tree return nil if there is none, and also once the transaction has met
// damage in what they go by. The next transaction finds that mended.

// maxClassesInUse bounds the classes that each choice compares one by one.
const maxClassesInUse = 64

// OldestOfLargest returns the oldest tree of the class that is largest by a measure.
func (w *Writer) OldestOfLargest(by Measure) *Tree {
	return w.oldest(func() uint64 { return w.largest(by).oldestTree })
}

// oldest asks for the number of the first tree in some queue, or zero. An open tree that has been
// written since it was queued is moved back first.
func (w *Writer) oldest(first func() uint64) *Tree {
	for {
		tree := w.trusted(first())
		if tree == nil || tree.queuedAt == tree.Order {
			return tree
		}
		tree.queuedAt = tree.Order
		w.SaveTree(tree)
	}
}

// largest returns an empty class if the measure ranks none.
func (w *Writer) largest(by Measure) *class {
	f := &w.forest
	if len(f.inUse) > maxClassesInUse {
		w.saveClasses()
	}
	var largest *class
	for _, c := range f.inUse {
		if c.size(by) < 0 {
			continue
		}
		w.findOldest(c)
		if largest == nil || c.outranks(largest, by) {
			largest = c
		}
	}
	key := firstKey(f.ranks, []byte{byte(by)})
	if key != nil && (largest == nil || bytes.Compare(key, largest.rankKey(by)) < 0) {
		largest = w.class(classIn(key))
	}
	if largest == nil {
		return &class{}
	}
	return largest
}

func (c *class) outranks(other *class, by Measure) bool {
	size, otherSize := c.size(by), other.size(by)
	return size > otherSize || size == otherSize && c.oldestOrder < other.oldestOrder
}

func (w *Writer) trusted(number uint64) *Tree {
	if number == 0 {
		return nil
	}
	tree := w.tree(number)
	if w.forest.damaged {
		return nil
	}
	return tree
}

// First returns the tree written longest ago, of a kind that is not divided by workflow.
func (w *Writer) First(kind Kind) *Tree {
	return w.oldest(func() uint64 { return treeIn(firstKey(w.forest.queue, []byte{byte(kind)})) })
}

// Has reports whether there is a tree of this kind.
func (s *Snapshot) Has(kind Kind) bool {
	return firstKey(s.bucket(queueBucket), []byte{byte(kind)}) != nil
}

// Quietest returns the open tree with the earliest QuietFrom.
func (w *Writer) Quietest() *Tree { return w.trusted(treeIn(firstKey(w.forest.quiet, nil))) }

// Mending reports whether the transaction has met damage in the trees or classes, which it will mend.
func (w *Writer) Mending() bool { return w.forest.damaged }

// Listen moves Totals.Listened on.
func (w *Writer) Listen(ms int64) { w.forest.totals.Listened += ms }

// SetTreeCap changes Totals.TreeCap. It reads every tree.
func (w *Writer) SetTreeCap(treeCap int) {
	f := &w.forest
	changed := Totals{TreeCap: treeCap}
	c := f.trees.TolerantCursor()
	for key, value := c.First(); key != nil; key, value = c.Next() {
		tree := decodeTree(numberIn(key), value)
		if tree == nil {
			f.damaged = true
			break
		}
		more := changed.counted(tree.Runs) - f.totals.counted(tree.Runs)
		if more == 0 {
			continue
		}
		w.class(tree.filed.class).countedRuns += more
		if tree.Kind().isFinished() {
			f.totals.CountedRuns += more
		}
	}
	f.totals.TreeCap = treeCap
}

// History says how far back the finished trees reach whose root ran a workflow.
func (s *Snapshot) History(workflow []byte) wire.History {
	history := s.historyOf(hashOf(workflow))
	history.Workflow = strings.ToValidUTF8(string(workflow), "\uFFFD")
	return history
}

// maxHistoryName bounds a workflow's name in a list of histories.
const maxHistoryName = 200

// Histories returns the History of the workflows with the largest classes.
func Histories(tx *bolt.Tx) (histories []wire.History) {
	s := snapshotOf(tx)
	var workflows []uint64
	for key := range keysFrom(s.bucket(ranksBucket), []byte{byte(ByRuns)}) {
		id := classIn(key)
		workflow := numberIn(id[1:])
		if slices.Contains(workflows, workflow) {
			continue
		}
		workflows = append(workflows, workflow)
		history := s.historyOf(workflow)
		history.Workflow = strings.ToValidUTF8(wire.Clip(history.Workflow, maxHistoryName), "\uFFFD")
		histories = append(histories, history)
		if len(histories) == wire.MaxHistory {
			break
		}
	}
	return wire.MergeHistory(histories)
}

func (s *Snapshot) historyOf(workflow uint64) (history wire.History) {
	for kind, since := range map[Kind]*int64{KindDone: &history.DoneSince, KindNotDone: &history.OtherSince} {
		c, _ := readClass(s.bucket(classesBucket), newClassID(kind, workflow))
		oldest := s.readTree(c.oldestTree)
		if oldest == nil {
			continue
		}
		history.Runs, *since = history.Runs+c.runs, oldest.WrittenAt
		root := s.Run(oldest.root)
		if root == nil || root.Damaged {
			continue
		}
		history.Workflow = string(root.Workflow)
		if wire.IsUnixMillis(root.StartedAt) {
			*since = root.StartedAt
		}
	}
	return history
}
