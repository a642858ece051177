package projection

import (
	"encoding/binary"
	"errors"
	"iter"
)

// damagedReason is what a user is told of a record whose bytes fail their checksum.
const damagedReason = "the stored record is damaged; import or write it again"

// A serial numbers a table's records in the order of their creation. Bodies and sizes are stored
// under it, so new ones are appended in whatever order their keys come.
type serial int64

const serialKeySize = ordinalSize + 8

func (o ordinal) serialKey(n serial) []byte {
	key := binary.BigEndian.AppendUint32(make([]byte, 0, serialKeySize), uint32(o))
	return binary.BigEndian.AppendUint64(key, uint64(n))
}

// A stub is what is known of a key whether or not its record exists. It begins a record's row, and
// is the whole of a deleted record's tombstone.
type stub struct {
	version *int64
	// revision is the latest in the record's history, or zero.
	revision revisionID
	// pruned means that the record was deleted without a version, so version is still its own.
	pruned bool
}

// The flags that begin a stub.
const (
	hasVersion = 1 << iota
	hasRevision
	isPruned
)

func (s stub) appendTo(b []byte) []byte {
	flags := len(b)
	b = append(b, 0)
	if s.version != nil {
		b[flags] |= hasVersion
		b = appendNumbers(b, *s.version)
	}
	if s.revision != (revisionID{}) {
		b[flags] |= hasRevision
		b = appendNumbers(b, s.revision.Change, s.revision.Index)
	}
	if s.pruned {
		b[flags] |= isPruned
	}
	return b
}

func (r *reader) stub() (s stub) {
	flags := r.number()
	if flags&hasVersion != 0 {
		s.version = new(r.number())
	}
	if flags&hasRevision != 0 {
		s.revision = revisionID{r.number(), r.number()}
	}
	s.pruned = flags&isPruned != 0
	return s
}

// A record is a row as it is stored. It lists its own index entries, so they can be removed
// whatever has become of the definition that made them.
type record struct {
	stub
	// newestLink is the highest link index that the record has been entered in. A job enters it in newer ones.
	newestLink ordinal
	serial     serial
	segment    segment
	entries    []entry
	// data is empty if there is no such record, or if it is damaged.
	data string
	// damaged means that the record exists, but that nothing is known of it except perhaps its serial.
	damaged bool
}

func (r record) exists() bool { return r.data != "" || r.damaged }

func (r record) appendTo(b []byte) []byte {
	b = r.stub.appendTo(b)
	b = appendNumbers(b, int64(r.newestLink), int64(r.serial), int64(r.segment), int64(len(r.entries)))
	for _, e := range r.entries {
		b = appendText(appendText(appendNumbers(b, int64(e.index)), e.target), e.value)
	}
	return append(b, r.data...)
}

// decodeRecord appends the entries to spare. Its strings die with the transaction.
func decodeRecord(raw []byte, spare []entry) record {
	in := reader(raw)
	r := record{stub: in.stub(), entries: spare[:0]}
	r.newestLink, r.serial, r.segment = ordinal(in.number()), serial(in.number()), segment(in.number())
	for range in.length() {
		r.entries = append(r.entries, entry{ordinal(in.number()), in.text(), in.text()})
	}
	if len(in) == 0 {
		return record{damaged: true}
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

// rows reads and writes records: keys leads from a record's key to that of its body.
type rows struct {
	keys, bodies, tombstones finder
	// encoded is reused for each row that is written.
	encoded []byte
}

func (s snapshot) rows() *rows {
	return &rows{
		keys: newFinder(s.tx, keysBucket), bodies: newFinder(s.tx, bodiesBucket),
		tombstones: newFinder(s.tx, tombstonesBucket),
	}
}

// get returns a record, which may not exist. It appends the entries to spare.
func (r *rows) get(table ordinal, key string, spare []entry) record {
	at, present := r.keys.find(table.key(key))
	if !present {
		return record{entries: spare[:0]}
	}
	return r.body(at, spare)
}

// getOrStub is get, but a record that was deleted has its stub.
func (r *rows) getOrStub(table ordinal, key string, spare []entry) (found record, buried bool) {
	found = r.get(table, key, spare)
	if found.exists() {
		return found, false
	}
	raw, buried := r.tombstones.find(table.key(key))
	found.stub = new(reader(raw)).stub()
	return found, buried
}

// body returns the record that a row of keys leads to.
func (r *rows) body(at []byte, spare []entry) record {
	if len(at) != serialKeySize {
		return record{damaged: true}
	}
	raw, _ := r.bodies.find(at)
	found := decodeRecord(raw, spare)
	found.serial = serial(binary.BigEndian.Uint64(at[ordinalSize:]))
	return found
}

// scan yields a table's records in the order of their keys, from beyond one on.
func (r *rows) scan(table ordinal, after string) iter.Seq2[string, record] {
	return func(yield func(string, record) bool) {
		for key, at := range scanWith(r.keys.TolerantCursor(), table.prefix(), after) {
			if !yield(key, r.body(at, nil)) {
				return
			}
		}
	}
}

func (r *rows) putBody(table ordinal, body record) error {
	r.encoded = body.appendTo(r.encoded[:0])
	return r.bodies.Put(table.serialKey(body.serial), r.encoded)
}

// replace creates, changes or deletes a record. A deleted one leaves a tombstone if it has a version
// or a history.
func (r *rows) replace(table ordinal, key string, before, after record, buried bool) (err error) {
	if after.exists() {
		if buried {
			err = r.tombstones.Delete(table.key(key))
		}
		if before.serial != after.serial {
			err = errors.Join(err, r.keys.Put(table.key(key), table.serialKey(after.serial)))
		}
		return errors.Join(err, r.putBody(table, after))
	}
	if before.exists() {
		err = errors.Join(r.keys.Delete(table.key(key)), r.bodies.Delete(table.serialKey(before.serial)))
	}
	if after.stub != (stub{}) {
		err = errors.Join(err, r.tombstones.Put(table.key(key), after.stub.appendTo(nil)))
	}
	return err
}
