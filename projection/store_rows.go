package projection

import (
	"encoding/binary"
	"errors"
	"iter"

	bolt "go.etcd.io/bbolt"
)

// A serial numbers a table's records in the order of their creation. Bodies and sizes are stored
// under it, so new ones are appended in whatever order their keys come.
type serial int64

func (o ordinal) serialKey(n serial) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(make([]byte, 0, ordinalSize+8), uint32(o)), uint64(n))
}

// rows reads encoded records: keys leads from a record's key to that of its body.
type rows struct{ keys, bodies *bolt.Cursor }

func (s snapshot) rows() rows {
	return rows{s.tx.Bucket(keysBucket).Cursor(), s.tx.Bucket(bodiesBucket).Cursor()}
}

// get returns nil if there is no such record.
func (r rows) get(table ordinal, key string) []byte {
	if at := find(r.keys, table.key(key)); at != nil {
		return find(r.bodies, at)
	}
	return nil
}

// scan yields a table's records in the order of their keys, from beyond one on.
func (r rows) scan(table ordinal, after string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for key, at := range scan(r.keys.Bucket(), table.prefix(), after) {
			if !yield(key, find(r.bodies, at)) {
				return
			}
		}
	}
}

// replace creates, changes or deletes a record. One without data is none.
func (r rows) replace(table ordinal, key string, before, after record) error {
	at := table.serialKey(after.serial)
	switch {
	case after.data == "" && before.data == "":
		return nil
	case after.data == "":
		return errors.Join(r.keys.Bucket().Delete(table.key(key)), r.bodies.Bucket().Delete(at))
	case before.data == "":
		return errors.Join(r.keys.Bucket().Put(table.key(key), at), r.bodies.Bucket().Put(at, after.encode()))
	default:
		return r.bodies.Bucket().Put(at, after.encode())
	}
}
