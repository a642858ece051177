package projection

import (
	"bytes"
	"cmp"
	"errors"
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
	repeated := id != "" && store.Outcome(ed.tx, id) != nil
	if badID != nil || undefined != nil || repeated {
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
	applied += p.applied
	if p.done > 0 {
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
	records, tombstones := ed.rows(), ed.tx.Bucket(tombstonesBucket).Cursor()
	var dirty dirtyKeys
	var delta tally
	var spare []entry
	created := readTally(ed.tx, d.Table).created
	for _, c := range changes {
		var before record
		if raw := records.get(d.Table, c.key); raw != nil {
			before = decodeRecord(raw, spare)
			spare = before.entries
		} else {
			in := reader(find(tombstones, d.Table.key(c.key)))
			before.version = in.version()
		}
		if c.version != nil && before.version != nil && *c.version <= *before.version {
			continue
		}
		applied++
		// A change without a version keeps the highest so far, so older ones stay stale.
		c.version = cmp.Or(c.version, before.version)
		c.serial, c.segment = before.serial, before.segment
		if before.data == "" && c.data != "" {
			delta.created++
			c.serial = serial(created + delta.created)
			c.segment = c.serial.segment(ed.engine.segmentBits)
		}
		err := errors.Join(records.replace(d.Table, c.key, before, c.record), keepVersion(tombstones.Bucket(), d.Table, c, before))
		if err != nil {
			return 0, err
		}
		delta.records += int64(min(len(c.data), 1) - min(len(before.data), 1))
		ed.recordChanged(d, c.key, before, c.record)
		dirty.add(c.serial, c.key, ed.reindex(d, c.segment, c.key, before.entries, c.entries))
	}
	if err := addTally(ed.tx, d.Table, delta); err != nil {
		return 0, err
	}
	return applied, ed.enqueue(d, dirty)
}

// keepVersion gives a deleted record that has a version a tombstone, until it is created again.
func keepVersion(tombstones *bolt.Bucket, table ordinal, c acceptedChange, before record) error {
	switch {
	case c.data == "" && c.version != nil:
		return tombstones.Put(table.key(c.key), appendVersion(nil, c.version))
	case before.data == "" && before.version != nil:
		return tombstones.Delete(table.key(c.key))
	default:
		return nil
	}
}
