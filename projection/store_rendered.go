package projection

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A size is how many bytes a record takes in Valkey, in all locales. It is zero if the record is not there.
type size struct {
	serial serial
	bytes  int64
}

// A missList is the misses of a record as Valkey holds it.
type missList struct {
	key     string
	encoded []byte
}

func encodeMisses(misses []wire.Miss) (b []byte) {
	for _, m := range misses {
		b = appendText(appendText(appendText(b, m.Field), wire.Clip(m.Value, wire.MaxRecordKeyBytes)), m.Reason)
	}
	return b
}

func (r *reader) miss(key string) wire.Miss {
	return wire.Miss{Key: key, Field: r.text(), Value: r.text(), Reason: r.text()}
}

func cloneMiss(m wire.Miss) wire.Miss {
	return wire.Miss{Key: strings.Clone(m.Key), Field: strings.Clone(m.Field), Value: strings.Clone(m.Value), Reason: strings.Clone(m.Reason)}
}

func countMisses(encoded []byte) (n int64) {
	for in := reader(encoded); len(in) > 0; in.miss("") {
		n++
	}
	return n
}

func (ed *edit) saveSizes(table ordinal, sizes []size) error {
	slices.SortFunc(sizes, func(a, b size) int { return cmp.Compare(a.serial, b.serial) })
	c := ed.tx.Bucket(sizesBucket).Cursor()
	var delta tally
	for _, s := range sizes {
		var encoded []byte
		if s.bytes > 0 {
			encoded = appendNumbers(nil, s.bytes)
		}
		old, err := swap(c, table.serialKey(s.serial), encoded)
		if err != nil {
			return err
		}
		delta.bytes += s.bytes - old.number()
	}
	return addTally(ed.tx, table, delta)
}

func (ed *edit) saveMisses(table ordinal, lists []missList) error {
	slices.SortFunc(lists, func(a, b missList) int { return strings.Compare(a.key, b.key) })
	c := ed.tx.Bucket(missesBucket).Cursor()
	var delta tally
	for _, l := range lists {
		old, err := swap(c, table.key(l.key), l.encoded)
		if err != nil {
			return err
		}
		delta.misses += countMisses(l.encoded) - countMisses(old)
	}
	return addTally(ed.tx, table, delta)
}

// swap replaces a row's value and returns the old one. A nil value deletes the row, and an unchanged
// one writes nothing.
func swap(c *bolt.Cursor, key, value []byte) (old reader, err error) {
	old = find(c, key)
	switch {
	case bytes.Equal(old, value):
		return old, nil
	case value == nil:
		return old, c.Delete()
	default:
		return old, c.Bucket().Put(key, value)
	}
}
