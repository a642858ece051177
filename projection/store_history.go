package projection

import (
	"encoding/binary"
	"iter"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// definitionKey stands for the definition in a history. No record has this key.
const definitionKey = ""

// unknownData stands for the data of a record that was damaged. No record has this data.
const unknownData = "?"

// A historyState is where one dictionary's history begins and ends.
type historyState struct {
	// The changes are numbered from 1. Those up to forgotten are gone, and latest is the newest.
	forgotten, latest int64
	// since is the time from which on every change is kept.
	since int64
	// bytes is the size of the changes that are kept.
	bytes int64
	// definition is the latest revision of the definition.
	definition revisionID
	// edits counts the revisions that no sync made, forgotten ones too.
	edits int64
}

// A loggedChange is a change as the history keeps it. Its revisions are rows of their own.
type loggedChange struct {
	wire.DictChange
	number, revisions, bytes int64
}

func (c loggedChange) encode() []byte {
	var reverts wire.ChangeRange
	if c.Reverts != nil {
		reverts = *c.Reverts
	}
	b := appendNumbers(nil, c.revisions, c.bytes, c.Time.UnixNano(), c.EndedAt.UnixNano(),
		int64(c.Created), int64(c.Updated), int64(c.Deleted), oneIf(c.Definition))
	for _, s := range []string{c.ID, c.Actor, c.Reason, reverts.Change, reverts.Through} {
		b = appendText(b, s)
	}
	return b
}

// decodeChange returns a change that outlives the transaction.
func decodeChange(number int64, raw []byte) loggedChange {
	in := reader(append([]byte{}, raw...))
	c := loggedChange{number: number, revisions: in.number(), bytes: in.number()}
	c.Time, c.EndedAt = time.Unix(0, in.number()).UTC(), time.Unix(0, in.number()).UTC()
	c.Created, c.Updated, c.Deleted = int(in.number()), int(in.number()), int(in.number())
	c.Definition = in.number() != 0
	c.ID, c.Actor, c.Reason = in.text(), in.text(), in.text()
	if reverts := (wire.ChangeRange{Change: in.text(), Through: in.text()}); reverts.Change != "" {
		c.Reverts = &reverts
	}
	return c
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

// A revisionID is the number of a change, and the index of a revision within it.
type revisionID struct{ Change, Index int64 }

const revisionIDSize = 8 + 4

func (o ordinal) changeKey(number int64) []byte { return o.serialKey(serial(number)) }

func (id revisionID) appendTo(b []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, uint64(id.Change)), uint32(id.Index))
}

func (o ordinal) revisionKey(id revisionID) []byte {
	return id.appendTo(binary.BigEndian.AppendUint32(make([]byte, 0, ordinalSize+revisionIDSize), uint32(o)))
}

// A revision is what one change did to one key. It stores only the data before: the data after is
// in the key's next revision, or else in the record itself. A load thus copies no data.
type revision struct {
	id, previous revisionID
	key          string
	// deletes means that the record did not exist afterwards.
	deletes bool
	// before is empty if the record did not exist.
	before string
}

func (r revision) appendTo(b []byte) []byte {
	b = appendNumbers(b, r.previous.Change, r.previous.Index, oneIf(r.deletes))
	return append(appendText(b, r.key), r.before...)
}

// decodeRevision takes a row's key without its table. Its strings die with the transaction.
func decodeRevision(id string, raw []byte) revision {
	in := reader(raw)
	r := revision{previous: revisionID{in.number(), in.number()}, deletes: in.number() != 0, key: in.text()}
	r.id = revisionID{int64(binary.BigEndian.Uint64([]byte(id))), int64(binary.BigEndian.Uint32([]byte(id[8:])))}
	r.before = text(in)
	return r
}

// A history reads the past of one dictionary.
type history struct {
	historyState
	d                       *dictionary
	records                 *rows
	changes, ids, revisions store.Bucket
}

func (s snapshot) history(d *dictionary) *history {
	in := reader(store.BucketOf(s.tx, historiesBucket).Get(d.Table.prefix()))
	return &history{
		historyState: historyState{
			forgotten: in.number(), latest: in.number(), since: in.number(), bytes: in.number(),
			definition: revisionID{in.number(), in.number()}, edits: in.number(),
		},
		d: d, records: s.rows(), changes: store.BucketOf(s.tx, changesBucket),
		ids: store.BucketOf(s.tx, changeIDsBucket), revisions: store.BucketOf(s.tx, revisionsBucket),
	}
}

func (ed *edit) saveHistory(table ordinal, h historyState) error {
	raw := appendNumbers(nil, h.forgotten, h.latest, h.since, h.bytes, h.definition.Change, h.definition.Index, h.edits)
	return store.BucketOf(ed.tx, historiesBucket).Put(table.prefix(), raw)
}

func (h *history) change(number int64) loggedChange {
	return decodeChange(number, h.changes.Get(h.d.Table.changeKey(number)))
}

// trace names no change if the latest is damaged.
func (h *history) trace() wire.DictTrace {
	raw, _ := h.changes.Lookup(h.d.Table.changeKey(h.latest))
	return wire.DictTrace{LatestChange: decodeChange(h.latest, raw).ID, Edits: h.edits}
}

// numberOf returns the number of the change with this id, or zero.
func (h *history) numberOf(id string) int64 {
	raw, _ := h.ids.Lookup(h.d.Table.key(id))
	number := new(reader(raw)).number()
	if number <= h.forgotten {
		return 0
	}
	return number
}

// find returns the change with this id, or a not_found.
func (h *history) find(id string) (loggedChange, error) {
	number := h.numberOf(id)
	if number == 0 {
		return loggedChange{}, wire.Errorf(wire.NotFound, "the history of %s has no change %q", h.d.id, id)
	}
	return h.change(number), nil
}

// current returns a key's data now, and its latest revision.
func (h *history) current(key string) (string, revisionID) {
	if key == definitionKey {
		return h.d.definitionJSON(), h.definition
	}
	r, _ := h.records.getOrStub(h.d.Table, key, nil)
	return r.dataOrUnknown(), r.revision
}

func (r record) dataOrUnknown() string {
	if r.damaged {
		return unknownData
	}
	return r.data
}

// back yields a revision and then the earlier ones of the same key, as far as they are kept.
func (h *history) back(from revisionID) iter.Seq[revision] {
	return func(yield func(revision) bool) {
		for id := from; id.Change > h.forgotten; {
			key := h.d.Table.revisionKey(id)
			raw := h.revisions.Get(key)
			if raw == nil {
				return
			}
			r := decodeRevision(text(key[ordinalSize:]), raw)
			if !yield(r) {
				return
			}
			id = r.previous
		}
	}
}

// forward yields the revisions from one on, change by change, to the end of the change last.
func (h *history) forward(from revisionID, last int64) iter.Seq[revision] {
	return func(yield func(revision) bool) {
		c, prefix := h.revisions.Cursor(), text(h.d.Table.prefix())
		for k, raw := c.Seek(h.d.Table.revisionKey(from)); strings.HasPrefix(text(k), prefix); k, raw = c.Next() {
			r := decodeRevision(text(k[ordinalSize:]), raw)
			if r.id.Change > last || !yield(r) {
				return
			}
		}
	}
}
