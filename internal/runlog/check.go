package runlog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A tally counts what the runs account for: rows by the name of their bucket, and the counters.
type tally map[string]int

// Check reads every entry, and compares the summaries, indexes, trees and counts with what it finds.
func Check(tx *bolt.Tx) error {
	s := snapshotOf(tx)
	found := tally{}
	for run := range s.Runs() {
		if run.Damaged {
			return fmt.Errorf("%s: its summary is damaged", runName(run.ID))
		}
		err := cmp.Or(s.checkIndexes(run, found), s.checkEntries(run, found), s.err)
		if err != nil {
			return fmt.Errorf("%s: %w", runName(run.ID), err)
		}
	}
	if s.err != nil {
		return s.err
	}
	for _, name := range []string{countRuns, countBytes, countLoose} {
		if counted := store.Counter(tx, name); counted != uint64(found[name]) {
			return fmt.Errorf("the counter %s says %d, but the runs have %d", name, counted, found[name])
		}
	}
	if err := cmp.Or(s.checkForest(found), s.checkCounts(found), s.checkSlabs(found), s.checkIndex(found)); err != nil {
		return err
	}
	uncounted := [][]byte{looseBucket, removedBucket, removedChildrenBucket, stateBucket, workflowCountsBucket, failureCountsBucket}
	uncounted = append(uncounted, removedCachedBucket, storedPacksBucket, erasedBucket, ErasuresBucket, FollowUpsBucket)
	for _, name := range buckets {
		if slices.ContainsFunc(uncounted, func(other []byte) bool { return bytes.Equal(name, other) }) {
			continue
		}
		if rows := s.bucket(name).Len(); rows != found[string(name)] {
			return fmt.Errorf("bucket %s has %d rows, but the runs account for %d", name, rows, found[string(name)])
		}
	}
	return nil
}

func runName(id []byte) string { return fmt.Sprintf("run %q", id) }

// partOfRun is worded as the store words the damaged rows that a repair leaves out, so that it is listed once.
func partOfRun(id []byte) string { return runName(id) + " (its damaged rows)" }

func entryName(seq int) string {
	if seq == wire.RunSeq {
		return "the own entry"
	}
	return fmt.Sprint("node ", seq)
}

// expect counts a row, and fails unless the bucket has it. A nil key is no row.
func (s *Snapshot) expect(found tally, bucket, key, value []byte) error {
	if key == nil {
		return nil
	}
	found[string(bucket)]++
	stored, _ := s.bucket(bucket).Lookup(key)
	if stored == nil || !bytes.Equal(stored, value) {
		return fmt.Errorf("the index %s does not list it rightly", bucket)
	}
	return nil
}

func (s *Snapshot) checkIndexes(run *Summary, found tally) error {
	found[string(runsBucket)]++
	if run.Open() {
		found[string(openBucket)]++
	}
	err := s.expect(found, idsBucket, run.ID, run.key()[:numberBytes])
	for _, index := range indexes {
		err = cmp.Or(err, s.expect(found, index.bucket, index.key(run), nil))
	}
	return err
}

func (s *Snapshot) checkEntries(run *Summary, found tally) error {
	recounted := *run
	recounted.clearCounts()
	recounted.HasEntry = false
	previous := Entry{Seq: NoSeq}
	for e := range s.Entries(run, wire.RunSeq, Any) {
		if !e.Intact() {
			return fmt.Errorf("%s is damaged", entryName(e.Seq))
		}
		v := Value{Key: wire.Key{Seq: e.Seq}, Raw: string(e.Bytes(0, e.Size))}
		if !v.inspect() || v.Flags != e.Flags&^refusalBits {
			return fmt.Errorf("%s is not what its index says", entryName(e.Seq))
		}
		if e.Seq <= previous.Seq || (e.block != nil) != (e.Seq < run.packedEnd) {
			return fmt.Errorf("%s is out of order", entryName(e.Seq))
		}
		if v.run != nil {
			recounted.Description = *v.run
		}
		recounted.count(e.cell, 1)
		switch {
		case e.block == nil:
			found[countLoose] += e.Size
		case e.block != previous.block:
			found[string(blocksBucket)]++
			if !bytes.Equal(e.block.key, newBlockKey(run.ordinal, piecesOf(e.block.cells))) {
				return fmt.Errorf("the block of %s is not what its key says", entryName(e.Seq))
			}
		}
		found[string(chunksBucket)] += e.chunkCount()
		previous = e
	}
	if !recounted.equal(run) {
		return fmt.Errorf("its summary disagrees with its %d nodes of %d bytes", recounted.Nodes, recounted.Bytes)
	}
	found[countRuns]++
	found[countBytes] += int(run.Bytes)
	return nil
}

// checkForest compares each tree with its runs, and the classes and totals with the trees.
func (s *Snapshot) checkForest(found tally) error {
	stored := s.Totals()
	totals := Totals{TreeCap: stored.TreeCap, Listened: stored.Listened}
	classes := map[classID]*class{}
	for number, want := range s.treesOfRuns() {
		tree := s.readTree(number)
		if tree == nil || !tree.holdsSameRuns(want) {
			return fmt.Errorf("%s: the record of its tree disagrees with the runs", runName(want.root))
		}
		found[string(treesBucket)]++
		filed := tree.filed
		err := cmp.Or(s.expect(found, queueBucket, filed.queueKey(), nil), s.expect(found, quietBucket, filed.quietKey(), nil))
		if err != nil {
			return fmt.Errorf("the tree of %s: %w", runName(tree.root), err)
		}
		c := classes[filed.class]
		if c == nil {
			c = &class{id: filed.class}
			classes[c.id] = c
		}
		c.count(filed, 1, &totals)
		if c.oldestOrder == 0 || filed.order < c.oldestOrder {
			c.oldestOrder, c.oldestTree = filed.order, number
		}
	}
	for _, c := range classes {
		err := s.expect(found, classesBucket, c.id[:], c.appendTo(nil))
		for by := range measures {
			err = cmp.Or(err, s.expect(found, ranksBucket, c.rankKey(by), nil))
		}
		if err != nil {
			return fmt.Errorf("a class of %d trees: %w", c.trees, err)
		}
	}
	if totals != stored {
		return errors.New("the totals for retention disagree with the trees")
	}
	return nil
}

// holdsSameRuns allows for a tree whose newest run, or whose root, has been removed.
func (t *Tree) holdsSameRuns(want *Tree) bool {
	sameRoot := bytes.Equal(t.root, want.root) && (len(t.root) == 0 || t.workflow == want.workflow && t.rootDone == want.rootDone)
	sameCounts := t.Runs == want.Runs && t.OpenRuns == want.OpenRuns && t.finished == want.finished
	return sameRoot && sameCounts && t.Bytes == want.Bytes && t.Order >= want.Order
}

// describeRow names the run that a row belongs to. It may read every summary.
func describeRow(tx *bolt.Tx, bucket, key []byte) string {
	s := snapshotOf(tx)
	switch string(bucket) {
	case string(idsBucket), string(openBucket):
		return runName(key)
	case string(runsBucket):
		return runName(key[numberBytes:])
	case string(blocksBucket), string(chunksBucket):
		for run := range s.Runs() {
			if run.ordinal == numberIn(key) {
				return runName(run.ID)
			}
		}
	case string(slabsBucket):
		return s.runsInSlab(numberIn(key))
	case string(segmentsBucket), string(segmentRunsBucket), string(postingsBucket), string(sealingBucket):
		return "the index of sealed runs"
	case string(looseBucket):
		return s.runsInLooseRecord(key)
	case string(workflowCountsBucket), string(failureCountsBucket):
		return "some counts of closed runs"
	}
	for _, index := range indexes {
		if bytes.Equal(bucket, index.bucket) {
			return runName(index.id(key))
		}
	}
	return ""
}

func (s *Snapshot) runsInLooseRecord(key []byte) string {
	var names []string
	for run := range s.OpenRuns() {
		isInRecord := func(c cell) bool {
			record, _ := s.looseCursor.Seek(store.Uint64Key(c.at + uint64(c.size)))
			return bytes.Equal(record, key)
		}
		if slices.ContainsFunc(s.looseCells(run), isInRecord) {
			names = append(names, runName(run.ID))
		}
	}
	return strings.Join(names, ", ")
}

func (s *Snapshot) runsInSlab(number uint64) string {
	inSlab := map[uint64]bool{}
	c := s.blocks.TolerantCursor()
	for key, value := c.First(); key != nil; key, value = c.Next() {
		if decodeBlockHead(value).ref.slab == number {
			inSlab[numberIn(key)] = true
		}
	}
	var names []string
	for run := range s.Runs() {
		if inSlab[run.ordinal] {
			names = append(names, runName(run.ID))
		}
	}
	return strings.Join(names, ", ")
}
