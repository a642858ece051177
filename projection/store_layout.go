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
	dictionariesBucket = []byte("dictionaries")  // bundle/name → state
	talliesBucket      = []byte("tallies")       // table → tally
	keysBucket         = []byte("keys")          // table, key → table, serial
	bodiesBucket       = []byte("bodies")        // table, serial → record
	tombstonesBucket   = []byte("tombstones")    // table, key → version of a deleted record
	sizesBucket        = []byte("sizes")         // table, serial → rendered bytes
	missesBucket       = []byte("misses")        // table, key → misses
	indexBucket        = []byte("index")         // index, segment, value, key → nothing
	queueBucket        = []byte("queue")         // sequence → dirty keys
	cascadesBucket     = []byte("cascades")      // index, value → cascade
	cascadeAgesBucket  = []byte("cascade-ages")  // time → cascades that wait since then
	jobsBucket         = []byte("jobs")          // number → running job
	finishedBucket     = []byte("finished-jobs") // sequence → job
	parkedBucket       = []byte("parked")        // digest → parked set
	writerBucket       = []byte("writer")        // the write counter; the progress of a heavy message
)

// Format is the layout of dict.db.
var Format = store.Format{Name: "dict", Version: 1, Buckets: [][]byte{
	dictionariesBucket, talliesBucket, keysBucket, bodiesBucket, tombstonesBucket, sizesBucket, missesBucket, indexBucket,
	queueBucket, cascadesBucket, cascadeAgesBucket, jobsBucket, finishedBucket, parkedBucket, writerBucket,
}}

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

// A record is a row as it is stored. It lists its own index entries, so they can be removed
// whatever has become of the definition that made them.
type record struct {
	version *int64
	// newestLink is the highest link index that the record has been entered in. A job enters it in newer ones.
	newestLink ordinal
	serial     serial
	segment    segment
	entries    []entry
	data       string
}

func (r record) encode() []byte {
	size := len(r.data) + 32
	for _, e := range r.entries {
		size += len(e.target) + len(e.value) + 5
	}
	b := appendNumbers(appendVersion(make([]byte, 0, size), r.version), int64(r.newestLink), int64(r.serial), int64(r.segment), int64(len(r.entries)))
	for _, e := range r.entries {
		b = appendText(appendText(binary.AppendUvarint(b, uint64(e.index)), e.target), e.value)
	}
	return append(b, r.data...)
}

// decodeRecord appends the entries to spare. Its strings die with the transaction.
func decodeRecord(raw []byte, spare []entry) record {
	in := reader(raw)
	r := record{version: in.version(), newestLink: ordinal(in.number()), serial: serial(in.number()), segment: segment(in.number()), entries: spare[:0]}
	for range in.number() {
		r.entries = append(r.entries, entry{ordinal(in.number()), in.text(), in.text()})
	}
	r.data = text(in)
	return r
}

func (r record) refersTo(target, value string) bool {
	for _, e := range r.entries {
		if e.value == value && e.target == target {
			return true
		}
	}
	return false
}

func appendVersion(b []byte, version *int64) []byte {
	if version == nil {
		return append(b, 0)
	}
	return binary.AppendUvarint(append(b, 1), uint64(*version))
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

// A reader takes apart what the append functions wrote. Past its end it gives zeros.
type reader []byte

func (r *reader) number() int64 {
	n, size := binary.Uvarint(*r)
	*r = (*r)[size:]
	return int64(n)
}

func (r *reader) text() string {
	n := r.number()
	s := text((*r)[:n])
	*r = (*r)[n:]
	return s
}

func (r *reader) version() *int64 {
	if r.number() == 0 {
		return nil
	}
	return new(r.number())
}

// text views bytes as a string without copying. It is valid only while they are.
func text(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// scan yields the pairs under a prefix whose remainder sorts above after, with the prefix cut off.
func scan(b *bolt.Bucket, prefix []byte, after string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		c := b.Cursor()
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

// find returns the value under a key, or nil. Unlike Bucket.Get it reuses the cursor's memory. In a
// read-only transaction it first tries the next row, which saves a search when keys come in order.
func find(c *bolt.Cursor, key []byte) []byte {
	if !c.Bucket().Writable() {
		if k, v := c.Next(); bytes.Equal(k, key) {
			return v
		}
	}
	if k, v := c.Seek(key); bytes.Equal(k, key) {
		return v
	}
	return nil
}

func putJSON(b *bolt.Bucket, key []byte, v any) error {
	raw, err := wire.Encode(v)
	if err != nil {
		return err
	}
	return b.Put(key, raw)
}

// readAll decodes up to limit of a bucket's JSON values, from beyond a key on.
func readAll[T any](b *bolt.Bucket, after string, limit int) ([]T, error) {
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

// A tally is a table's totals. Created counts deleted records too.
type tally struct{ records, created, misses, bytes int64 }

func readTally(tx *bolt.Tx, table ordinal) tally {
	in := reader(tx.Bucket(talliesBucket).Get(table.prefix()))
	return tally{in.number(), in.number(), in.number(), in.number()}
}

func addTally(tx *bolt.Tx, table ordinal, delta tally) error {
	if delta == (tally{}) {
		return nil
	}
	t := readTally(tx, table)
	sum := appendNumbers(nil, t.records+delta.records, t.created+delta.created, t.misses+delta.misses, t.bytes+delta.bytes)
	return tx.Bucket(talliesBucket).Put(table.prefix(), sum)
}
