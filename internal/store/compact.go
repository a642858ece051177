package store

import (
	"errors"
	"fmt"
	"os"

	bolt "go.etcd.io/bbolt"
)

// Compact rewrites a store without its free pages or anything else that was removed, and returns the
// file's size before and after. The store keeps its id and position. Until the copy is whole, the old
// file stays.
func (f *Folder) Compact(format Format) (before, after int64, err error) {
	path := format.Path(f.dir)
	info, err := os.Stat(path)
	if err != nil {
		return 0, 0, err
	}
	old, err := Open(f.dir, format)
	if err != nil {
		return 0, 0, err
	}
	err = old.purge()
	if err == nil {
		after, err = old.compact()
	}
	if err := errors.Join(err, old.Close()); err != nil {
		return 0, 0, fmt.Errorf("compact %s: %w", path, err)
	}
	return info.Size(), after, nil
}

// compact replaces the store's file by a copy. The store itself is still the old file.
func (db *DB) compact() (size int64, err error) {
	err = rewrite(db.bolt.Path(), db.format, func(fresh *DB) error {
		err := Guard(func() error { return bolt.Compact(fresh.bolt, db.bolt, batchBytes) })
		size = fresh.Size()
		return err
	})
	return size, err
}

// purge clears what was removed out of the rows that are left.
func (db *DB) purge() error {
	if db.format.Purge == nil || db.bolt.IsReadOnly() {
		return nil
	}
	return db.format.Purge(db)
}
