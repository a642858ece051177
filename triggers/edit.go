package triggers

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
)

// An edit carries out the commands of one transaction. It reads no clock and no random source, so
// a replay of the stream gives the same triggers.
type edit struct {
	tx *bolt.Tx
	// changed holds each touched trigger as it now is, or nil if it is gone.
	changed map[string]*wire.Trigger
}

func (e *edit) apply(command any, m *consumer.Message) (any, error) {
	switch c := command.(type) {
	case *wire.NewTrigger:
		return e.create(c, m)
	case *wire.TriggerUpdate:
		return e.update(c, m)
	default:
		return e.delete(c.(*wire.TriggerDeletion), m)
	}
}

func (e *edit) create(c *wire.NewTrigger, m *consumer.Message) (any, error) {
	t := wire.Trigger{
		ID: c.ID, Name: c.Name, Topic: c.Topic, Script: c.Script, Params: storedParams(c.Params),
		Enabled: c.Enabled == nil || *c.Enabled, Revision: 1, CreatedAt: m.Time.UTC(), UpdatedAt: m.Time.UTC(),
	}
	if t.ID == "" {
		t.ID = derivedID(m.Sequence, m.Time)
	}
	if e.tx.Bucket(triggersBucket).Get([]byte(t.ID)) != nil {
		return nil, wire.Errorf(wire.Conflict, "a trigger with the id %q exists already", t.ID)
	}
	err := e.write(wire.TriggerChange{Action: wire.ActionCreate, Attribution: c.Attribution, Trigger: t}, m, Size(t))
	return wire.TriggerOutcome{Result: wire.Accepted, Trigger: t}, err
}

// derivedID hashes the time too, because a stream that is made anew repeats its sequence numbers.
func derivedID(sequence uint64, stored time.Time) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d/%d", sequence, stored.UnixNano()))
	return fmt.Sprintf("trg-%x", sum[:6])
}

func (e *edit) update(u *wire.TriggerUpdate, m *consumer.Message) (any, error) {
	before, err := e.find(u.ID, u.IfRevision)
	if err != nil {
		return nil, err
	}
	t := before
	assign(&t.Name, u.Name)
	assign(&t.Topic, u.Topic)
	assign(&t.Script, u.Script)
	assign(&t.Enabled, u.Enabled)
	if u.Params != nil && !wire.SameJSON(u.Params, t.Params) {
		t.Params = storedParams(u.Params)
	}
	changes := Diff(before, t)
	if len(changes) == 0 {
		return wire.TriggerOutcome{Result: wire.Accepted, Trigger: before, Unchanged: true}, nil
	}
	t.Revision, t.UpdatedAt = t.Revision+1, m.Time.UTC()
	change := wire.TriggerChange{Action: wire.ActionUpdate, Attribution: u.Attribution, Trigger: t, Changes: changes}
	return wire.TriggerOutcome{Result: wire.Accepted, Trigger: t}, e.write(change, m, Size(t)-Size(before))
}

func assign[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

func (e *edit) delete(d *wire.TriggerDeletion, m *consumer.Message) (any, error) {
	t, err := e.find(d.ID, d.IfRevision)
	if wire.HasCode(err, wire.NotFound) {
		return wire.DeletionOutcome{Result: wire.Accepted}, nil
	}
	if err != nil {
		return nil, err
	}
	err = e.write(wire.TriggerChange{Action: wire.ActionDelete, Attribution: d.Attribution, Trigger: t}, m, -Size(t))
	return wire.DeletionOutcome{Result: wire.Accepted, Deleted: true}, err
}

// find returns the trigger that a command is about, provided that it has the expected revision.
func (e *edit) find(id string, ifRevision *uint64) (t wire.Trigger, err error) {
	raw := e.tx.Bucket(triggersBucket).Get([]byte(id))
	if raw == nil {
		return t, wire.Errorf(wire.NotFound, "there is no trigger with the id %q", wire.Clip(id, maxIDBytes))
	}
	if err := json.Unmarshal(raw, &t); err != nil {
		return t, fmt.Errorf("trigger %q: %w", id, err)
	}
	if ifRevision != nil && *ifRevision != t.Revision {
		return t, wire.Errorf(wire.Conflict, "trigger %q is at revision %d, not %d", id, t.Revision, *ifRevision)
	}
	return t, nil
}

// write stores a change that makes the set grow by so many bytes, or refuses it and stores nothing.
func (e *edit) write(change wire.TriggerChange, m *consumer.Message, growth int) error {
	size := int(store.Counter(e.tx, countBytes)) + growth
	if size > wire.MaxTriggerSetBytes {
		return wire.Errorf(wire.TooLarge, "all triggers together would take %d bytes and may take %d; delete some or shorten their params",
			size, wire.MaxTriggerSetBytes)
	}
	change.ID, change.Time = change.Trigger.ID, m.Time.UTC()
	if err := errors.Join(store.Count(e.tx, countBytes, growth), appendHistory(e.tx, change)); err != nil {
		return err
	}
	if change.Action == wire.ActionDelete {
		e.changed[change.ID] = nil
		return e.tx.Bucket(triggersBucket).Delete([]byte(change.ID))
	}
	e.changed[change.ID] = &change.Trigger
	return putJSON(e.tx.Bucket(triggersBucket), []byte(change.ID), change.Trigger)
}

func putJSON(b *bolt.Bucket, key []byte, v any) error {
	raw, err := wire.Encode(v)
	if err != nil {
		return err
	}
	return b.Put(key, raw)
}
