// Package runlog is the layout of the execution log in bbolt, and the one definition of "stalled".
//
// Each run has a small summary, so lists and counts never touch a payload. The entries of an open run
// lie loose, appended as they come. When the run closes, or enough have gathered, they are packed
// into compressed blocks, which are appended too. A closed run that stays is sealed in the background:
// its blocks move into shared slabs, and its words and fields into the index. For retention, runs are
// grouped into trees and trees into classes, whose sizes are kept as entries arrive.
//
// Damage costs what it touches. A run with a damaged summary, and an entry with damaged bytes, are
// still listed, marked and without their content. What is kept for retention is derived from the
// summaries, and is worked out again when it is found damaged.
package runlog

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Numbers in keys are big-endian. A slot is a seq plus one, which gives the run's own entry slot zero.
// The other buckets are declared beside the code that uses them.
var (
	runsBucket   = []byte("runs")   // startedAt, id → summary, or nothing while the run is open
	openBucket   = []byte("open")   // id of an open run → startedAt, summary
	looseBucket  = []byte("loose")  // the offset at which a record ends → entries
	blocksBucket = []byte("blocks") // ordinal, last slot, flags, seqs → block
	chunksBucket = []byte("chunks") // ordinal, slot, index → part of a large entry
)

var buckets = slices.Concat([][]byte{
	runsBucket, openBucket, looseBucket, blocksBucket, chunksBucket,
	idsBucket, writtenBucket, childrenBucket, looseStartsBucket, membersBucket,
	removedBucket, removedChildrenBucket, removedCachedBucket, storedPacksBucket, countsBucket,
	workflowCountsBucket, failureCountsBucket, failedBucket,
	erasedBucket, ErasuresBucket, FollowUpsBucket,
}, treeBuckets, sealBuckets)

// Format is the log's file.
var Format = store.Format{
	Name: "log", Version: 2,
	Buckets: buckets,
	// The records for retention double a log of the very shortest runs, and add a twentieth to a usual one.
	Migrations: []store.Migration{{From: 1, Growth: 2, Run: migrateVersion1}},
	Check:      Check, Describe: describeRow, Mend: mend, Purge: purge,
}

const (
	countRuns  = "log.runs"
	countBytes = "log.bytes"
	countLoose = "log.loose"
)

// A Log is the execution log in a store.
type Log struct {
	DB *store.DB
	// StallAfter is the silence after which an open run counts as stalled.
	StallAfter time.Duration
	// Now is the clock that stamps writes.
	Now func() time.Time
	// Mask hides secrets from readers.
	Mask *mask.Masker
	// KeepCache says that closed entries stay in Valkey, as open ones do.
	KeepCache bool
	// AfterPut, if set, ends each Put, in its transaction. An error fails that.
	AfterPut func(*Writer, *Stored) error

	// indexDamaged tells the Sealer what a reader has found.
	indexDamaged atomic.Bool
}

// A Snapshot reads the log inside one transaction, on one goroutine. Every slice that it hands out
// dies with it and must not be changed. Its methods return no errors: if one is asked for damaged
// bytes it returns none, and the View or Write around it fails.
type Snapshot struct {
	// Now is the time at which the snapshot was taken.
	Now time.Time

	log        *Log
	tx         *bolt.Tx
	stallAfter time.Duration
	mask       *mask.Masker
	maskBuffer mask.Buffer
	err        error
	// active remembers, by order, whether anything in or below a run was written lately or is waiting.
	active map[uint64]bool

	runs, open, loose, blocks, chunks, ids store.Bucket
	// A bucket's Get would allocate a cursor for each look-up.
	runsCursor, idsCursor, openCursor, looseCursor, blocksCursor *store.Cursor
	// erasedCursor and indexBuckets are opened when they are first needed.
	erasedCursor *store.Cursor
	indexBuckets [len(indexes)]*store.Bucket
	recentSlabs  [16]*slab
}

// View runs fn on a snapshot. A long one keeps the file from reusing its free pages.
func (l *Log) View(fn func(*Snapshot) error) error {
	return l.DB.View(func(tx *bolt.Tx) error {
		s := l.snapshot(tx)
		err := fn(s)
		return cmp.Or(s.err, err)
	})
}

func (l *Log) snapshot(tx *bolt.Tx) *Snapshot {
	s := &Snapshot{Now: l.Now(), log: l, tx: tx, stallAfter: l.StallAfter, mask: l.Mask}
	s.runs, s.open, s.ids = s.bucket(runsBucket), s.bucket(openBucket), s.bucket(idsBucket)
	s.loose, s.blocks, s.chunks = s.bucket(looseBucket), s.bucket(blocksBucket), s.bucket(chunksBucket)
	s.runsCursor, s.openCursor = s.runs.TolerantCursor(), s.open.TolerantCursor()
	s.idsCursor, s.looseCursor, s.blocksCursor = s.ids.TolerantCursor(), s.loose.TolerantCursor(), s.blocks.TolerantCursor()
	return s
}

// snapshotOf is for work that does not ask which runs are stalled.
func snapshotOf(tx *bolt.Tx) *Snapshot { return (&Log{Now: time.Now}).snapshot(tx) }

func (s *Snapshot) bucket(name []byte) store.Bucket { return store.BucketOf(s.tx, name) }

// get looks up a key with a tolerant cursor. The value of a row that is found but damaged is nil.
func get(c *store.Cursor, key []byte) (value []byte, found bool) {
	at, value := c.Seek(key)
	if !bytes.Equal(at, key) {
		return nil, false
	}
	return value, true
}

// keysFrom yields the keys with a prefix. Nothing may be deleted from the bucket meanwhile.
func keysFrom(bucket store.Bucket, prefix []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		c := bucket.KeyCursor()
		for key, _ := c.Seek(prefix); key != nil && bytes.HasPrefix(key, prefix); key, _ = c.Next() {
			if !yield(key) {
				return
			}
		}
	}
}

// firstKey returns the first key with a prefix, or nil.
func firstKey(bucket store.Bucket, prefix []byte) []byte {
	for key := range keysFrom(bucket, prefix) {
		return key
	}
	return nil
}

// ok keeps the first error, and reports whether err is nil.
func (s *Snapshot) ok(err error) bool {
	if s.err == nil {
		s.err = err
	}
	return err == nil
}

// RunCount is the number of stored runs.
func (s *Snapshot) RunCount() int { return int(store.Counter(s.tx, countRuns)) }

// LiveBytes is the size of all stored entries as the runtime wrote them.
func (s *Snapshot) LiveBytes() int64 { return int64(store.Counter(s.tx, countBytes)) }

const (
	signBit = 1 << 63
	// numberBytes is the length of a time, an order, an ordinal or an offset in a key.
	numberBytes = 8
)

func appendNumber(key []byte, n uint64) []byte { return binary.BigEndian.AppendUint64(key, n) }

func numberIn(key []byte) uint64 { return binary.BigEndian.Uint64(key) }

// numberedKey is a number and an id.
func numberedKey(n uint64, id []byte) []byte {
	return append(appendNumber(make([]byte, 0, numberBytes+len(id)), n), id...)
}

func runKey(startedAt int64, id []byte) []byte { return numberedKey(uint64(startedAt)^signBit, id) }

func startedAtIn(key []byte) int64 { return int64(numberIn(key) ^ signBit) }

// slotBytes is the length of a slotKey.
const slotBytes = numberBytes + 4

// slotKey is how the keys of an entry's chunks begin, and that of a block which ends with the entry.
func slotKey(ordinal uint64, seq int) []byte {
	return binary.BigEndian.AppendUint32(appendNumber(make([]byte, 0, 2*slotBytes), ordinal), uint32(seq+1))
}

func seqIn(key []byte) int { return int(binary.BigEndian.Uint32(key[numberBytes:])) - 1 }

func chunkKey(ordinal uint64, seq, index int) []byte {
	return binary.BigEndian.AppendUint16(slotKey(ordinal, seq), uint16(index))
}
