package triggers

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A set is all triggers at one revision, oldest first. It is never changed, so queries share it.
type set struct {
	revision uint64
	triggers []wire.Trigger
}

func readSet(tx *bolt.Tx) (*set, error) {
	s := &set{revision: tx.Bucket(historyBucket).Sequence()}
	err := tx.Bucket(triggersBucket).ForEach(func(id, raw []byte) error {
		var t wire.Trigger
		if err := json.Unmarshal(raw, &t); err != nil {
			return fmt.Errorf("trigger %q: %w", id, err)
		}
		s.triggers = append(s.triggers, t)
		return nil
	})
	slices.SortFunc(s.triggers, oldestFirst)
	return s, err
}

// with returns the set after changes, in which nil stands for a deleted trigger.
func (s *set) with(changed map[string]*wire.Trigger, revision uint64) *set {
	next := make([]wire.Trigger, 0, len(s.triggers)+len(changed))
	for _, t := range s.triggers {
		if _, ok := changed[t.ID]; !ok {
			next = append(next, t)
		}
	}
	for _, t := range changed {
		if t != nil {
			next = append(next, *t)
		}
	}
	slices.SortFunc(next, oldestFirst)
	return &set{revision: revision, triggers: next}
}

func oldestFirst(a, b wire.Trigger) int {
	return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
}

// Size is what a trigger counts toward wire.MaxTriggerSetBytes: its JSON and a comma, with the
// worker's own fields at their longest, so that a full set never refuses to switch a trigger off.
func Size(t wire.Trigger) int {
	longest := time.Unix(0, 1).UTC()
	t.Enabled, t.Revision, t.CreatedAt, t.UpdatedAt, t.UnknownScript = false, math.MaxUint32, longest, longest, false
	if t.ID == "" {
		t.ID = derivedID(0, longest)
	}
	encoded, _ := wire.Encode(t)
	return len(encoded) + len(",")
}
