package projection

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A size is how many bytes a record takes in Valkey, in all locales. It is zero if the record is not there.
type size struct {
	serial serial
	bytes  int64
}

// A rendering is what the writer found when it rendered a record.
type rendering struct {
	key string
	// misses are encoded.
	misses []byte
	// parked says why the record could not be rendered. Valkey then keeps what it had, misses and all.
	parked string
}

func encodeMisses(misses []wire.Miss) (b []byte) {
	for _, m := range misses {
		b = appendText(appendText(b, m.Field), wire.Clip(m.Value, wire.MaxRecordKeyBytes))
		if m.Locale != "" {
			m.Reason += " " + m.Locale
		}
		b = appendText(b, m.Reason)
	}
	return b
}

// miss returns a miss whose strings die with the transaction.
func (r *reader) miss(key string) wire.Miss {
	m := wire.Miss{Key: key, Field: r.text(), Value: r.text()}
	m.Reason, m.Locale, _ = strings.Cut(r.text(), " ")
	return m
}

func cloneMiss(m wire.Miss) wire.Miss {
	for _, s := range []*string{&m.Key, &m.Field, &m.Value, &m.Reason, &m.Locale} {
		*s = strings.Clone(*s)
	}
	return m
}

func countMisses(encoded []byte) (n int64) {
	for in := reader(encoded); len(in) > 0; in.miss("") {
		n++
	}
	return n
}

func (ed *edit) saveSizes(table ordinal, sizes []size) error {
	slices.SortFunc(sizes, func(a, b size) int { return cmp.Compare(a.serial, b.serial) })
	stored := newFinder(ed.tx, sizesBucket)
	var delta tally
	for _, s := range sizes {
		var encoded []byte
		if s.bytes > 0 {
			encoded = appendNumbers(nil, s.bytes)
		}
		old, err := stored.swap(table.serialKey(s.serial), encoded)
		if err != nil {
			return err
		}
		delta.bytes += s.bytes - old.number()
	}
	return addTally(ed.tx, table, delta)
}

func (ed *edit) saveRenderings(table ordinal, renderings []rendering) error {
	slices.SortFunc(renderings, func(a, b rendering) int { return strings.Compare(a.key, b.key) })
	misses, parked := newFinder(ed.tx, missesBucket), newFinder(ed.tx, unrenderedBucket)
	// Most tables have neither misses nor parked records, which saves looking for each key's.
	had := readTally(ed.tx, table)
	var delta tally
	for _, r := range renderings {
		var err, missesErr error
		var old reader
		if had.parked > 0 || r.parked != "" {
			old, err = parked.swap(table.key(r.key), []byte(r.parked))
			delta.parked += oneIf(r.parked != "") - oneIf(old != nil)
		}
		if r.parked == "" && (had.misses > 0 || r.misses != nil) {
			old, missesErr = misses.swap(table.key(r.key), r.misses)
			delta.misses += countMisses(r.misses) - countMisses(old)
		}
		if err := errors.Join(err, missesErr); err != nil {
			return err
		}
	}
	return addTally(ed.tx, table, delta)
}

// swap replaces a row's value and returns the old one. An empty value deletes the row, and an
// unchanged one writes nothing.
func (f finder) swap(key, value []byte) (old reader, err error) {
	old, present := f.find(key)
	switch {
	case len(value) == 0 && present:
		return old, f.cursor.Delete()
	case bytes.Equal(old, value):
		return old, nil
	default:
		return old, f.Put(key, value)
	}
}

// parkedRecordCount is how many records cannot be rendered, in all dictionaries.
func (s snapshot) parkedRecordCount() (n int) {
	for _, d := range s.all {
		n += int(readTally(s.tx, d.Table).parked)
	}
	return n
}

// parkedRecords lists up to limit of them.
func (s snapshot) parkedRecords(limit int) (parked []wire.ParkedKey) {
	for _, d := range s.all {
		for key, reason := range scanWith(store.BucketOf(s.tx, unrenderedBucket).TolerantCursor(), d.Table.prefix(), "") {
			if len(parked) >= limit {
				return parked
			}
			parked = append(parked, wire.ParkedKey{
				Bundle: d.id.Bundle, Dictionary: d.id.Dictionary, Key: strings.Clone(key), Reason: string(reason),
				ValkeyKey: wire.RecordKey(d.id.Bundle, d.id.Dictionary, "*", key),
			})
		}
	}
	return parked
}
