package runlog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Version 1 had no checksums and no trees. Its summaries, blocks, chunks and loose entries decode as
// those of version 2 do, but the key of a block ended after the slot, and `written` led from an order
// to a key of `runs`. The migration reads each entry and stores it again as intake does, in the order
// of the runs' last writes. So whatever intake derives from entries, a migrated log has too.

// migrateBytes and migrateEntries bound one transaction of the migration.
const (
	migrateBytes   = 16 << 20
	migrateEntries = 20_000
)

// A migration gathers what it has read until that is worth a transaction.
type migration struct {
	*store.Migrator
	log            *Log
	pending        []oldEntries
	bytes, entries int
}

// oldEntries are some entries of one run, by seq.
type oldEntries struct {
	values    []*Value
	writtenAt int64
}

func migrateVersion1(migrator *store.Migrator) error {
	m := &migration{Migrator: migrator, log: &Log{DB: migrator.New, Now: time.Now}}
	old := snapshotOf(m.Old)
	total, done := old.RunCount(), 0
	err := m.New.Update(func(tx *bolt.Tx) error {
		return errors.Join(
			store.SetCounter(tx, countRuns, 0), store.SetCounter(tx, countBytes, 0), store.SetCounter(tx, countLoose, 0))
	})
	if err != nil {
		return err
	}
	c := old.index(writtenIndex).Cursor()
	for order, key := c.First(); order != nil; order, key = c.Next() {
		if err := m.copyRun(old, key); err != nil {
			return err
		}
		done++
		if err := m.Progress(done, total); err != nil {
			return err
		}
	}
	if listed := old.runs.Len(); listed > done {
		if err := m.Skip(fmt.Sprint(listed-done, " runs"), errUndecodable); err != nil {
			return err
		}
	}
	if err := m.flush(); err != nil {
		return err
	}
	return m.log.Update(func(w *Writer) {
		// Retention was midway through this tree.
		if root := w.Run(old.bucket(stateBucket).Get([]byte("doomed"))); root != nil {
			tree := w.tree(root.tree)
			tree.State = Removing
			w.SaveTree(tree)
		}
	})
}

func (m *migration) copyRun(old *Snapshot, key []byte) error {
	old.err = nil
	if len(key) <= numberBytes {
		return m.Skip("a run", errUndecodable)
	}
	var run Summary
	value, _ := get(old.runsCursor, key)
	if !old.listed(&run, key, value) || run.Damaged {
		return m.Skip(runName(key[numberBytes:]), errUndecodable)
	}
	id, size := string(run.ID), int64(0)
	part := oldEntries{writtenAt: run.WrittenAt}
	for e := range old.version1Entries(&run) {
		v := &Value{Key: wire.Key{ExecutionID: id, Seq: e.Seq}, Raw: string(e.Bytes(0, e.Size))}
		if !v.Parse() {
			continue
		}
		// A run without its own entry keeps the start of the node that happened to come first.
		v.startedAt = run.StartedAt
		part.values = append(part.values, v)
		size, m.bytes, m.entries = size+int64(e.Size), m.bytes+e.Size, m.entries+1
		if m.bytes < migrateBytes && m.entries < migrateEntries {
			continue
		}
		m.pending, part.values = append(m.pending, part), nil
		if err := m.flush(); err != nil {
			return err
		}
	}
	if len(part.values) > 0 {
		m.pending = append(m.pending, part)
	}
	if size != run.Bytes {
		return m.Skip(partOfRun(run.ID), cmp.Or(old.err, errUndecodable))
	}
	return nil
}

func (m *migration) flush() error {
	pending := m.pending
	m.pending, m.bytes, m.entries = nil, 0, 0
	return m.log.Update(func(w *Writer) {
		for _, part := range pending {
			w.Now = time.UnixMilli(part.writtenAt)
			w.Put(part.values)
		}
	})
}

func (s *Snapshot) version1Entries(run *Summary) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		prefix := store.Uint64Key(run.ordinal)
		c := s.blocks.Cursor()
		for key, value := c.Seek(prefix); bytes.HasPrefix(key, prefix); key, value = c.Next() {
			b, err := decodeBlock(key, value)
			s.ok(err)
			for _, cell := range b.cells {
				if cell.isPlausible() && !yield(s.entry(run, b, cell)) {
					return
				}
			}
		}
		for _, cell := range s.looseCells(run) {
			if cell.isPlausible() && !yield(s.entry(run, nil, cell)) {
				return
			}
		}
	}
}

// isPlausible keeps damage in a file without checksums from asking for any amount of memory.
func (c cell) isPlausible() bool {
	return c.seq >= wire.RunSeq && c.seq <= wire.MaxSeq && c.size > 0 && c.size <= wire.MaxEntrySize+len(wire.EntryMagic)
}
