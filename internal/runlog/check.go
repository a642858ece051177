package runlog

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Check reads every entry, and compares the summaries, indexes and counts with what it finds.
func Check(tx *bolt.Tx) error {
	s := (&Log{Now: time.Now}).snapshot(tx)
	var liveBytes int64
	records := map[string]int{}
	for run := range s.Runs() {
		if err := cmp.Or(s.checkIndexes(run, records), s.checkEntries(run, records), s.err); err != nil {
			return fmt.Errorf("run %q: %w", run.ID, err)
		}
		liveBytes += run.Bytes
	}
	if s.err != nil {
		return s.err
	}
	if runs := records[string(runsBucket)]; runs != s.RunCount() || liveBytes != s.LiveBytes() {
		return fmt.Errorf("the counters say %d runs of %d bytes, but there are %d of %d", s.RunCount(), s.LiveBytes(), runs, liveBytes)
	}
	if loose := store.Counter(tx, countLoose); loose != uint64(records[countLoose]) {
		return fmt.Errorf("the counters say %d bytes of loose entries, but there are %d", loose, records[countLoose])
	}
	for _, name := range runBuckets {
		if n := tx.Bucket(name).Stats().KeyN; n != records[string(name)] {
			return fmt.Errorf("bucket %s has %d records, but the runs account for %d", name, n, records[string(name)])
		}
	}
	return nil
}

func (s *Snapshot) checkIndexes(run *Summary, records map[string]int) error {
	keys := keysOf(run)
	records[string(runsBucket)]++
	for _, index := range []struct{ bucket, key, value []byte }{
		{idsBucket, run.ID, keys.run[:timeBytes]},
		{writtenBucket, keys.written, keys.run},
		{openBucket, keys.open, run.encode(keys.run[:timeBytes])},
		{looseStartsBucket, keys.looseStart, run.ID},
		{childrenBucket, keys.child, nil},
	} {
		if index.key == nil {
			continue
		}
		key, value := s.tx.Bucket(index.bucket).Cursor().Seek(index.key)
		if !bytes.Equal(key, index.key) || !bytes.Equal(value, index.value) {
			return fmt.Errorf("the index %s does not list it", index.bucket)
		}
		records[string(index.bucket)]++
	}
	return nil
}

func (s *Snapshot) checkEntries(run *Summary, records map[string]int) error {
	found := *run
	found.HasEntry, found.Nodes, found.Links, found.Bytes = false, 0, 0, 0
	previous := Entry{Seq: NoSeq}
	for e := range s.Entries(run, wire.RunSeq, Any) {
		v := Value{Key: wire.Key{Seq: e.Seq}, Raw: string(e.Bytes(0, e.Size))}
		if !v.inspect() || v.Flags != e.Flags {
			return fmt.Errorf("entry %d is damaged", e.Seq)
		}
		if e.Seq <= previous.Seq || (e.block != nil) != (e.Seq < run.packedEnd) {
			return fmt.Errorf("entry %d is out of order", e.Seq)
		}
		if v.run != nil {
			found.describe(v.run)
		}
		found.count(e.cell, 1)
		switch {
		case e.block == nil:
			records[countLoose] += e.Size
		case e.block != previous.block:
			records[string(blocksBucket)]++
		}
		if e.Flags&large != 0 {
			records[string(chunksBucket)] += (e.Size + chunkBytes - 1) / chunkBytes
		}
		previous = e
	}
	if found.StartedAt != run.StartedAt || !bytes.Equal(found.encode(nil), run.encode(nil)) {
		return fmt.Errorf("its summary disagrees with its %d nodes of %d bytes", found.Nodes, found.Bytes)
	}
	return nil
}
