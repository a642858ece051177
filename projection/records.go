package projection

import (
	"bytes"
	"cmp"
	"fmt"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

var progressKey = []byte("message")

// A progress is how far a message has come that takes several transactions, so that a crash between
// them leaves its effect and its outcome the same.
type progress struct{ done, applied int }

func messageID(m *consumer.Message) []byte {
	return appendNumbers(nil, int64(m.Sequence), m.Time.UnixNano())
}

func (ed *edit) progressOf(m *consumer.Message) progress {
	rest, same := bytes.CutPrefix(ed.tx.Bucket(writerBucket).Get(progressKey), messageID(m))
	if !same {
		return progress{}
	}
	in := reader(rest)
	return progress{int(in.number()), int(in.number())}
}

// beginChanges applies a share of a message, unless its last part is going to refuse it or pass over it.
func (ed *edit) beginChanges(m *consumer.Message, list *changeList, share float64) error {
	id, badID := consumer.RequestID(m.Data)
	d, undefined := ed.live(list.bundle, list.dictionary)
	if takesEffect := badID == nil && undefined == nil && (id == "" || store.Outcome(ed.tx, id) == nil); !takesEffect {
		return nil
	}
	list.check(d)
	p := ed.progressOf(m)
	end := max(p.done, int(share*float64(len(list.accepted))))
	applied, err := ed.applyChanges(d, list.accepted[p.done:end])
	if err != nil {
		return err
	}
	return ed.tx.Bucket(writerBucket).Put(progressKey, appendNumbers(messageID(m), int64(end), int64(p.applied+applied)))
}

func (ed *edit) changeRecords(tx *consumer.Tx, m *consumer.Message, list *changeList) (any, error) {
	if list.refusal != nil {
		return nil, list.refusal
	}
	d, err := ed.live(list.bundle, list.dictionary)
	if err != nil {
		return nil, err
	}
	list.check(d)
	p := ed.progressOf(m)
	applied, err := ed.applyChanges(d, list.accepted[p.done:])
	if err != nil {
		return nil, err
	}
	if applied += p.applied; p.done > 0 {
		if err := ed.tx.Bucket(writerBucket).Delete(progressKey); err != nil {
			return nil, err
		}
	}
	outcome := wire.ChangesOutcome{
		Result: wire.Accepted, Applied: applied, Stale: len(list.accepted) - applied,
		FailedCount: len(list.changes) - len(list.accepted), Failed: list.failed,
	}
	if skipped := outcome.Stale + outcome.FailedCount; skipped > 0 {
		tx.OnCommit(func() { ed.engine.metrics.skipped.WithLabelValues(d.id.Dictionary).Add(float64(skipped)) })
	}
	if outcome.FailedCount > 0 {
		err = tx.Reject(m, fmt.Sprintf("%d of %d changes to %s were refused", outcome.FailedCount, len(list.changes), d.id), list.failed)
	}
	return outcome, err
}

// applyChanges returns how many changes were not stale.
func (ed *edit) applyChanges(d *dictionary, changes []acceptedChange) (applied int, err error) {
	records, tombstones := ed.tx.Bucket(recordsBucket).Cursor(), ed.tx.Bucket(tombstonesBucket).Cursor()
	var dirty dirtyKeys
	var delta tally
	var spare []entry
	for _, c := range changes {
		key := d.Table.key(c.key)
		var before record
		if raw := find(records, key); raw != nil {
			before = decodeRecord(raw, spare)
			spare = before.entries
		} else {
			in := reader(find(tombstones, key))
			before.version = in.version()
		}
		if c.version != nil && before.version != nil && *c.version <= *before.version {
			continue
		}
		applied++
		// A change without a version keeps the highest so far, so older ones stay stale.
		c.version = cmp.Or(c.version, before.version)
		if err := replaceRecord(records.Bucket(), tombstones.Bucket(), key, before, c.record); err != nil {
			return 0, err
		}
		delta.records += int64(min(len(c.data), 1) - min(len(before.data), 1))
		ed.recordChanged(d, c.key, before, c.record)
		dirty.add(c.key, ed.reindex(d, c.key, before.entries, c.entries))
	}
	if err := addTally(ed.tx, d.Table, delta); err != nil {
		return 0, err
	}
	return applied, ed.enqueue(d, dirty)
}

// replaceRecord keeps a record in one of the two buckets, or in neither if it has no data and no version.
func replaceRecord(records, tombstones *bolt.Bucket, key []byte, before, after record) error {
	if after.data == "" {
		if err := records.Delete(key); err != nil || after.version == nil {
			return err
		}
		return tombstones.Put(key, appendVersion(nil, after.version))
	}
	if before.data == "" && before.version != nil {
		if err := tombstones.Delete(key); err != nil {
			return err
		}
	}
	return records.Put(key, after.encode())
}
