package firing

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

var (
	// recordsBucket maps a firing's id to its record.
	recordsBucket = []byte("firings")
	// openBucket has an openKey, with no value, for each record that is due or failed.
	openBucket = []byte("firings-open")
	// sourcesBucket maps the name of a stream that events are read from to its source.
	sourcesBucket = []byte("event-sources")
	// schedulesBucket maps a queue's name to the last scheduled time that fired.
	schedulesBucket = []byte("schedules")
	// erasedBucket maps the id of a firing to its erasure.
	erasedBucket = []byte("firings-erased")
	// stateBucket has the progress under progressKey, and the latest loss under lossKey.
	stateBucket = []byte("firings-state")
)

const (
	progressKey = "progress"
	lossKey     = "loss"
	// countLastSequence is the highest sequence in DAG_FIRINGS that a record has.
	countLastSequence = "firings.last-sequence"
)

// Buckets are the engine's part of triggers.db.
var Buckets = [][]byte{recordsBucket, openBucket, sourcesBucket, schedulesBucket, erasedBucket, stateBucket}

func openPrefix(p phase, queue string) []byte { return []byte(string(p) + queue + " ") }

func openKey(r *record) []byte { return append(openPrefix(r.phase, r.queue), r.id...) }

func splitOpenKey(key []byte) (p phase, queue, id string) {
	queue, id, _ = strings.Cut(string(key[1:]), " ")
	return phase(key[0]), queue, id
}

func (r *record) isOpen() bool { return r.phase == due || r.phase == failed }

// openIDs yields the ids of a queue's due or failed records, oldest first.
func openIDs(tx *bolt.Tx, p phase, queue string) iter.Seq[string] {
	return func(yield func(string) bool) {
		prefix, c := openPrefix(p, queue), store.BucketOf(tx, openBucket).KeyCursor()
		for key, _ := c.Seek(prefix); bytes.HasPrefix(key, prefix); key, _ = c.Next() {
			if !yield(string(key[len(prefix):])) {
				return
			}
		}
	}
}

// getRecord returns nil if there is none, and an error if it is damaged.
func getRecord(tx *bolt.Tx, id string) (*record, error) {
	value, err := store.BucketOf(tx, recordsBucket).Lookup([]byte(id))
	if value == nil {
		return nil, err
	}
	return decodeRecord([]byte(id), value)
}

// recordsBefore yields the sound records whose ids are below a given one, or all for none, newest first.
func recordsBefore(tx *bolt.Tx, id string) iter.Seq[*record] {
	return func(yield func(*record) bool) {
		for row := range rowsBefore(tx, id) {
			r, err := decodeRecord(row.key, row.value)
			if err == nil && !yield(r) {
				return
			}
		}
	}
}

// A row is a stored record of which only the phase, the sequence, the trigger and the queue have been decoded.
type row struct {
	record
	key, value []byte
}

// rowsBefore is recordsBefore for a pass over all records. It allocates nothing for each: a row lasts until the next.
func rowsBefore(tx *bolt.Tx, id string) iter.Seq[*row] {
	return func(yield func(*row) bool) {
		var r row
		names := map[string]string{}
		name := func(d *decoder) string {
			raw := d.bytes()
			known, found := names[string(raw)]
			if !found {
				known = string(raw)
				names[known] = known
			}
			return known
		}
		c := store.BucketOf(tx, recordsBucket).TolerantCursor()
		key, value := c.Last()
		if id != "" && string(key) >= id {
			c.Seek([]byte(id))
			key, value = c.Prev()
		}
		for ; key != nil; key, value = c.Prev() {
			if len(value) == 0 {
				continue
			}
			d := decoder{rest: value[1:]}
			r.key, r.value, r.phase = key, value, phase(value[0])
			r.sequence, r.size, r.trigger, r.queue = d.number(), int(d.number()), name(&d), name(&d)
			if !d.short && !yield(&r) {
				return
			}
		}
	}
}

// failedRows yields the sound records that have failed, newest first, and reads no others.
func failedRows(tx *bolt.Tx) iter.Seq[*row] {
	return func(yield func(*row) bool) {
		var ids []string
		c := store.BucketOf(tx, openBucket).KeyCursor()
		for key, _ := c.Seek([]byte{byte(failed)}); key != nil && phase(key[0]) == failed; key, _ = c.Next() {
			_, _, id := splitOpenKey(key)
			ids = append(ids, id)
		}
		slices.Sort(ids)
		records := store.BucketOf(tx, recordsBucket).Cursor()
		for _, id := range slices.Backward(ids) {
			key := []byte(id)
			value, _ := records.Lookup(key)
			r, err := decodeRecord(key, value)
			if err == nil && !yield(&row{*r, key, value}) {
				return
			}
		}
	}
}

// putRecords stores records, each in place of any with its id.
func (e *Engine) putRecords(tx *bolt.Tx, records ...*record) error {
	all, open := store.BucketOf(tx, recordsBucket), store.BucketOf(tx, openBucket)
	all.SetFillPercent(1)
	keepErased(tx, records)
	existing := all.Cursor()
	var encoded []byte
	var last uint64
	var weight int
	var anyDue bool
	for _, r := range records {
		id := []byte(r.id)
		if old, damage := existing.Lookup(id); old != nil || damage != nil {
			if err := unlist(tx, r.queue, r.id); err != nil {
				return err
			}
		}
		if r.isOpen() {
			if err := open.Put(openKey(r), nil); err != nil {
				return err
			}
		}
		encoded = r.encode(encoded[:0])
		if err := all.Put(id, encoded); err != nil {
			return err
		}
		if r.phase == queued {
			last = max(last, r.sequence)
		}
		weight, anyDue = weight+r.weight(), anyDue || r.phase == due
	}
	tx.OnCommit(func() {
		e.untrimmed.Add(int64(weight))
		if anyDue {
			e.dispatchNow.send()
		}
	})
	if last <= store.Counter(tx, countLastSequence) {
		return nil
	}
	return store.SetCounter(tx, countLastSequence, last)
}

// unlist takes a firing out of the index of those that are due or failed.
func unlist(tx *bolt.Tx, queue, id string) error {
	for _, p := range []phase{due, failed} {
		if err := store.BucketOf(tx, openBucket).Delete(append(openPrefix(p, queue), id...)); err != nil {
			return err
		}
	}
	return nil
}

// rewriteRecords offers every record to change, and stores those for which that returns true. It takes many
// transactions, so that other writers get their turns.
func (e *Engine) rewriteRecords(change func(*record) bool) error {
	const rowsAtOnce, bytesAtOnce = 20_000, 4 << 20
	for before, more := "", true; more; {
		err := e.config.Store.Update(func(tx *bolt.Tx) error {
			var changed []*record
			var rows, weight int
			more = false
			for r := range recordsBefore(tx, before) {
				if change(r) {
					changed, weight = append(changed, r), weight+r.weight()
				}
				rows++
				if rows == rowsAtOnce || weight > bytesAtOnce {
					before, more = r.id, true
					break
				}
			}
			return e.putRecords(tx, changed...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// getJSON takes a damaged row for an absent one. Each of these rows only keeps work from being done again, and
// the next write mends it.
func getJSON[T any](tx *bolt.Tx, bucket []byte, key string) (value T, found bool) {
	raw, _ := store.BucketOf(tx, bucket).Lookup([]byte(key))
	found = raw != nil && json.Unmarshal(raw, &value) == nil
	return value, found
}

func putJSON[T any](tx *bolt.Tx, bucket []byte, key string, value T) error {
	return store.PutJSON(store.BucketOf(tx, bucket), []byte(key), value)
}

func keysOf(tx *bolt.Tx, bucket []byte) (keys []string) {
	c := store.BucketOf(tx, bucket).KeyCursor()
	for key, _ := c.First(); key != nil; key, _ = c.Next() {
		keys = append(keys, string(key))
	}
	return keys
}
