package projection

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

var progressKey = []byte("message")

// A progress is how far a message has come that takes several transactions, so that a crash between
// them leaves its effect and its outcome the same.
type progress struct {
	// done counts the accepted changes that were looked at, applied those that took effect, altered those
	// that gave a record other data, and overtaken those whose ifStored did not hold.
	done, applied, altered, overtaken int
	// overtakenKeys are the first of those.
	overtakenKeys []string
	// changeID names the change in the history. It is not stored.
	changeID string
}

func (p *progress) encode() []byte {
	b := appendNumbers(nil, int64(p.done), int64(p.applied), int64(p.altered), int64(p.overtaken))
	for _, key := range p.overtakenKeys {
		b = appendText(b, key)
	}
	return b
}

func decodeProgress(in reader) progress {
	p := progress{done: int(in.number()), applied: int(in.number()), altered: int(in.number()), overtaken: int(in.number())}
	for range min(p.overtaken, wire.MaxOutcomeList) {
		p.overtakenKeys = append(p.overtakenKeys, strings.Clone(in.text()))
	}
	return p
}

func (p *progress) addOvertaken(key string) {
	p.overtaken++
	if len(p.overtakenKeys) < wire.MaxOutcomeList {
		p.overtakenKeys = append(p.overtakenKeys, key)
	}
}

const overtakenReason = "someone changed the record after it was read, and it stays as they left it; try again"

func messageID(m *consumer.Message) []byte {
	return appendNumbers(nil, int64(m.Sequence), m.Time.UnixNano())
}

// progressOf returns what saveProgress stored for this message, or nil.
func (s snapshot) progressOf(m *consumer.Message) []byte {
	rest, same := bytes.CutPrefix(store.BucketOf(s.tx, writerBucket).Get(progressKey), messageID(m))
	if !same {
		return nil
	}
	return rest
}

func (ed *edit) saveProgress(m *consumer.Message, encoded []byte) error {
	return store.BucketOf(ed.tx, writerBucket).Put(progressKey, append(messageID(m), encoded...))
}

func (ed *edit) clearProgress() error { return store.BucketOf(ed.tx, writerBucket).Delete(progressKey) }

// passedOver reports whether the consumer is going to answer a message without the feed, because its
// requestId is invalid or was answered before.
func (s snapshot) passedOver(m *consumer.Message) bool {
	id, err := consumer.RequestID(m.Data)
	return err != nil || id != "" && store.Outcome(s.tx, id) != nil
}

// beginChanges applies a share of a message, unless its last part is going to refuse it or pass over it.
func (ed *edit) beginChanges(m *consumer.Message, list *changeList, share float64) error {
	d, undefined := ed.live(list.bundle, list.dictionary)
	if undefined != nil || ed.passedOver(m) {
		return nil //nolint:nilerr // the last part reports it
	}
	p, err := ed.applyShare(d, m, list, share)
	if err != nil {
		return err
	}
	return ed.saveProgress(m, p.encode())
}

// applyShare goes on with a message's changes, until this share of them is done.
func (ed *edit) applyShare(d *dictionary, m *consumer.Message, list *changeList, share float64) (progress, error) {
	list.check(d)
	p := decodeProgress(ed.progressOf(m))
	start := min(p.done, len(list.accepted))
	p.done = max(start, int(share*float64(len(list.accepted))))
	log := ed.openLog(d, changeOf(m, list.changeID, list.by))
	err := ed.applyChanges(log, list.accepted[start:p.done], &p)
	p.changeID = log.change.ID
	p.altered += int(log.change.revisions - log.stored.revisions)
	return p, err
}

func (ed *edit) changeRecords(m *consumer.Message, list *changeList) (outcome wire.ChangesOutcome, err error) {
	if list.refusal != nil {
		return outcome, list.refusal
	}
	d, err := ed.live(list.bundle, list.dictionary)
	if err != nil {
		return outcome, err
	}
	p, err := ed.applyShare(d, m, list, 1)
	if err != nil {
		return outcome, err
	}
	if err := ed.clearProgress(); err != nil {
		return outcome, err
	}
	outcome = wire.ChangesOutcome{
		Result: wire.Accepted, Applied: p.applied, Stale: len(list.accepted) - p.applied - p.overtaken,
		FailedCount: len(list.changes) - len(list.accepted) + p.overtaken, Failed: slices.Clip(list.failed),
	}
	for _, key := range p.overtakenKeys[:min(len(p.overtakenKeys), wire.MaxOutcomeList-len(list.failed))] {
		outcome.Failed = append(outcome.Failed, failure(key, overtakenReason))
	}
	if skipped := outcome.Stale + outcome.FailedCount; skipped > 0 {
		ed.tx.OnCommit(func() { ed.engine.metrics.skipped.WithLabelValues(d.id.Dictionary).Add(float64(skipped)) })
	}
	if p.altered == 0 {
		return outcome, nil
	}
	outcome.ChangeID = p.changeID
	return outcome, ed.forgetOld(d, m.Time)
}

// applyChanges changes records of the log's dictionary, and counts in p those applied and overtaken.
func (ed *edit) applyChanges(log *changeLog, changes []acceptedChange, p *progress) (err error) {
	d, records := log.d, log.records
	var dirty dirtyKeys
	var delta tally
	var spare []entry
	created := readTally(ed.tx, d.Table).created
	for _, c := range changes {
		before, buried := records.getOrStub(d.Table, c.key, spare)
		spare = before.entries
		if c.version != nil && before.version != nil && *c.version <= *before.version {
			continue
		}
		if c.overtakenBy(before) {
			p.addOvertaken(c.key)
			continue
		}
		p.applied++
		after := c.follow(before)
		if after.exists() && after.serial == 0 {
			delta.created++
			after.serial = serial(created + delta.created)
		}
		if before.data == "" {
			after.segment = after.serial.segment(ed.engine.segmentBits)
		}
		if before.dataOrUnknown() != after.data {
			after.revision, err = log.add(c.key, before.revision, before.dataOrUnknown(), after.data)
			if err != nil {
				return err
			}
		}
		if err := records.replace(d.Table, c.key, before, after, buried); err != nil {
			return err
		}
		delta.records += oneIf(after.exists()) - oneIf(before.exists())
		delta.deleted += oneIf(after.keepsVersion()) - oneIf(before.keepsVersion())
		ed.recordChanged(d, c.key, before, after)
		var released []entry
		if before.damaged {
			released = ed.unindexDamaged(d, c.key)
		}
		released = append(released, ed.reindex(d, after.segment, c.key, before.entries, after.entries)...)
		dirty.add(after.serial, c.key, released)
	}
	return errors.Join(addTally(ed.tx, d.Table, delta), log.save(), ed.enqueue(d, dirty))
}

// follow returns the record that a change leaves in the place of another.
func (c acceptedChange) follow(before record) record {
	after := c.record
	after.serial, after.segment, after.revision = before.serial, before.segment, before.revision
	if c.version == nil {
		// A change without a version keeps the highest so far, so older ones stay stale.
		after.version = before.version
		after.pruned = !after.exists() && (before.exists() || before.pruned)
	}
	return after
}

// keepsVersion reports whether the record is deleted, and its version is remembered.
func (r record) keepsVersion() bool { return !r.exists() && r.version != nil }
