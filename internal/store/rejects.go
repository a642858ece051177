package store

import (
	"encoding/json"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// MaxRejects is how many rejects a file keeps.
const MaxRejects = 1000

var rejectsBucket = []byte("rejects")

// AddReject records a reject and forgets the oldest beyond MaxRejects.
func AddReject(tx *bolt.Tx, reject wire.Reject) error {
	raw, err := wire.Encode(reject)
	if err != nil {
		return err
	}
	_, err = pushRing(BucketOf(tx, rejectsBucket), raw, MaxRejects)
	return err
}

// Rejects returns up to n of the newest rejects, newest first, and how many are kept.
func (db *DB) Rejects(n int) (rejects []wire.Reject, total int, err error) {
	err = db.View(func(tx *bolt.Tx) error {
		bucket := BucketOf(tx, rejectsBucket)
		total = int(min(bucket.Sequence(), MaxRejects))
		c := bucket.TolerantCursor()
		for k, raw := c.Last(); k != nil && len(rejects) < n; k, raw = c.Prev() {
			if raw == nil {
				rejects = append(rejects, wire.Reject{Reason: "the record of this reject is damaged"})
				continue
			}
			var reject wire.Reject
			if err := json.Unmarshal(raw, &reject); err != nil {
				return err
			}
			rejects = append(rejects, reject)
		}
		return nil
	})
	return rejects, total, err
}

// DeleteReject forgets the reject that was recorded at this time. Rejects still counts it as kept.
func DeleteReject(tx *bolt.Tx, recorded time.Time) error {
	bucket := BucketOf(tx, rejectsBucket)
	c := bucket.TolerantCursor()
	for k, raw := c.Last(); k != nil; k, raw = c.Prev() {
		// A damaged one is listed with the zero time.
		var reject wire.Reject
		_ = json.Unmarshal(raw, &reject)
		if reject.Time.Equal(recorded) {
			return bucket.Delete(k)
		}
	}
	return nil
}

// MergeRejects returns a page of several lists as one, newest first. Each must reach from its newest
// reject to the end of that page.
func MergeRejects(lists []wire.Page[wire.Reject], paging wire.Paging) (wire.Page[wire.Reject], error) {
	return wire.MergePages(lists, paging, func(a, b wire.Reject) int { return b.Time.Compare(a.Time) })
}

// pushRing appends a value to a bucket that keeps the last size of them, and returns the one that fell out.
func pushRing(b Bucket, value []byte, size uint64) (dropped []byte, err error) {
	b.SetFillPercent(1)
	n, err := b.NextSequence()
	if err != nil {
		return nil, err
	}
	if err := b.Put(Uint64Key(n), value); err != nil || n <= size {
		return nil, err
	}
	oldest := Uint64Key(n - size)
	// A damaged value falls out like any other.
	dropped, _ = b.Lookup(oldest)
	return dropped, b.Delete(oldest)
}
