package triggers

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A set is all triggers at one revision. It is never changed, so queries share it.
type set struct {
	revision uint64
	// triggers are oldest first.
	triggers []wire.Trigger
	byID     map[string]*wire.Trigger
	// size is the sum of Size over the triggers.
	size int
	// damaged has the ids of the triggers that cannot be read.
	damaged []string
}

func newSet(revision uint64, triggers []wire.Trigger, size int, damaged []string) *set {
	slices.SortFunc(triggers, oldestFirst)
	s := &set{revision, triggers, make(map[string]*wire.Trigger, len(triggers)), size, damaged}
	for i, t := range triggers {
		s.byID[t.ID] = &triggers[i]
	}
	return s
}

func readSet(tx *bolt.Tx) *set {
	triggers, damaged := readTriggers(tx)
	var size int
	for _, t := range triggers {
		size += Size(t)
	}
	return newSet(setRevision(tx), triggers, size, damaged)
}

// readTriggers takes a trigger whose row is damaged from the history, whose last change of it is a whole copy.
func readTriggers(tx *bolt.Tx) (triggers []wire.Trigger, damaged []string) {
	c := store.BucketOf(tx, triggersBucket).TolerantCursor()
	for key, raw := c.First(); key != nil; key, raw = c.Next() {
		var t wire.Trigger
		if json.Unmarshal(raw, &t) != nil {
			last := readChangeOf(tx, string(key), countChanges(tx, string(key)))
			if last.Damaged {
				damaged = append(damaged, string(key))
				continue
			}
			t = last.Trigger
		}
		triggers = append(triggers, t)
	}
	return triggers, damaged
}

// after returns the set that an edit of it has left.
func (s *set) after(e *edit) *set {
	touched := func(id string) bool {
		_, found := e.changed[id]
		return found
	}
	next := slices.DeleteFunc(slices.Clone(s.triggers), func(t wire.Trigger) bool { return touched(t.ID) })
	for _, t := range e.changed {
		if t != nil {
			next = append(next, *t)
		}
	}
	return newSet(setRevision(e.tx), next, s.size+e.growth, slices.DeleteFunc(slices.Clone(s.damaged), touched))
}

func oldestFirst(a, b wire.Trigger) int {
	return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
}

// Size is what a trigger counts toward wire.MaxTriggerSetBytes: its JSON and a comma, with the
// worker's own fields at their longest, so that a full set never refuses to switch a trigger off. The names of
// consumers are not counted: they add less than a quarter, for which a reply of 1 MiB has room.
func Size(t wire.Trigger) int {
	longest := time.Unix(0, 1).UTC()
	t = wire.Trigger{
		ID: cmp.Or(t.ID, derivedID(0, longest)), Name: t.Name, Topic: t.Topic, Script: t.Script, Params: t.Params,
		Revision: math.MaxUint32, CreatedAt: longest, UpdatedAt: longest, Durability: t.Durability,
	}
	encoded, _ := wire.Encode(t)
	return len(encoded) + len(",")
}

// storedTriggers is how the firing engine reads the triggers.
type storedTriggers struct{}

func (storedTriggers) Revision(tx *bolt.Tx) uint64 { return setRevision(tx) }

func (storedTriggers) Timelines(tx *bolt.Tx, since time.Time) (timelines [][]wire.Trigger, whole bool) {
	triggers, damaged := readTriggers(tx)
	slices.SortFunc(triggers, oldestFirst)
	for _, t := range triggers {
		timelines = append(timelines, timelineOf(tx, t, since))
	}
	return timelines, len(damaged) == 0
}

// timelineOf passes over a version that is damaged, so that the one before it judges its events.
func timelineOf(tx *bolt.Tx, t wire.Trigger, since time.Time) []wire.Trigger {
	versions := []wire.Trigger{t}
	if !t.UpdatedAt.After(since) {
		return versions
	}
	for n := countChanges(tx, t.ID); n > 1 && t.UpdatedAt.After(since); n-- {
		earlier := readChangeOf(tx, t.ID, n-1)
		if earlier.Damaged {
			continue
		}
		if !earlier.Trigger.CreatedAt.Equal(t.CreatedAt) {
			break
		}
		t = earlier.Trigger
		versions = append(versions, t)
	}
	return versions
}
