package store

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"

	bolt "go.etcd.io/bbolt"
)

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
	err = rewrite(path, format, func(fresh *DB) error {
		defer func() { after = fresh.Size() }()
		return survive(func() error { return bolt.Compact(fresh.bolt, old.bolt, batchBytes) })
	})
	if err != nil {
		return 0, 0, fmt.Errorf("compact %s: %w", path, err)
	}
	return info.Size(), after, nil
}

// Check verifies a store and changes nothing. An older version is migrated in a copy, which is checked
// in its place.
func (f *Folder) Check(ctx context.Context, format Format, feed func(*bolt.Tx) error, progress Progress) error {
	db, err := OpenReadOnly(f.dir, format)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	if db.version == format.Version {
		return db.Check(feed)
	}
	return f.withScratchLink(format, func(scratch string) error {
		if err := (migrating{ctx: ctx, progress: progress}).migrate(scratch, format); err != nil {
			return err
		}
		migrated, err := OpenReadOnly(scratch, format)
		if err != nil {
			return err
		}
		return errors.Join(migrated.Check(feed), migrated.Close())
	})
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

// readEverything touches every byte, so that a pointer out of the file faults here, where that can be
// recovered from, and not on the goroutine of bbolt's check.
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
		faults++
		if first == nil {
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
	kept, listed := outcomes.Stats().KeyN, order.Stats().KeyN
	if kept != listed {
		return fmt.Errorf("%d outcomes are kept, but %d are listed", kept, listed)
	}
	return nil
}
