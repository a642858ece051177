package runlog

import (
	"bytes"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// mend makes a whole log of a copy from which any rows may be missing. A run without its summary is
// lost. Any other keeps all the entries that can still be read.
func mend(db *store.DB, lost func(what string)) error {
	log := &Log{DB: db, Now: time.Now}
	err := log.Update(func(w *Writer) {
		w.dropIndex()
		w.mendRunRows(lost)
		w.mendIndexes()
		w.mendEntries(lost)
		w.findHolesAnew()
		w.countAnew()
		// These packs may hold entries that are lost here.
		w.deletePrefix(w.bucket(storedPacksBucket), keptPacksPrefix)
		w.forest.damaged = true
	})
	if err != nil {
		return err
	}
	return db.Update(recount)
}

// mendRunRows makes runsBucket, openBucket and idsBucket agree.
func (w *Writer) mendRunRows(lost func(what string)) {
	var unlisted, withoutSummary [][]byte
	for run := range w.OpenRuns() {
		if _, listed := get(w.runsCursor, run.key()); !listed {
			unlisted = append(unlisted, run.key())
		}
	}
	w.putKeys(w.runs, unlisted)

	var withoutID [][]byte
	for run := range w.Runs() {
		if _, found := get(w.idsCursor, run.ID); !found {
			withoutID = append(withoutID, run.key())
		}
	}
	slices.SortFunc(withoutID, func(a, b []byte) int { return bytes.Compare(a[numberBytes:], b[numberBytes:]) })
	for _, key := range withoutID {
		w.ok(w.ids.Put(key[numberBytes:], key[:numberBytes]))
	}

	for id := range keysFrom(w.ids, nil) {
		if run := w.Run(id); run != nil && run.Damaged {
			withoutSummary = append(withoutSummary, run.key())
		}
	}
	for _, key := range withoutSummary {
		lost(runName(key[numberBytes:]))
		w.ok(w.runs.Delete(key))
		w.ok(w.ids.Delete(key[numberBytes:]))
	}
	// This may be the last trace of a run. The store lists a name once, however often it is told.
	for key := range keysFrom(w.index(writtenIndex), nil) {
		if w.Run(key[numberBytes:]) == nil {
			lost(runName(key[numberBytes:]))
		}
	}
}

// mendIndexes also raises the sequences above all that they have handed out.
func (w *Writer) mendIndexes() {
	var missing [len(indexes)][][]byte
	for run := range w.Runs() {
		for i, index := range indexes {
			key := index.key(run)
			if key != nil && !bytes.Equal(firstKey(w.index(i), key), key) {
				missing[i] = append(missing[i], key)
			}
		}
		w.raiseSequence(w.index(writtenIndex), run.Order)
		w.raiseSequence(w.blocks, run.ordinal)
		for _, c := range w.looseCells(run) {
			w.raiseSequence(w.loose, c.at+uint64(c.size))
		}
	}
	for i := range indexes {
		w.deleteStrays(i)
		w.putKeys(w.index(i), missing[i])
	}
	for key := range keysFrom(w.loose, nil) {
		w.raiseSequence(w.loose, numberIn(key))
	}
}

func (w *Writer) mendEntries(lost func(what string)) {
	var incomplete []Summary
	ordinals := map[uint64]bool{}
	for run := range w.Runs() {
		ordinals[run.ordinal] = true
		if w.checkEntries(run, tally{}) != nil {
			incomplete = append(incomplete, *run)
		}
	}
	for _, bucket := range []store.Bucket{w.blocks, w.chunks} {
		var strays [][]byte
		for key := range keysFrom(bucket, nil) {
			if !ordinals[numberIn(key)] {
				strays = append(strays, key)
			}
		}
		w.deleteAll(bucket, strays)
	}
	for i := range incomplete {
		if w.keepIntactEntries(&incomplete[i]) {
			lost(partOfRun(incomplete[i].ID))
		}
	}
}

// keepIntactEntries rewrites a run with the entries that can be read, and reports whether any could not.
func (w *Writer) keepIntactEntries(before *Summary) (lostAny bool) {
	run := *before
	run.clearCounts()
	run.packedEnd, run.loose = wire.RunSeq, nil
	hasEntry, isLarge := false, map[int]bool{}
	intact := func(b *block, cells []cell) (pieces []piece) {
		for _, c := range cells {
			if w.entry(before, b, c).Intact() {
				pieces = append(pieces, piece{cell: c})
				run.count(c, 1)
				hasEntry, isLarge[c.seq] = hasEntry || c.seq == wire.RunSeq, c.flags&large != 0
			}
		}
		return pieces
	}
	for _, key := range slices.Collect(w.blockKeys(before, wire.RunSeq, (*store.Cursor).Next)) {
		b := w.block(key)
		pieces := intact(b, b.cells)
		if len(pieces) == len(b.cells) {
			run.packedEnd = seqIn(key) + 1
			continue
		}
		w.unpack(b, pieces)
		if len(pieces) > 0 {
			w.putBlocks(&run, pieces)
		}
	}
	if tail := intact(nil, w.looseCells(before)); len(tail) > 0 {
		w.packTail(&run, tail)
	}
	chunks := slices.Collect(keysFrom(w.chunks, store.Uint64Key(run.ordinal)))
	w.deleteAll(w.chunks, slices.DeleteFunc(chunks, func(key []byte) bool { return isLarge[seqIn(key)] }))
	if !hasEntry {
		run.Description = withoutEntry(run.StartedAt)
	}
	w.reindex(before, &run)
	return run.Nodes != before.Nodes || run.HasEntry != before.HasEntry
}

func recount(tx *bolt.Tx) error {
	s := snapshotOf(tx)
	counts := map[string]uint64{countRuns: 0, countBytes: 0, countLoose: 0}
	for run := range s.Runs() {
		counts[countRuns]++
		counts[countBytes] += uint64(run.Bytes)
		for _, c := range s.looseCells(run) {
			counts[countLoose] += uint64(c.size)
		}
	}
	for name, n := range counts {
		s.ok(store.SetCounter(tx, name, n))
	}
	return s.err
}
