package postgres

import (
	"cmp"
	"context"
	"hash/maphash"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

const (
	// maxRefused bounds the refused rows that are remembered by key. Further ones are only counted.
	maxRefused = 10_000
	// listedRefused is few enough for a report on many dictionaries to fit one message.
	listedRefused = 20
)

// A dictionary is one definition that is being kept in step. Only the session's goroutine uses it.
type dictionary struct {
	id     wire.DictionaryID
	schema *dictschema.Schema
	log    zerolog.Logger

	// source is nil while there is a fault, which is looked into again at retryAt.
	source  *source
	fault   error
	retryAt time.Time
	// inStepWith is the source's digest once a snapshot has passed the prune guard and the slot has
	// every change since. What the source then lacks was really deleted, and needs no guard.
	inStepWith string
	// trace is what the worker shows for as long as only this sync changes the dictionary.
	trace wire.DictTrace
	// restUntil keeps another writer who never stops from having the source read without pause.
	restUntil            time.Time
	changedSinceCompared bool

	// refused has the reason for each row that cannot become a record.
	refused     map[string]string
	moreRefused int
	// logged keeps each pass from naming the same refused rows again.
	logged map[string]string
	// withheld are the keys that the prune guard has kept.
	withheld map[string]struct{}
	// former is needed only for lookups by something else than the key.
	former formerKeys
}

// A row is one of a source's. It is valid until the next is read.
type row struct {
	key string
	// record is nil in a row that only echoes a value that was asked for.
	record []byte
	// texts are the columns of all lookups, and nil where one is null.
	texts [][]byte
}

// rowsOf runs one of the source's statements.
func rowsOf(ctx context.Context, conn *pgx.Conn, statement string, args ...any) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		rows, _ := conn.Query(ctx, statement, args...)
		defer rows.Close()
		for rows.Next() {
			values := rows.RawValues()
			if !yield(row{key: string(values[0]), record: values[1], texts: values[2:]}, nil) {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(row{}, err)
		}
	}
}

// valuesIn returns a row's values for a lookup, unless one is null.
func (s *source) valuesIn(r row, lookup int) (tuple, bool) {
	texts := r.texts
	for _, earlier := range s.lookups[:lookup] {
		texts = texts[len(earlier):]
	}
	var values strings.Builder
	for i, text := range texts[:len(s.lookups[lookup])] {
		if text == nil {
			return "", false
		}
		if i > 0 {
			values.WriteString(tupleSeparator)
		}
		values.Write(text)
	}
	return tuple(values.String()), true
}

// remember notes under which key a row is stored, for the day that it is gone or has another.
func (d *dictionary) remember(r row) {
	if len(d.source.lookups) == 1 {
		return
	}
	key, hasKey := d.source.valuesIn(r, byKey)
	for lookup := byKey + 1; hasKey && lookup < len(d.source.lookups); lookup++ {
		if values, ok := d.source.valuesIn(r, lookup); ok {
			d.former.add(lookup, values, key)
		}
	}
}

// write sends a row, or lists it as refused, in which case its record stays as it was.
func (d *dictionary) write(ctx context.Context, w *client.ChangeWriter, r row) error {
	change := wire.Change{Key: r.key, Data: r.record}
	fault := dictschema.CheckKey(r.key)
	if fault == nil {
		fault = w.Check(change)
	}
	if fault == nil {
		fault = d.schema.Validate(r.record)
	}
	if fault != nil {
		d.refuse(r.key, fault.Error())
		return nil
	}
	return w.Write(ctx, change)
}

const (
	reasonSharedKey = "several rows have this key, and one of them was taken"
	reasonNoKey     = "a row's key is null or empty"
)

func (d *dictionary) refuse(key, reason string) {
	key, reason = wire.Clip(key, wire.MaxRecordKeyBytes), wire.Clip(reason, 300)
	if len(d.refused) == maxRefused {
		d.moreRefused++
		return
	}
	d.refused[key] = reason
	if len(d.refused) <= listedRefused && d.logged[key] != reason {
		if len(d.logged) == maxRefused {
			clear(d.logged)
		}
		d.logged[key] = reason
		d.log.Warn().Str("key", key).Str("reason", reason).Msg("a row is refused")
	}
}

// settle waits until the worker has committed what was written, and lists what it refused.
func (d *dictionary) settle(ctx context.Context, w *client.ChangeWriter) (wire.ChangesOutcome, error) {
	outcome, err := w.Flush(ctx)
	d.trace.LatestChange = cmp.Or(outcome.ChangeID, d.trace.LatestChange)
	for _, failure := range outcome.Failed {
		d.refuse(failure.Key, failure.Reason)
	}
	d.moreRefused += outcome.FailedCount - len(outcome.Failed)
	return outcome, err
}

// refusalsMayBeMended tells of refused rows that are not known by key, so that only a whole
// comparison can take them off the list.
func (d *dictionary) refusalsMayBeMended() bool {
	return d.changedSinceCompared && (d.refused[""] != "" || d.moreRefused > 0)
}

func (d *dictionary) firstRefused() []wire.Failure {
	keys := slices.Sorted(maps.Keys(d.refused))
	failures := []wire.Failure{}
	for _, key := range keys[:min(len(keys), listedRefused)] {
		failures = append(failures, wire.Failure{Key: key, Reason: d.refused[key]})
	}
	return failures
}

// formerKeys tells which keys the rows with given values had when they were last read. It goes by a
// hash of the values, and may so name a key too many, which costs only reading that row again.
type formerKeys struct {
	// first spares the usual case, one row for a value, the memory of a set.
	first map[uint64]tuple
	more  map[uint64]map[tuple]struct{}
}

var formerSeed = maphash.MakeSeed()

func formerHash(lookup int, values tuple) uint64 {
	return maphash.String(formerSeed, string(values)) + uint64(lookup)
}

func newFormerKeys() formerKeys {
	return formerKeys{first: map[uint64]tuple{}, more: map[uint64]map[tuple]struct{}{}}
}

func (f formerKeys) add(lookup int, values, key tuple) {
	hash := formerHash(lookup, values)
	switch first, known := f.first[hash]; {
	case !known:
		f.first[hash] = key
	case first == key:
	case f.more[hash] == nil:
		f.more[hash] = map[tuple]struct{}{key: {}}
	default:
		f.more[hash][key] = struct{}{}
	}
}

// take forgets the keys that it returns. Reading their rows adds those that still hold.
func (f formerKeys) take(lookup int, values tuple) []tuple {
	hash := formerHash(lookup, values)
	first, known := f.first[hash]
	if !known {
		return nil
	}
	keys := append(slices.Collect(maps.Keys(f.more[hash])), first)
	delete(f.first, hash)
	delete(f.more, hash)
	return keys
}
