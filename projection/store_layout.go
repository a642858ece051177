package projection

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"iter"
	"unsafe"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

var (
	dictionariesBucket = []byte("dictionaries")      // bundle/name → state
	stateCopiesBucket  = []byte("dictionary-copies") // the same again, in case of damage
	talliesBucket      = []byte("tallies")           // table → tally
	keysBucket         = []byte("keys")              // table, key → table, serial
	bodiesBucket       = []byte("bodies")            // table, serial → record
	tombstonesBucket   = []byte("tombstones")        // table, key → what is left of a deleted record
	sizesBucket        = []byte("sizes")             // table, serial → rendered bytes
	missesBucket       = []byte("misses")            // table, key → misses
	unrenderedBucket   = []byte("parked-records")    // table, key → why it cannot be rendered
	indexBucket        = []byte("index")             // index, segment, value, key → nothing
	historiesBucket    = []byte("histories")         // table → historyState
	changesBucket      = []byte("changes")           // table, number → loggedChange
	changeIDsBucket    = []byte("change-ids")        // table, id → number
	revisionsBucket    = []byte("revisions")         // table, number of the change, index → revision
	queueBucket        = []byte("queue")             // sequence → dirty keys
	cascadesBucket     = []byte("cascades")          // index, value → cascade
	cascadeAgesBucket  = []byte("cascade-ages")      // time → cascades that wait since then
	jobsBucket         = []byte("jobs")              // number → running job
	finishedBucket     = []byte("finished-jobs")     // sequence → job
	parkedBucket       = []byte("parked")            // digest → parked set
	writerBucket       = []byte("writer")            // the write counter; the sweep; foreign dictionaries; progress
	sourcesBucket      = []byte("sources")           // sourcesKey → the latest reports of 'dict sync'
)

// tableBuckets are those whose keys begin with a table, and that a drop therefore clears.
var tableBuckets = [][]byte{
	keysBucket, bodiesBucket, tombstonesBucket, sizesBucket, missesBucket, unrenderedBucket, talliesBucket,
	revisionsBucket, changesBucket, changeIDsBucket, historiesBucket,
}

// Format is the layout of dict.db.
var Format = store.Format{
	Name: "dict", Version: 2,
	Buckets: append([][]byte{
		dictionariesBucket, stateCopiesBucket, indexBucket, queueBucket, cascadesBucket, cascadeAgesBucket,
		jobsBucket, finishedBucket, parkedBucket, writerBucket, sourcesBucket,
	}, tableBuckets...),
	Migrations: []store.Migration{{From: 1, Growth: 1.5, Run: migrateVersion1}},
	Check:      Check,
	Describe:   describeRow,
	Mend:       mend,
}

// Counters in the store.
const (
	countQueued   = "dict-queued"
	countCascades = "dict-cascades"
	countParked   = "dict-parked"
)

// An ordinal numbers a table or an index. It is never used twice, so what a dropped dictionary or a
// removed reference leaves behind can be cleared away slowly without being mistaken for anything.
type ordinal uint32

const ordinalSize = 4

func (o ordinal) prefix() []byte { return o.key("") }

func (o ordinal) key(key string) []byte {
	return append(binary.BigEndian.AppendUint32(make([]byte, 0, ordinalSize+len(key)), uint32(o)), key...)
}

// valuePrefix begins the index's entries for a value in the first segment.
func (o ordinal) valuePrefix(value string) []byte { return o.indexKey(0, value, "") }

func (o ordinal) indexKey(c segment, value, key string) []byte {
	k := make([]byte, 0, ordinalSize+3+min(len(value), wire.MaxRecordKeyBytes)+len(key))
	k = append(binary.BigEndian.AppendUint32(k, uint32(o)), byte(c))
	if len(value) > wire.MaxRecordKeyBytes {
		// bbolt limits the size of a key. A length of zero, which no value has, announces a digest.
		digest := sha256.Sum256([]byte(value))
		return append(append(append(k, 0), digest[:]...), key...)
	}
	return append(appendText(k, value), key...)
}

// splitIndexKey takes apart what follows the ordinal in an indexKey. The value is empty if only its
// digest is there.
func splitIndexKey(rest string) (value, key string) {
	in := reader(rest[1:])
	value = in.text()
	if value == "" {
		in = in[min(len(in), sha256.Size):]
	}
	return value, text(in)
}

// An entry lists a record under one value in one index.
type entry struct {
	index ordinal
	// target is the dictionary that a reference names, and empty in a lookup.
	target, value string
}

// indexKey keeps all of a lookup in the first segment, so that a label is found with one seek.
func (e entry) indexKey(c segment, key string) []byte {
	if e.target == "" {
		c = 0
	}
	return e.index.indexKey(c, e.value, key)
}

func appendText(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

// A reader takes apart what the append functions wrote. Past its end it gives zeros, and a number or
// a length that cannot be right takes it to its end.
type reader []byte

func (r *reader) number() int64 {
	n, size := binary.Uvarint(*r)
	if size <= 0 {
		*r = nil
		return 0
	}
	*r = (*r)[size:]
	return int64(n)
}

// length reads how many bytes follow, or how many items of at least one byte.
func (r *reader) length() int {
	n := uint64(r.number())
	if n > uint64(len(*r)) {
		*r = nil
		return 0
	}
	return int(n)
}

func (r *reader) text() string {
	n := r.length()
	s := text((*r)[:n])
	*r = (*r)[n:]
	return s
}

// text views bytes as a string without copying. It is valid only while they are.
func text(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// scan yields the pairs under a prefix whose remainder sorts above after, with the prefix cut off.
// A damaged row abandons the transaction.
func scan(b store.Bucket, prefix []byte, after string) iter.Seq2[string, []byte] {
	return scanWith(b.Cursor(), prefix, after)
}

// scanWith is scan with a cursor of any kind.
func scanWith(c *store.Cursor, prefix []byte, after string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		k, v := c.Seek(append(prefix[:len(prefix):len(prefix)], after...))
		for ; k != nil && bytes.HasPrefix(k, prefix); k, v = c.Next() {
			rest := text(k[len(prefix):])
			if after != "" && rest == after {
				continue
			}
			if !yield(rest, v) {
				return
			}
		}
	}
}

// A finder looks rows up and goes on past damage. Unlike Bucket.Get it reuses its cursor's memory.
type finder struct {
	store.Bucket
	cursor *store.Cursor
}

func newFinder(tx *bolt.Tx, name []byte) finder {
	b := store.BucketOf(tx, name)
	return finder{b, b.TolerantCursor()}
}

// find returns a row's value, which is nil if the row is absent or damaged. In a read-only
// transaction it first tries the next row, which saves a search when keys come in order.
func (f finder) find(key []byte) (value []byte, present bool) {
	if !f.Writable() {
		if k, v := f.cursor.Next(); bytes.Equal(k, key) {
			return v, true
		}
	}
	if k, v := f.cursor.Seek(key); bytes.Equal(k, key) {
		return v, true
	}
	return nil, false
}

func (f finder) has(key []byte) bool {
	_, present := f.find(key)
	return present
}

// readAll decodes up to limit of a bucket's JSON values, from beyond a key on.
func readAll[T any](b store.Bucket, after string, limit int) ([]T, error) {
	all := []T{}
	for _, raw := range scan(b, nil, after) {
		if len(all) == limit {
			break
		}
		var v T
		if err := json.Unmarshal(raw, &v); err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, nil
}

// A tally is a table's totals.
type tally struct {
	// created counts deleted records too.
	records, created int64
	misses, bytes    int64
	// deleted counts the tombstones that have a version, and parked the records that cannot be rendered.
	deleted, parked int64
}

func readTally(tx *bolt.Tx, table ordinal) tally {
	in := reader(store.BucketOf(tx, talliesBucket).Get(table.prefix()))
	return tally{in.number(), in.number(), in.number(), in.number(), in.number(), in.number()}
}

func addTally(tx *bolt.Tx, table ordinal, delta tally) error {
	if delta == (tally{}) {
		return nil
	}
	t := readTally(tx, table)
	sum := appendNumbers(nil, t.records+delta.records, t.created+delta.created, t.misses+delta.misses,
		t.bytes+delta.bytes, t.deleted+delta.deleted, t.parked+delta.parked)
	return store.BucketOf(tx, talliesBucket).Put(table.prefix(), sum)
}

// deleteRange deletes the rows under a prefix for as long as wanted returns true. It is shown nil for
// a damaged row.
func deleteRange(b store.Bucket, prefix []byte, wanted func(key string, raw []byte) bool) error {
	// The keys are read first, since deleting upsets a cursor.
	var keys [][]byte
	for key, raw := range scanWith(b.TolerantCursor(), prefix, "") {
		if !wanted(key, raw) {
			break
		}
		keys = append(keys, append(prefix[:len(prefix):len(prefix)], key...))
	}
	for _, key := range keys {
		if err := b.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
