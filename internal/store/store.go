// Package store is one feed's bbolt file: its format version and identity, its position in the
// stream, its rejects, counters and remembered outcomes. The feed owns every other bucket.
package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
)

// A Format describes one kind of store file.
type Format struct {
	// Name is the file's name without ".db".
	Name string
	// Version rises with every change to the layout. A file of a newer version is refused.
	Version int
	// Buckets are the feed's own top-level buckets, made with the file.
	Buckets [][]byte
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
	bolt   *bolt.DB
	format Format
}

// Open opens the format's file in dir, and creates both if need be.
func Open(dir string, format Format) (*DB, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the data folder: %w; choose another with --data", err)
	}
	path := format.Path(dir)
	b, err := bolt.Open(path, 0o600, &bolt.Options{
		Timeout:      500 * time.Millisecond,
		FreelistType: bolt.FreelistMapType,
		// Growing the map waits for every reader, so address space is reserved once.
		InitialMmapSize: min(32<<30, math.MaxInt/8),
	})
	if errors.Is(err, berrors.ErrTimeout) {
		return nil, fmt.Errorf("the data folder %s is in use by another rp-dag; stop that one or choose another with --data", dir)
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	b.AllocSize = 4 << 20
	db := &DB{bolt: b, format: format}
	if err := db.prepare(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), b.Close())
	}
	return db, nil
}

// prepare lays out an empty file, and writes nothing to any other.
func (db *DB) prepare() error {
	var empty bool
	err := db.View(func(tx *bolt.Tx) error {
		first, _ := tx.Cursor().First()
		if empty = first == nil; empty {
			return nil
		}
		return db.format.check(tx)
	})
	if err != nil || !empty {
		return err
	}
	return db.Update(db.format.create)
}

func (f Format) check(tx *bolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil || string(meta.Get(formatKey)) != "rp-dag/"+f.Name {
		return fmt.Errorf("this is not an rp-dag %s store; move it away or choose another folder with --data", f.Name)
	}
	if version := string(meta.Get(versionKey)); version != strconv.Itoa(f.Version) {
		return fmt.Errorf("the file has format version %s and this rp-dag reads version %d; upgrade rp-dag", version, f.Version)
	}
	return nil
}

func (f Format) create(tx *bolt.Tx) error {
	shared := [][]byte{metaBucket, countersBucket, rejectsBucket, outcomesBucket, outcomeOrderBucket}
	for _, name := range append(shared, f.Buckets...) {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	meta := tx.Bucket(metaBucket)
	return errors.Join(
		meta.Put(formatKey, []byte("rp-dag/"+f.Name)),
		meta.Put(versionKey, []byte(strconv.Itoa(f.Version))),
		meta.Put(idKey, []byte(rand.Text())),
	)
}

// Name is the file's name without ".db".
func (db *DB) Name() string { return db.format.Name }

// View runs fn on a snapshot. Slices that it reads die with it.
func (db *DB) View(fn func(*bolt.Tx) error) error { return db.bolt.View(fn) }

// Update runs fn in a transaction and returns after the fsync. On any error but ErrUnsynced nothing
// has changed, and the caller may try again.
func (db *DB) Update(fn func(*bolt.Tx) error) error {
	tx, err := db.bolt.Begin(true)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(tx); err != nil {
		return err
	}
	id := tx.ID()
	if err = tx.Commit(); err == nil {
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

// Close waits for open transactions and releases the file.
func (db *DB) Close() error { return db.bolt.Close() }
