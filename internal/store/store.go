// Package store is one feed's bbolt file: its format version and identity, its position in the
// stream, its rejects, counters and remembered outcomes. The feed owns every other bucket.
package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	bolt "go.etcd.io/bbolt"
)

// A Format describes one kind of store file.
type Format struct {
	// Name is the file's name without ".db".
	Name string
	// Version rises with every change to the layout. A file of a newer version is refused.
	Version int
	// Buckets are the feed's own top-level buckets, made with the file.
	Buckets [][]byte
	// Migrations lead from each released version to the next.
	Migrations []Migration
}

// Path is where the file lies in a data folder.
func (f Format) Path(dir string) string { return filepath.Join(dir, f.Name+".db") }

// ErrUnsynced means that a transaction is visible but may not be on disk. Nothing may be
// acknowledged after it: the process must stop and open the file again.
var ErrUnsynced = errors.New("the disk failed the final sync of a transaction")

var (
	metaBucket = []byte("meta")
	formatKey  = []byte("format")
	versionKey = []byte("version")
	idKey      = []byte("id")
)

// A DB is an open store file. It is safe for concurrent use.
type DB struct {
	bolt     *bolt.DB
	format   Format
	pageSize int
	// version is the file's. Only a store that is open read-only can be behind its format.
	version int
	// writing is held until a failed commit has been examined. The next transaction gets the same id,
	// so its success would otherwise look like that of the failed one.
	writing sync.Mutex
}

// Name is the file's name without ".db".
func (db *DB) Name() string { return db.format.Name }

// ID tells the store from every other. A plain copy of the file has the same.
func (db *DB) ID() (id string) {
	_ = db.View(func(tx *bolt.Tx) error {
		id = string(tx.Bucket(metaBucket).Get(idKey))
		return nil
	})
	return id
}

// ChangeID gives the store a new id, so that its earlier copies no longer count as the same store.
func (db *DB) ChangeID() error { return db.Update(writeNewID) }

func writeNewID(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(idKey, []byte(rand.Text())) }

// View runs fn on a snapshot. Slices that it reads die with it.
func (db *DB) View(fn func(*bolt.Tx) error) error { return db.bolt.View(fn) }

// Update runs fn in a transaction and returns after the fsync. On any error but ErrUnsynced nothing
// has changed, and the caller may try again.
func (db *DB) Update(fn func(*bolt.Tx) error) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	tx, err := db.bolt.Begin(true)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(tx); err != nil {
		return err
	}
	id := tx.ID()
	err = tx.Commit()
	if err == nil {
		return nil
	}
	return db.View(func(now *bolt.Tx) error {
		if now.ID() >= id {
			return fmt.Errorf("%s.db: %w: %w", db.Name(), ErrUnsynced, err)
		}
		return fmt.Errorf("write %s.db: %w", db.Name(), err)
	})
}

// Size is the bytes of the file that are in use or free for reuse.
func (db *DB) Size() (size int64) {
	_ = db.View(func(tx *bolt.Tx) error {
		size = tx.Size()
		return nil
	})
	return size
}

// FreeBytes is the part of Size that later transactions can use again.
func (db *DB) FreeBytes() int64 {
	stats := db.bolt.Stats()
	pages := stats.FreePageN
	if stats.OpenTxN == 0 {
		// Pages that the last transaction let go of wait only for readers.
		pages += stats.PendingPageN
	}
	return int64(pages) * int64(db.pageSize)
}

// Close waits for open transactions and releases the file.
func (db *DB) Close() error { return db.bolt.Close() }
