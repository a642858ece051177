package projection

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

// What a history holds decides what a revert does. So that a store which is rebuilt from the stream
// comes out the same, it depends only on the messages and their times: never on this machine's clock,
// on a flag, or on how messages were grouped into transactions.
const (
	historyAge = 30 * 24 * time.Hour
	// historyBytes of newer changes to the same dictionary make a change be forgotten.
	historyBytes = 256 << 20
	// rowBytes is what a change or a revision counts for beyond its texts.
	rowBytes = 64
	// longestChange is how long messages can join a change. A sender that never varies its changeId
	// would otherwise make one that is never forgotten.
	longestChange = 24 * time.Hour
	// forgetPerMessage bounds the work of the first message after a long pause.
	forgetPerMessage = 256
	// minSweep is how many forgotten revisions a transaction deletes, beyond twice those that it adds.
	minSweep = 1000
)

// changeOf describes the change that a message begins or joins. Without an id from its sender it gets
// one that is the same on every replay.
func changeOf(m *consumer.Message, id string, by wire.Attribution) wire.DictChange {
	if id == "" {
		id = strconv.FormatInt(m.Time.UnixMilli(), 36) + "-" + strconv.FormatUint(m.Sequence, 10)
	}
	return wire.DictChange{ID: id, Time: m.Time, EndedAt: m.Time, Attribution: by}
}

// A changeLog adds the revisions of one message, or of a part of one, to a change.
type changeLog struct {
	*history
	ed     *edit
	change loggedChange
	// stored is the change as it was before, without revisions if it is new.
	stored  loggedChange
	encoded []byte
}

func (ed *edit) openLog(d *dictionary, c wire.DictChange) *changeLog {
	log := &changeLog{history: ed.history(d), ed: ed}
	earlier := log.joinable(c.ID)
	if days := c.Time.Sub(earlier.Time) / longestChange; earlier.ID != "" && days > 0 {
		// No sender's id has a dot, so ids stay unique.
		c.ID += "." + strconv.Itoa(int(days))
		earlier = log.joinable(c.ID)
	}
	if earlier.ID != "" {
		log.stored, log.change = earlier, earlier
		log.change.EndedAt = c.EndedAt
		return log
	}
	size := rowBytes + len(c.ID) + len(c.Actor) + len(c.Reason)
	log.change = loggedChange{DictChange: c, number: log.latest + 1, bytes: int64(size)}
	return log
}

// joinable returns the change with this id. It has no ID if there is none, or if it is damaged.
func (h *history) joinable(id string) loggedChange {
	number := h.numberOf(id)
	raw, _ := h.changes.Lookup(h.d.Table.changeKey(number))
	return decodeChange(number, raw)
}

// add notes that a key's data has changed, and returns its latest revision from now on.
func (log *changeLog) add(key string, previous revisionID, before, after string) (revisionID, error) {
	c := &log.change
	r := revision{id: revisionID{c.number, c.revisions}, previous: previous, key: key, deletes: after == "", before: before}
	c.revisions++
	c.bytes += int64(rowBytes + len(key) + len(before))
	count(&c.ChangeCounts, key, before, after)
	if key == definitionKey {
		log.definition = r.id
	}
	log.encoded = r.appendTo(log.encoded[:0])
	return r.id, log.revisions.Put(log.d.Table.revisionKey(r.id), log.encoded)
}

func count(counts *wire.ChangeCounts, key, before, after string) {
	switch {
	case key == definitionKey:
		counts.Definition = true
	case before == "":
		counts.Created++
	case after == "":
		counts.Deleted++
	default:
		counts.Updated++
	}
}

// save stores the change, if the log has added to it.
func (log *changeLog) save() error {
	c, table := log.change, log.d.Table
	added := c.revisions - log.stored.revisions
	if added == 0 {
		return nil
	}
	if log.stored.revisions == 0 {
		if err := log.ids.Put(table.key(c.ID), appendNumbers(nil, c.number)); err != nil {
			return err
		}
	}
	log.latest = max(log.latest, c.number)
	log.since = cmp.Or(log.since, c.Time.UnixNano())
	log.bytes += c.bytes - log.stored.bytes
	if !c.IsSync() {
		log.edits += added
	}
	log.ed.revised[log.d.id] += int(added)
	return errors.Join(log.changes.Put(table.changeKey(c.number), c.encode()), log.ed.saveHistory(table, log.historyState))
}

// forgetOld ends a message that has added to the history. It forgets the changes that are past the
// limits, but never the latest. Their revisions may be millions, and are left to sweepRevisions.
func (ed *edit) forgetOld(d *dictionary, now time.Time) error {
	h := ed.history(d)
	from := h.forgotten
	for h.forgotten < min(h.latest-1, from+forgetPerMessage) {
		key := d.Table.changeKey(h.forgotten + 1)
		// A damaged change reads as empty and very old.
		raw, _ := h.changes.Lookup(key)
		oldest := decodeChange(h.forgotten+1, raw)
		if now.Sub(oldest.EndedAt) <= historyAge && h.bytes-oldest.bytes < ed.engine.historyBytes {
			break
		}
		if h.numberOf(oldest.ID) == oldest.number {
			if err := h.ids.Delete(d.Table.key(oldest.ID)); err != nil {
				return err
			}
		}
		if err := h.changes.Delete(key); err != nil {
			return err
		}
		h.forgotten++
		h.bytes -= oldest.bytes
		h.since = max(h.since, oldest.EndedAt.UnixNano())
	}
	if h.forgotten == from {
		return nil
	}
	return ed.saveHistory(d.Table, h.historyState)
}

// sweepRevisions deletes some of the revisions of forgotten changes, and the tombstones that only
// led to those.
func (ed *edit) sweepRevisions(d *dictionary, limit int) error {
	h := ed.history(d)
	var deletions []revision
	err := deleteRange(h.revisions, d.Table.prefix(), func(id string, raw []byte) bool {
		r := decodeRevision(id, raw)
		limit--
		if r.id.Change > h.forgotten || limit < 0 {
			return false
		}
		if r.deletes {
			deletions = append(deletions, r)
		}
		return true
	})
	if err != nil {
		return err
	}
	tombstones := store.BucketOf(ed.tx, tombstonesBucket)
	for _, r := range deletions {
		raw, _ := tombstones.Lookup(d.Table.key(r.key))
		left := new(reader(raw)).stub()
		if left.version != nil || left.revision != r.id {
			continue
		}
		if err := tombstones.Delete(d.Table.key(r.key)); err != nil {
			return err
		}
	}
	return nil
}
