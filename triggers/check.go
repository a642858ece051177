package triggers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Check verifies a trigger store: the history has no gap, its index is complete, and replaying it
// gives the stored triggers and their size.
func Check(tx *bolt.Tx) error {
	for _, name := range Format.Buckets {
		if tx.Bucket(name) == nil {
			return fmt.Errorf("the bucket %q is missing", name)
		}
	}
	replayed, err := replayHistory(tx)
	if err != nil {
		return err
	}
	stored, err := readSet(tx)
	if err != nil {
		return err
	}
	var size uint64
	for _, t := range stored.triggers {
		if !reflect.DeepEqual(t, replayed[t.ID]) || tx.Bucket(triggersBucket).Get([]byte(t.ID)) == nil {
			return fmt.Errorf("trigger %q is not what its history says", t.ID)
		}
		size += uint64(Size(t))
	}
	if len(stored.triggers) != len(replayed) {
		return fmt.Errorf("%d triggers are stored and the history leaves %d", len(stored.triggers), len(replayed))
	}
	if counted := store.Counter(tx, countBytes); counted != size {
		return fmt.Errorf("the triggers take %d bytes and are counted as %d", size, counted)
	}
	return nil
}

func replayHistory(tx *bolt.Tx) (map[string]wire.Trigger, error) {
	history, index := tx.Bucket(historyBucket), tx.Bucket(indexBucket)
	triggers, changes := map[string]wire.Trigger{}, map[string]uint64{}
	var revision uint64
	err := history.ForEach(func(key, raw []byte) error {
		revision++
		var change wire.TriggerChange
		if json.Unmarshal(raw, &change) != nil || change.Revision != revision || !bytes.Equal(key, store.Uint64Key(revision)) {
			return fmt.Errorf("revision %d of the history is missing or damaged", revision)
		}
		changes[change.ID]++
		if !bytes.Equal(index.Get(indexKey(change.ID, changes[change.ID])), key) {
			return fmt.Errorf("the history's index lacks revision %d, of trigger %q", revision, change.ID)
		}
		triggers[change.ID] = change.Trigger
		if change.Action == wire.ActionDelete {
			delete(triggers, change.ID)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if indexed := index.Inspect().KeyN; history.Sequence() != revision || uint64(indexed) != revision {
		return nil, fmt.Errorf("the set is at revision %d, with %d changes in the history and %d in its index", history.Sequence(), revision, indexed)
	}
	return triggers, nil
}
