package firing

import (
	"bytes"
	"fmt"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

// Check verifies that every record can be read, and that the index lists just those that are due or failed.
func Check(tx *bolt.Tx) error {
	index := store.BucketOf(tx, openBucket)
	var open int
	err := store.BucketOf(tx, recordsBucket).ForEach(func(id, value []byte) error {
		r, err := decodeRecord(id, value)
		if err != nil || !r.isOpen() {
			return err
		}
		open++
		if index.Get(openKey(r)) == nil {
			return fmt.Errorf("the index lacks firing %q of trigger %q", r.id, r.trigger)
		}
		return nil
	})
	if listed := index.Len(); err == nil && listed != open {
		return fmt.Errorf("%d firings are due or failed, and the index lists %d", open, listed)
	}
	return err
}

// Describe names what a row of the engine's buckets belongs to, and gives "" for any other.
func Describe(bucket, key []byte) string {
	switch {
	case bytes.Equal(bucket, recordsBucket):
		return fmt.Sprintf("firing %q", key)
	case bytes.Equal(bucket, openBucket):
		_, _, id := splitOpenKey(key)
		return fmt.Sprintf("firing %q", id)
	case bytes.Equal(bucket, sourcesBucket):
		return fmt.Sprintf("the position of the triggers in the stream %q", key)
	}
	return ""
}

// Mend makes the index and the counter fit the records that a repair has saved.
func Mend(tx *bolt.Tx) error {
	index := store.BucketOf(tx, openBucket)
	for _, key := range keysOf(tx, openBucket) {
		if err := index.Delete([]byte(key)); err != nil {
			return err
		}
	}
	var last uint64
	for r := range recordsBefore(tx, "") {
		if r.phase == queued {
			last = max(last, r.sequence)
		}
		if !r.isOpen() {
			continue
		}
		if err := index.Put(openKey(r), nil); err != nil {
			return err
		}
	}
	return store.SetCounter(tx, countLastSequence, last)
}
