package store

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	bolt "go.etcd.io/bbolt"
)

// compactBatch bounds the memory of a compaction.
const compactBatch = 32 << 20

// Compact rewrites a store without its free pages, and returns the file's size before and after. The
// store keeps its id and position. Until the copy is whole, the old file stays.
func (f *Folder) Compact(format Format) (before, after int64, err error) {
	old, err := OpenReadOnly(f.dir, format)
	if err != nil {
		return 0, 0, err
	}
	defer func() { _ = old.Close() }()
	path := format.Path(f.dir)
	info, err := os.Stat(path)
	if err != nil {
		return 0, 0, err
	}
	err = replaceFile(path, func(draft *os.File) error {
		// The draft is synced once, at the end.
		fresh, err := openFile(draft.Name(), format, bolt.Options{NoSync: true, NoGrowSync: true})
		if err != nil {
			return err
		}
		if err := survive(func() error { return bolt.Compact(fresh.bolt, old.bolt, compactBatch) }); err != nil {
			return errors.Join(err, fresh.Close())
		}
		after = fresh.Size()
		return errors.Join(fresh.Close(), draft.Truncate(after))
	})
	if err != nil {
		return 0, 0, fmt.Errorf("compact %s: %w", path, err)
	}
	return info.Size(), after, nil
}

// Check runs bbolt's own check, then that of the shared buckets and then the feed's. No writer may run
// meanwhile.
func (db *DB) Check(feed func(*bolt.Tx) error) error {
	return db.viewSuspect(func(tx *bolt.Tx) error {
		for _, check := range []func(*bolt.Tx) error{readEverything, checkPages, checkShared, feed} {
			if err := check(tx); err != nil {
				return err
			}
		}
		return nil
	})
}

// readEverything meets a pointer that leaves the file here, where that can be survived. bbolt's check
// runs on a goroutine of its own.
func readEverything(tx *bolt.Tx) error {
	var read func(name []byte, b *bolt.Bucket) error
	read = func(_ []byte, b *bolt.Bucket) error {
		return b.ForEach(func(key, value []byte) error {
			_, _ = crc32.ChecksumIEEE(key), crc32.ChecksumIEEE(value)
			if value == nil {
				return read(key, b.Bucket(key))
			}
			return nil
		})
	}
	return tx.ForEach(read)
}

func checkPages(tx *bolt.Tx) (first error) {
	var faults int
	for err := range tx.Check() {
		if faults++; first == nil {
			first = err
		}
	}
	if faults > 1 {
		return fmt.Errorf("%w, and %d more faults", first, faults-1)
	}
	return first
}

func checkShared(tx *bolt.Tx) error {
	position, err := ReadPosition(tx)
	if err != nil {
		return fmt.Errorf("the position cannot be read: %w", err)
	}
	if position.Settled > position.Sequence {
		return fmt.Errorf("message %d is settled, but only %d is applied", position.Settled, position.Sequence)
	}
	outcomes, order := tx.Bucket(outcomesBucket), tx.Bucket(outcomeOrderBucket)
	if kept, listed := outcomes.Stats().KeyN, order.Stats().KeyN; kept != listed {
		return fmt.Errorf("%d outcomes are kept, but %d are listed", kept, listed)
	}
	return nil
}
