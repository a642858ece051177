package triggers

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// maxPageBytes ends a page of history early, which bounds the memory of a query.
const maxPageBytes = 1 << 20

// setRevision counts the changes to the set.
func setRevision(tx *bolt.Tx) uint64 { return store.BucketOf(tx, historyBucket).Sequence() }

// appendHistory gives a change the set's next revision and records it.
func appendHistory(tx *bolt.Tx, change wire.TriggerChange) (err error) {
	history := store.BucketOf(tx, historyBucket)
	history.SetFillPercent(1)
	if change.Revision, err = history.NextSequence(); err != nil {
		return err
	}
	key := store.Uint64Key(change.Revision)
	if err := store.BucketOf(tx, indexBucket).Put(indexKey(change.ID, countChanges(tx, change.ID)+1), key); err != nil {
		return err
	}
	return store.PutJSON(history, key, change)
}

// indexKey names the nth change of an id, counted from 1. The numbers have no gaps, so both a total
// and a page at any offset are found without a scan.
func indexKey(id string, n uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte(id+"\x00"), n)
}

func idOfIndexKey(key []byte) string { return string(key[:max(len(key)-9, 0)]) }

func countChanges(tx *bolt.Tx, id string) uint64 {
	c := store.BucketOf(tx, indexBucket).KeyCursor()
	c.Seek(indexKey(id, math.MaxUint64))
	last, _ := c.Prev()
	if n, ok := bytes.CutPrefix(last, []byte(id+"\x00")); ok && len(n) == 8 {
		return binary.BigEndian.Uint64(n)
	}
	return 0
}

// readChange returns the change that made a revision of the set. One that cannot be read is marked as damaged.
func readChange(tx *bolt.Tx, revision uint64) (change wire.TriggerChange) {
	raw, _ := store.BucketOf(tx, historyBucket).Lookup(store.Uint64Key(revision))
	if json.Unmarshal(raw, &change) != nil {
		return wire.TriggerChange{Revision: revision, Damaged: true}
	}
	return change
}

// readChangeOf is readChange for the nth change of an id.
func readChangeOf(tx *bolt.Tx, id string, n uint64) wire.TriggerChange {
	revision, found := revisionOf(tx, id, n)
	if !found {
		return wire.TriggerChange{ID: id, Damaged: true}
	}
	change := readChange(tx, revision)
	change.ID = id
	return change
}

// revisionOf returns the set's revision after the nth change of an id.
func revisionOf(tx *bolt.Tx, id string, n uint64) (revision uint64, found bool) {
	key, _ := store.BucketOf(tx, indexBucket).Lookup(indexKey(id, n))
	if len(key) != 8 {
		return 0, false
	}
	return binary.BigEndian.Uint64(key), true
}

func readHistory(tx *bolt.Tx, req wire.HistoryRequest) (page wire.Page[wire.TriggerChange], err error) {
	offset, limit, err := req.Window()
	if err != nil {
		return page, err
	}
	total, read := setRevision(tx), func(n uint64) wire.TriggerChange { return readChange(tx, n) }
	if req.ID != "" {
		total, read = countChanges(tx, req.ID), func(n uint64) wire.TriggerChange { return readChangeOf(tx, req.ID, n) }
	}
	page.Items, page.TotalCount = []wire.TriggerChange{}, int(total)
	for n, size := page.TotalCount-offset, 0; n > 0 && len(page.Items) < limit && size < maxPageBytes; n-- {
		change := read(uint64(n))
		page.Items, size = append(page.Items, change), size+Size(change.Trigger)+len(change.Reason)
	}
	return page, nil
}
