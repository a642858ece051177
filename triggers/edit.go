package triggers

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

// An edit changes triggers in one transaction. It reads no clock and no random source, so a replay of the stream
// gives the same triggers.
type edit struct {
	tx *bolt.Tx
	// before is the set as the transaction found it.
	before *set
	// oldRulesUntil is the time of the last command that version 1 applied. See milestones.
	oldRulesUntil time.Time

	// changed holds each touched trigger as it now is, or nil if it is gone.
	changed map[string]*wire.Trigger
	growth  int
}

func newEdit(tx *bolt.Tx, before *set, oldRulesUntil time.Time) *edit {
	return &edit{tx: tx, before: before, oldRulesUntil: oldRulesUntil, changed: map[string]*wire.Trigger{}}
}

func (e *edit) isOld(m *consumer.Message) bool { return !m.Time.After(e.oldRulesUntil) }

// nextRevision counts every change of the id, those before a deletion too, so that no revision comes twice.
func (e *edit) nextRevision(t wire.Trigger, m *consumer.Message) uint64 {
	if e.isOld(m) {
		return t.Revision + 1
	}
	return max(t.Revision, countChanges(e.tx, t.ID)) + 1
}

func (e *edit) create(c *wire.NewTrigger, m *consumer.Message) (any, error) {
	if _, err := e.realParams(c.Params, nil, m); err != nil {
		return nil, err
	}
	t := wire.Trigger{
		ID: c.ID, Name: c.Name, Topic: c.Topic, Script: c.Script, Params: storedParams(c.Params), Durability: c.Durability,
		Enabled: c.Enabled == nil || *c.Enabled, CreatedAt: m.Time.UTC(), UpdatedAt: m.Time.UTC(),
	}
	if t.ID == "" {
		t.ID = derivedID(m.Sequence, m.Time)
	}
	if _, err := e.find(t.ID); !wire.HasCode(err, wire.NotFound) {
		return nil, wire.Errorf(wire.Conflict, "a trigger with the id %q exists already", t.ID)
	}
	t.Durable = t.Durable || t.Implied()
	t.Revision, t.ActiveSince = e.nextRevision(t, m), activeSince(wire.Trigger{}, t, t.UpdatedAt)
	err := e.write(wire.TriggerChange{Action: wire.ActionCreate, Attribution: c.Attribution, Trigger: t}, m, Size(t))
	return wire.TriggerOutcome{Result: wire.Accepted, Trigger: t}, err
}

// derivedID hashes the time too, because a stream that is made anew repeats its sequence numbers.
func derivedID(sequence uint64, stored time.Time) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d/%d", sequence, stored.UnixNano()))
	return fmt.Sprintf("trg-%x", sum[:6])
}

func (e *edit) update(u *wire.TriggerUpdate, m *consumer.Message) (any, error) {
	before, err := e.findAt(u.ID, u.IfRevision)
	if err != nil {
		return nil, err
	}
	restored := *u
	if restored.Params, err = e.realParams(u.Params, before.Params, m); err != nil {
		return nil, err
	}
	t, err := Updated(before, &restored)
	if err != nil {
		return nil, err
	}
	if e.isOld(m) && u.Params != nil {
		t.Params = storedParams(u.Params)
	}
	changes := Diff(before, t)
	if len(changes) == 0 && bytes.Equal(t.Params, before.Params) {
		return wire.TriggerOutcome{Result: wire.Accepted, Trigger: before, Unchanged: true}, nil
	}
	if err := e.checkSeen(u.IfSeen, before, t); err != nil {
		return nil, err
	}
	t.Revision, t.UpdatedAt, t.ActiveSince = e.nextRevision(t, m), m.Time.UTC(), activeSince(before, t, m.Time.UTC())
	change := wire.TriggerChange{Action: wire.ActionUpdate, Attribution: u.Attribution, Trigger: t, Changes: changes}
	return wire.TriggerOutcome{Result: wire.Accepted, Trigger: t}, e.write(change, m, Size(t)-Size(before))
}

func (e *edit) delete(d *wire.TriggerDeletion, m *consumer.Message) (any, error) {
	t, err := e.findAt(d.ID, d.IfRevision)
	growth := -Size(t)
	switch {
	case wire.HasCode(err, wire.NotFound):
		return wire.DeletionOutcome{Result: wire.Accepted}, nil
	case wire.HasCode(err, wire.Internal):
		// Deleting is the way to be rid of a damaged trigger.
		t, growth = wire.Trigger{ID: d.ID}, 0
	case err != nil:
		return nil, err
	}
	err = e.write(wire.TriggerChange{Action: wire.ActionDelete, Attribution: d.Attribution, Trigger: t}, m, growth)
	return wire.DeletionOutcome{Result: wire.Accepted, Deleted: true}, err
}

// find returns a trigger as the commands so far have left it.
func (e *edit) find(id string) (wire.Trigger, error) {
	t, touched := e.changed[id]
	if !touched {
		t = e.before.byID[id]
	}
	switch {
	case t != nil:
		return *t, nil
	case !touched && slices.Contains(e.before.damaged, id):
		return wire.Trigger{}, wire.Errorf(wire.Internal, "trigger %q is damaged; delete it and make it again", id)
	}
	return wire.Trigger{}, wire.Errorf(wire.NotFound, "there is no trigger with the id %q", wire.Clip(id, maxIDBytes))
}

// findAt is find, provided that the trigger has the expected revision.
func (e *edit) findAt(id string, ifRevision *uint64) (wire.Trigger, error) {
	t, err := e.find(id)
	if err == nil && ifRevision != nil && *ifRevision != t.Revision {
		return t, wire.Errorf(wire.Conflict, "trigger %q is at revision %d, not %d", id, t.Revision, *ifRevision)
	}
	return t, err
}

// write stores a change that makes the set grow by so many bytes, or refuses it and stores nothing.
func (e *edit) write(change wire.TriggerChange, m *consumer.Message, growth int) error {
	size := e.before.size + e.growth + growth
	if size > wire.MaxTriggerSetBytes {
		return wire.Errorf(wire.TooLarge, "all triggers together would take %d bytes and may take %d; delete some or shorten their params",
			size, wire.MaxTriggerSetBytes)
	}
	e.growth += growth
	change.ID, change.Time = change.Trigger.ID, m.Time.UTC()
	if err := appendHistory(e.tx, change); err != nil {
		return err
	}
	triggers := store.BucketOf(e.tx, triggersBucket)
	if change.Action == wire.ActionDelete {
		e.changed[change.ID] = nil
		return triggers.Delete([]byte(change.ID))
	}
	e.changed[change.ID] = &change.Trigger
	return store.PutJSON(triggers, []byte(change.ID), change.Trigger)
}
