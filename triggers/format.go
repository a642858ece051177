package triggers

import (
	"encoding/json"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/triggers/firing"
)

var (
	// triggersBucket maps an id to its wire.Trigger.
	triggersBucket = []byte("triggers")
	// historyBucket maps a revision of the set to its wire.TriggerChange. Its sequence is the revision.
	historyBucket = []byte("history")
	// indexBucket maps an indexKey to a key of historyBucket.
	indexBucket = []byte("history-by-id")
)

// Format is the layout of triggers.db.
var Format = store.Format{
	Name: "triggers", Version: 2,
	Buckets:    append([][]byte{triggersBucket, historyBucket, indexBucket}, firing.Buckets...),
	Migrations: []store.Migration{{From: 1, Run: migrateFromVersion1}},
	Check:      Check, Describe: describe, Mend: mend,
}

// migrateFromVersion1 keeps the rows as they are. They gain checksums, and the buckets of firings start empty.
func migrateFromVersion1(m *store.Migrator) error {
	for _, bucket := range [][]byte{triggersBucket, historyBucket} {
		err := m.Copy(bucket, func(key, value []byte) ([]byte, []byte, error) {
			if json.Valid(value) {
				return key, value, nil
			}
			return nil, nil, m.Skip(describe(m.Old, bucket, key), errors.New("it is not JSON"))
		})
		if err != nil {
			return fmt.Errorf("copy the bucket %q: %w", bucket, err)
		}
	}
	if err := m.Copy(indexBucket, nil); err != nil {
		return err
	}
	// Version 1 counted the size of the set, which is now worked out when it is read.
	return m.New.Update(func(tx *bolt.Tx) error { return store.SetCounter(tx, "triggers.bytes", 0) })
}
