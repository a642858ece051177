package tally

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A scale is one length of period. Every run is counted in both, so that a year takes 400 rows a name to read.
type scale struct {
	// letter begins the keys.
	letter byte
	length time.Duration
	// maxNames is how many names a period holds.
	maxNames int
}

var (
	hours  = scale{'h', time.Hour, 500}
	days   = scale{'d', 24 * time.Hour, 2000}
	scales = [...]scale{hours, days}
)

func scaleOf(r wire.TimeRange) scale {
	if r.Step == wire.StepDay {
		return days
	}
	return hours
}

// keptPeriods is how many periods with rows are kept. Going by their number and not by their age means
// that a clock which jumps ahead removes nothing. The two days to spare are for the periods that it leaves.
func (s scale) keptPeriods() int { return int((wire.TrendDays + 2) * days.length / s.length) }

func (s scale) periodAt(ms int64) uint32 { return uint32(ms / s.length.Milliseconds()) }

// A key is a scale's letter, the number of a period since 1970, and a name.
const nameAt = 1 + 4

func (s scale) prefix(period uint32) []byte {
	return binary.BigEndian.AppendUint32(append(make([]byte, 0, 64), s.letter), period)
}

func periodIn(key []byte) uint32 { return binary.BigEndian.Uint32(key[1:]) }

// A table is a bucket of rows by period and name. Its size is bounded whatever names and times come.
type table struct {
	bucket store.Bucket
	// other is the name that takes the smallest rows of a period with too many.
	other string
}

// changes are what a transaction adds to a table. A negative Total takes runs out.
type changes map[change]*row

type change struct {
	hour uint32
	name string
}

func (c changes) row(ms int64, name string) *row {
	key := change{hours.periodAt(ms), name}
	if c[key] == nil {
		c[key] = new(row)
	}
	return c[key]
}

func (t table) apply(c changes) error {
	for _, s := range scales {
		byPeriod := map[uint32]map[string]*row{}
		for key, added := range c {
			period := s.periodAt(int64(key.hour) * time.Hour.Milliseconds())
			if byPeriod[period] == nil {
				byPeriod[period] = map[string]*row{}
			}
			if byPeriod[period][key.name] == nil {
				byPeriod[period][key.name] = new(row)
			}
			byPeriod[period][key.name].add(added)
		}
		if err := t.applyIn(s, byPeriod); err != nil {
			return err
		}
	}
	return nil
}

// applyIn writes in the order of the keys, in any other of which bbolt takes quadratic time.
func (t table) applyIn(s scale, byPeriod map[uint32]map[string]*row) error {
	beganPeriod := false
	for _, period := range slices.Sorted(maps.Keys(byPeriod)) {
		prefix, rows, gainedName := s.prefix(period), byPeriod[period], false
		first, _ := t.bucket.KeyCursor().Seek(prefix)
		beganPeriod = beganPeriod || !bytes.HasPrefix(first, prefix)
		for _, name := range slices.Sorted(maps.Keys(rows)) {
			isNew, err := t.add(prefix, name, rows[name])
			if err != nil {
				return err
			}
			gainedName = gainedName || isNew
		}
		if !gainedName {
			continue
		}
		if err := t.foldSmallest(prefix, s.maxNames); err != nil {
			return err
		}
	}
	if beganPeriod {
		return t.removeOldest(s)
	}
	return nil
}

// add starts a damaged row anew, so that it never stops intake. The store has reported it.
func (t table) add(prefix []byte, name string, added *row) (isNew bool, err error) {
	key := append(slices.Clip(prefix), name...)
	var sum row
	value, _ := t.bucket.Lookup(key)
	if !sum.decode(value) {
		sum, isNew = row{}, true
	}
	if isNew && added.Total < 0 && name != t.other {
		// The runs were folded.
		return t.add(prefix, t.other, added)
	}
	sum.add(added)
	if sum.Total <= 0 {
		return false, t.bucket.Delete(key)
	}
	return isNew, t.bucket.Put(key, sum.appendTo(nil))
}

// foldSmallest leaves a period that has too many names with half as many, those with the most runs.
// So a runtime that gives every run a name of its own cannot crowd out the workflows that matter.
func (t table) foldSmallest(prefix []byte, maxNames int) error {
	keys := t.keys(prefix)
	if len(keys) <= maxNames {
		return nil
	}
	type keyedRow struct {
		key []byte
		row
	}
	rows := make([]*keyedRow, 0, len(keys))
	for _, key := range keys {
		if string(key[nameAt:]) == t.other {
			continue
		}
		r := &keyedRow{key: key}
		value, _ := t.bucket.Lookup(key)
		r.decode(value)
		rows = append(rows, r)
	}
	slices.SortStableFunc(rows, func(a, b *keyedRow) int { return cmp.Or(b.Total-a.Total, b.Failed-a.Failed) })
	var folded row
	var err error
	for _, r := range rows[maxNames/2:] {
		folded.add(&r.row)
		err = errors.Join(err, t.bucket.Delete(r.key))
	}
	folded.workflow = nil
	_, addErr := t.add(prefix, t.other, &folded)
	return errors.Join(err, addErr)
}

func (t table) keys(prefix []byte) (keys [][]byte) {
	c := t.bucket.KeyCursor()
	for key, _ := c.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = c.Next() {
		keys = append(keys, key)
	}
	return keys
}

func (t table) removeOldest(s scale) error {
	var periods []uint32
	c := t.bucket.KeyCursor()
	for key, _ := c.Seek(s.prefix(0)); key != nil && key[0] == s.letter; key, _ = c.Seek(s.prefix(periodIn(key) + 1)) {
		periods = append(periods, periodIn(key))
	}
	for _, period := range periods[:max(0, len(periods)-s.keptPeriods())] {
		for _, key := range t.keys(s.prefix(period)) {
			if err := t.bucket.Delete(key); err != nil {
				return err
			}
		}
	}
	return nil
}

// A storedRow is a row as it lies in a table. Its value is nil if it is damaged.
type storedRow struct {
	// step counts the periods from the start of the range.
	step        int
	name, value []byte
}

// rows yields the rows of a resolved range, by period and name.
func (t table) rows(r wire.TimeRange) iter.Seq[storedRow] {
	return func(yield func(storedRow) bool) {
		s := scaleOf(r)
		first, end := s.periodAt(r.Since), s.prefix(s.periodAt(r.Until))
		c := t.bucket.TolerantCursor()
		for key, value := c.Seek(s.prefix(first)); key != nil && bytes.Compare(key, end) < 0; key, value = c.Next() {
			if !yield(storedRow{int(periodIn(key) - first), key[nameAt:], value}) {
				return
			}
		}
	}
}
