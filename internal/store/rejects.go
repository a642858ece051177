package store

import (
	"encoding/json"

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
	_, err = pushRing(tx.Bucket(rejectsBucket), raw, MaxRejects)
	return err
}

// Rejects returns up to n of the newest rejects, newest first, and how many are kept.
func (db *DB) Rejects(n int) (rejects []wire.Reject, total int, err error) {
	err = db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(rejectsBucket)
		total = int(min(bucket.Sequence(), MaxRejects))
		c := bucket.Cursor()
		for k, raw := c.Last(); k != nil && len(rejects) < n; k, raw = c.Prev() {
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

// pushRing appends a value to a bucket that keeps the last size of them, and returns the one that fell out.
func pushRing(b *bolt.Bucket, value []byte, size uint64) (dropped []byte, err error) {
	b.FillPercent = 1
	n, err := b.NextSequence()
	if err != nil {
		return nil, err
	}
	if err := b.Put(Uint64Key(n), value); err != nil || n <= size {
		return nil, err
	}
	oldest := Uint64Key(n - size)
	return b.Get(oldest), b.Delete(oldest)
}
