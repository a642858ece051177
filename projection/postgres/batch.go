package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A batch is the notices that were waiting. It may end within a transaction: PostgreSQL sends only
// committed ones, and the position moves with their ends.
type batch struct {
	stale        map[*dictionary]*staleRows
	transactions []uint32
	position     pglogrepl.LSN
}

// staleRows are the rows of one source that must be read again.
type staleRows struct {
	// values are by lookup.
	values           map[int]tupleSet
	whole, truncated bool
	since            time.Time
}

type tupleSet map[tuple]struct{}

// gather takes what is waiting behind the first notice, and waits for nothing.
func gather(first notice, waiting <-chan notice) *batch {
	b := &batch{stale: map[*dictionary]*staleRows{}}
	b.add(first)
	for taken := 1; len(waiting) > 0 && taken < maxBatch; taken++ {
		b.add(<-waiting)
	}
	return b
}

func (b *batch) add(n notice) {
	b.position = max(b.position, n.position)
	if n.dictionary == nil {
		return
	}
	if len(b.transactions) == 0 || b.transactions[len(b.transactions)-1] != n.transaction {
		b.transactions = append(b.transactions, n.transaction)
	}
	stale := b.stale[n.dictionary]
	if stale == nil {
		stale = &staleRows{values: map[int]tupleSet{byKey: {}}, since: n.committed}
		b.stale[n.dictionary] = stale
	}
	if n.whole {
		stale.whole, stale.truncated = true, stale.truncated || n.truncated
		return
	}
	if stale.values[n.lookup] == nil {
		stale.values[n.lookup] = tupleSet{}
	}
	stale.values[n.lookup][n.values] = struct{}{}
}

// apply returns when the worker has committed all that the batch tells of.
func (s *session) apply(ctx context.Context, b *batch) error {
	for d, stale := range b.stale {
		s.reporter.fallsBehind(d, stale.since)
	}
	if err := awaitVisible(ctx, s.conn, b.transactions); err != nil {
		return err
	}
	var whole []*dictionary
	for _, d := range s.dictionaries {
		stale := b.stale[d]
		switch {
		case stale == nil || d.source == nil:
		case stale.whole:
			if stale.truncated {
				d.inStepWith = d.source.digest() // Nothing from before is left for the guard to protect.
			}
			whole = append(whole, d)
		default:
			if err := s.isolate(ctx, d, s.readAgain(ctx, d, stale.values)); err != nil {
				return fmt.Errorf("%s: %w", d.id, err)
			}
			s.reporter.catchesUp(d)
		}
	}
	return s.refresh(ctx, whole)
}

// awaitVisible waits until queries see these transactions. Replication can tell of a commit before
// they do: for an instant, or for as long as a synchronous standby takes.
func awaitVisible(ctx context.Context, conn *pgx.Conn, transactions []uint32) error {
	for pause := time.Millisecond; len(transactions) > 0; pause = min(2*pause, time.Second) {
		var next int64
		var running []int64
		err := conn.QueryRow(ctx, `select txid_snapshot_xmax(s), array(select txid_snapshot_xip(s)) from txid_current_snapshot() s`).
			Scan(&next, &running)
		if err != nil {
			return err
		}
		// Replication gives only the low 32 bits of an id, and they wrap around.
		hidden := func(id uint32) bool {
			return int32(id-uint32(next)) >= 0 || slices.ContainsFunc(running, func(r int64) bool { return uint32(r) == id })
		}
		if !slices.ContainsFunc(transactions, hidden) {
			break
		}
		if err := retry.Pause(ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// readAgain finds the keys that the changed rows have or had, and then asks the source for each key.
func (s *session) readAgain(ctx context.Context, d *dictionary, values map[int]tupleSet) error {
	d.changedSinceCompared = true
	keys := values[byKey]
	for lookup := byKey + 1; lookup < len(d.source.lookups); lookup++ {
		if err := s.findKeys(ctx, d, lookup, values[lookup], keys); err != nil {
			return err
		}
	}
	w := s.newWriter(d, wire.SyncedChange)
	defer w.Close()
	for chunk := range slices.Chunk(slices.Sorted(maps.Keys(keys)), maxBatch) {
		if err := s.writeKeys(ctx, d, w, chunk); err != nil {
			return err
		}
	}
	_, err := d.settle(ctx, w)
	return err
}

func (s *session) findKeys(ctx context.Context, d *dictionary, lookup int, values, keys tupleSet) error {
	if len(values) == 0 {
		return nil
	}
	for r, err := range rowsOf(ctx, s.conn, d.source.selectBy(lookup), arraysOf(slices.Collect(maps.Keys(values)))...) {
		if err != nil {
			return err
		}
		if r.record == nil {
			asked, _ := d.source.valuesIn(r, lookup)
			for _, key := range d.former.take(lookup, asked) {
				keys[key] = struct{}{}
			}
		} else if key, hasKey := d.source.valuesIn(r, byKey); hasKey {
			keys[key] = struct{}{}
		} else {
			d.refuse("", reasonNoKey)
		}
	}
	return nil
}

// writeKeys writes the rows that have these keys, and deletes the records of keys that no row has.
func (s *session) writeKeys(ctx context.Context, d *dictionary, w *client.ChangeWriter, keys []tuple) error {
	var asked []string
	found := make(map[string]bool, len(keys))
	for r, err := range rowsOf(ctx, s.conn, d.source.selectBy(byKey), arraysOf(keys)...) {
		if err != nil {
			return err
		}
		if r.record == nil {
			asked = append(asked, r.key)
			continue
		}
		d.remember(r)
		if found[r.key] {
			d.refuse(r.key, reasonSharedKey)
			continue
		}
		found[r.key] = true
		d.forget(r.key)
		if err := d.write(ctx, w, r); err != nil {
			return err
		}
	}
	for _, key := range asked {
		if found[key] {
			continue
		}
		d.forget(key)
		if dictschema.CheckKey(key) != nil {
			continue // It never was a record.
		}
		if err := w.Write(ctx, wire.Change{Key: key, Delete: true}); err != nil {
			return err
		}
	}
	return nil
}

// forget drops what was held against a key, whose row has just been read.
func (d *dictionary) forget(key string) {
	delete(d.refused, wire.Clip(key, wire.MaxRecordKeyBytes))
	delete(d.withheld, key)
}

// arraysOf turns tuples into a statement's arguments: one array for each column.
func arraysOf(tuples []tuple) (arguments []any) {
	columns := make([][]string, strings.Count(string(tuples[0]), tupleSeparator)+1)
	for _, t := range tuples {
		for i, text := range strings.Split(string(t), tupleSeparator) {
			columns[i] = append(columns[i], text)
		}
	}
	for _, column := range columns {
		arguments = append(arguments, column)
	}
	return arguments
}
