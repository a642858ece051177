// Package runlog is the layout of the execution log in bbolt, and the one definition of "stalled".
//
// Each run has a small summary, so lists, counts and retention never touch a payload. The entries of
// an open run lie loose, appended as they come. When the run closes, or enough have gathered, they
// are packed into compressed blocks, which are appended too.
package runlog

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

// Numbers in keys are big-endian. A slot is a seq plus one, which gives the run's own entry slot zero.
var (
	runsBucket        = []byte("runs")     // startedAt, id → summary, or nothing while the run is open
	idsBucket         = []byte("ids")      // id → startedAt
	writtenBucket     = []byte("written")  // order of the last write → startedAt, id
	openBucket        = []byte("open")     // id of an open run → startedAt, summary
	childrenBucket    = []byte("children") // length of the parent's id, that id, the child's id → nothing
	looseBucket       = []byte("loose")    // the offset at which a record ends → entries
	looseStartsBucket = []byte("holders")  // the offset of a run's first loose entry → id
	blocksBucket      = []byte("blocks")   // ordinal, last slot → block
	chunksBucket      = []byte("chunks")   // ordinal, slot, index → part of a large entry

	stateBucket = []byte("state") // the progress of retention: see partlyRemovedKey
)

// runBuckets hold no record that a stored run does not account for.
var runBuckets = [][]byte{runsBucket, idsBucket, writtenBucket, openBucket, childrenBucket, looseStartsBucket, blocksBucket, chunksBucket}

// Format is the log's file.
var Format = store.Format{Name: "log", Version: 1, Buckets: append([][]byte{stateBucket, looseBucket}, runBuckets...)}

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
}

// A Snapshot reads the log inside one transaction, on one goroutine. Every slice that it hands out
// dies with it and must not be changed. Its methods return no errors: damage ends an iteration
// early, and is returned by the View or Update around it.
type Snapshot struct {
	// Now is the time at which the snapshot was taken.
	Now time.Time

	tx         *bolt.Tx
	stallAfter time.Duration
	err        error
	// active remembers, by order, whether anything in or below a run was written lately.
	active map[uint64]bool

	runs, ids, written, open, children, loose, looseStarts, blocks, chunks *bolt.Bucket
	// Bucket.Get would allocate a cursor for each look-up.
	runsCursor, idsCursor, openCursor, looseCursor *bolt.Cursor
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
	s := &Snapshot{
		Now: l.Now(), tx: tx, stallAfter: l.StallAfter,
		runs: tx.Bucket(runsBucket), ids: tx.Bucket(idsBucket), written: tx.Bucket(writtenBucket),
		open: tx.Bucket(openBucket), children: tx.Bucket(childrenBucket),
		loose: tx.Bucket(looseBucket), looseStarts: tx.Bucket(looseStartsBucket),
		blocks: tx.Bucket(blocksBucket), chunks: tx.Bucket(chunksBucket),
	}
	s.runsCursor, s.idsCursor, s.openCursor, s.looseCursor = s.runs.Cursor(), s.ids.Cursor(), s.open.Cursor(), s.loose.Cursor()
	return s
}

func get(c *bolt.Cursor, key []byte) []byte {
	if found, value := c.Seek(key); bytes.Equal(found, key) {
		return value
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
	// timeBytes is the length of a startedAt in a key.
	timeBytes = 8
)

func runKey(startedAt int64, id []byte) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, timeBytes+len(id)), uint64(startedAt)^signBit), id...)
}

func childKey(parent, child []byte) []byte {
	key := binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(parent)+len(child)), uint16(len(parent)))
	return append(append(key, parent...), child...)
}

func blockKey(ordinal uint64, seq int) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(make([]byte, 0, 14), ordinal), uint32(seq+1))
}

func chunkKey(ordinal uint64, seq, index int) []byte {
	return binary.BigEndian.AppendUint16(blockKey(ordinal, seq), uint16(index))
}
