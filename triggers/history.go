package triggers

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// maxPageBytes ends a page of history early, which bounds the memory of a query.
const maxPageBytes = 1 << 20

// appendHistory gives a change the set's next revision and records it.
func appendHistory(tx *bolt.Tx, change wire.TriggerChange) (err error) {
	history, index := tx.Bucket(historyBucket), tx.Bucket(indexBucket)
	history.FillPercent = 1
	if change.Revision, err = history.NextSequence(); err != nil {
		return err
	}
	key := store.Uint64Key(change.Revision)
	if err := index.Put(indexKey(change.ID, countChanges(index, change.ID)+1), key); err != nil {
		return err
	}
	return putJSON(history, key, change)
}

// indexKey names the nth change of an id, counted from 1. The numbers have no gaps, so both a total
// and a page at any offset are found without a scan.
func indexKey(id string, n uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte(id+"\x00"), n)
}

func countChanges(index *bolt.Bucket, id string) uint64 {
	c := index.Cursor()
	c.Seek(indexKey(id, math.MaxUint64))
	last, _ := c.Prev()
	if n, ok := bytes.CutPrefix(last, []byte(id+"\x00")); ok && len(n) == 8 {
		return binary.BigEndian.Uint64(n)
	}
	return 0
}

func readHistory(tx *bolt.Tx, req wire.HistoryRequest) (page wire.Page[wire.TriggerChange], err error) {
	offset, limit, err := req.Window()
	if err != nil {
		return page, err
	}
	history, index := tx.Bucket(historyBucket), tx.Bucket(indexBucket)
	total, keyOf := history.Sequence(), store.Uint64Key
	if req.ID != "" {
		total = countChanges(index, req.ID)
		keyOf = func(n uint64) []byte { return index.Get(indexKey(req.ID, n)) }
	}
	page.Items, page.TotalCount = []wire.TriggerChange{}, int(total)
	for n, size := page.TotalCount-offset, 0; n > 0 && len(page.Items) < limit && size < maxPageBytes; n-- {
		raw := history.Get(keyOf(uint64(n)))
		var change wire.TriggerChange
		if err := json.Unmarshal(raw, &change); err != nil {
			return page, fmt.Errorf("read the trigger history: %w", err)
		}
		page.Items, size = append(page.Items, change), size+len(raw)
	}
	return page, nil
}
