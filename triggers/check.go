package triggers

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/triggers/firing"
)

// Check verifies a trigger store: the history has no gap, its index is complete, and replaying it gives the stored
// triggers. Once a repair has had to leave blanks in the history, it can no longer be replayed.
func Check(tx *bolt.Tx) error {
	replayed, blanks, err := replayHistory(tx)
	if err != nil {
		return err
	}
	var stored int
	err = store.BucketOf(tx, triggersBucket).ForEach(func(id, raw []byte) error {
		stored++
		var t wire.Trigger
		if json.Unmarshal(raw, &t) != nil || t.ID != string(id) || !blanks && !reflect.DeepEqual(t, replayed[t.ID]) {
			return fmt.Errorf("trigger %q is not what its history says", id)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if !blanks && stored != len(replayed) {
		return fmt.Errorf("%d triggers are stored and the history leaves %d", stored, len(replayed))
	}
	return firing.Check(tx)
}

func replayHistory(tx *bolt.Tx) (triggers map[string]wire.Trigger, blanks bool, err error) {
	history, index := store.BucketOf(tx, historyBucket), store.BucketOf(tx, indexBucket)
	triggers = map[string]wire.Trigger{}
	changes := map[string]uint64{}
	var revision uint64
	err = history.ForEach(func(key, raw []byte) error {
		revision++
		var change wire.TriggerChange
		if json.Unmarshal(raw, &change) != nil || change.Revision != revision || !bytes.Equal(key, store.Uint64Key(revision)) {
			return fmt.Errorf("revision %d of the history is missing or damaged", revision)
		}
		changes[change.ID]++
		if !bytes.Equal(index.Get(indexKey(change.ID, changes[change.ID])), key) {
			return fmt.Errorf("the history's index lacks revision %d, of trigger %q", revision, change.ID)
		}
		triggers[change.ID], blanks = change.Trigger, blanks || change.Damaged
		if change.Action == wire.ActionDelete {
			delete(triggers, change.ID)
		}
		return nil
	})
	if indexed := index.Len(); err == nil && (history.Sequence() != revision || uint64(indexed) != revision) {
		err = fmt.Errorf("the set is at revision %d, with %d changes in the history and %d in its index",
			history.Sequence(), revision, indexed)
	}
	return triggers, blanks, err
}

func describe(tx *bolt.Tx, bucket, key []byte) string {
	switch {
	case bytes.Equal(bucket, triggersBucket):
		return describeTrigger(string(key))
	case bytes.Equal(bucket, indexBucket):
		return describeHistory(idOfIndexKey(key))
	case bytes.Equal(bucket, historyBucket) && len(key) == 8:
		if id := indexedIDs(tx)[binary.BigEndian.Uint64(key)]; id != "" {
			return describeHistory(id)
		}
		return "the history of the triggers"
	}
	return firing.Describe(bucket, key)
}

func describeTrigger(id string) string { return fmt.Sprintf("trigger %q", id) }

func describeHistory(id string) string { return "the history of " + describeTrigger(id) }

// indexedIDs says, by the sound rows of the index, which trigger each revision of the set changed.
func indexedIDs(tx *bolt.Tx) map[uint64]string {
	ids := map[uint64]string{}
	c := store.BucketOf(tx, indexBucket).TolerantCursor()
	for key, revision := c.First(); key != nil; key, revision = c.Next() {
		if len(revision) == 8 {
			ids[binary.BigEndian.Uint64(revision)] = idOfIndexKey(key)
		}
	}
	return ids
}

// mend puts a blank in place of each lost change, builds the index anew, and takes a trigger whose row is lost
// from its last change.
func mend(db *store.DB, lost func(what string)) error {
	return db.Update(func(tx *bolt.Tx) error {
		lastChanges, err := mendHistory(tx)
		if err != nil {
			return err
		}
		triggers := store.BucketOf(tx, triggersBucket)
		for _, id := range slices.Sorted(maps.Keys(lastChanges)) {
			last := lastChanges[id]
			switch {
			case id == "" || last.Action == wire.ActionDelete || triggers.Get([]byte(id)) != nil:
			case last.Damaged:
				lost(describeTrigger(id))
			default:
				if err := store.PutJSON(triggers, []byte(id), last.Trigger); err != nil {
					return err
				}
			}
		}
		return firing.Mend(tx)
	})
}

func mendHistory(tx *bolt.Tx) (lastChanges map[string]wire.TriggerChange, err error) {
	history, index, ids := store.BucketOf(tx, historyBucket), store.BucketOf(tx, indexBucket), indexedIDs(tx)
	last := history.Sequence()
	for revision := range ids {
		last = max(last, revision)
	}
	var stale [][]byte
	c := index.KeyCursor()
	for key, _ := c.First(); key != nil; key, _ = c.Next() {
		stale = append(stale, bytes.Clone(key))
	}
	for _, key := range stale {
		if err := index.Delete(key); err != nil {
			return nil, err
		}
	}
	lastChanges = map[string]wire.TriggerChange{}
	counts := map[string]uint64{}
	for revision := uint64(1); revision <= last; revision++ {
		key, change := store.Uint64Key(revision), readChange(tx, revision)
		if change.Damaged {
			change.ID = ids[revision]
			if err := store.PutJSON(history, key, change); err != nil {
				return nil, err
			}
		}
		lastChanges[change.ID] = change
		counts[change.ID]++
		if err := index.Put(indexKey(change.ID, counts[change.ID]), key); err != nil {
			return nil, err
		}
	}
	return lastChanges, history.SetSequence(last)
}
