// Package store is one feed's bbolt file: its format version and identity, its position in the
// stream, its rejects, counters and remembered outcomes. The feed owns every other bucket.
//
// Damage is never served. Each row has a checksum, which Bucket verifies as it reads. What checksums of
// rows cannot show, such as a page that has lost some, is found by a survey of the file when it is opened.
package store

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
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
	// Migrations lead from each released version to the next.
	Migrations []Migration

	// Check verifies that the feed's rows agree with each other. It and the rest may be nil.
	Check func(*bolt.Tx) error
	// Describe names what a row of the feed's belongs to, such as `run "x"`, or returns "". The row
	// itself may be damaged or gone.
	Describe func(tx *bolt.Tx, bucket, key []byte) string
	// Mend makes a store that lacks any of its rows or counters pass Check. It tells lost what it gives up.
	Mend func(db *DB, lost func(what string)) error
	// Purge clears removed data out of the rows that are left, before a backup or a compaction.
	Purge func(*DB) error
}

// Path is where the file lies in a data folder.
func (f Format) Path(dir string) string { return filepath.Join(dir, f.Name+".db") }

// ErrUnsynced means that a transaction is visible but may not be on disk. Nothing may be
// acknowledged after it: the process must stop and open the file again.
var ErrUnsynced = errors.New("the disk failed the final sync of a transaction")

var (
	metaBucket  = []byte("meta")
	formatKey   = []byte("format")
	versionKey  = []byte("version")
	idKey       = []byte("id")
	migratedKey = []byte("migrated")
)

// A DB is an open store file. It is safe for concurrent use.
type DB struct {
	bolt     *bolt.DB
	file     *os.File
	format   Format
	pageSize int
	// version is the file's. Only a store that is open read-only can be behind its format.
	version int
	// writing is held until a failed commit has been examined. The next transaction gets the same id,
	// so its success would otherwise look like that of the failed one.
	writing sync.Mutex
	// swapping is held by every reader, and by Replace while it exchanges the file.
	swapping sync.RWMutex
	failure  atomic.Pointer[error]
	// unreturnedBytes is the free room that ReturnFreePages has tried in vain to give back.
	unreturnedBytes int64

	mu sync.Mutex
	// damagedRows has the name of what each belongs to, once that was asked for.
	damagedRows map[rowID]string
	surveyedAt  time.Time
}

// Failed stands in for a store that could not be opened, so that only its own feed stops.
func Failed(format Format, cause error) *DB {
	db := &DB{format: format}
	db.failure.Store(&cause)
	return db
}

// Err says why the store can no longer be used, or is nil. Every transaction then fails with it.
func (db *DB) Err() error {
	if cause := db.failure.Load(); cause != nil {
		return *cause
	}
	return nil
}

// fail ends the use of the store, and returns the first cause.
func (db *DB) fail(cause error) error {
	db.failure.CompareAndSwap(nil, &cause)
	return db.Err()
}

// Name is the file's name without ".db".
func (db *DB) Name() string { return db.format.Name }

// ID tells the store from every other. A plain copy of the file has the same.
func (db *DB) ID() (id string) {
	_ = db.View(func(tx *bolt.Tx) error {
		id = string(BucketOf(tx, metaBucket).Get(idKey))
		return nil
	})
	return id
}

var deploymentKey = []byte("deployment")

// Deployment is the id of the deployment that the store last served. Until one is set it is the store's
// own first id, which a backup of version 1 has too. ChangeID leaves it as it is.
func (db *DB) Deployment() (id string) {
	_ = db.View(func(tx *bolt.Tx) error {
		id = string(BucketOf(tx, metaBucket).Get(deploymentKey))
		return nil
	})
	return cmp.Or(id, db.ID())
}

// SetDeployment records whom the store serves, for its backups to tell.
func (db *DB) SetDeployment(id string) error {
	return db.Update(func(tx *bolt.Tx) error { return BucketOf(tx, metaBucket).Put(deploymentKey, []byte(id)) })
}

// Migrated reports whether the file began under an earlier version of its format.
func (db *DB) Migrated() (migrated bool) {
	_ = db.View(func(tx *bolt.Tx) error {
		migrated = BucketOf(tx, metaBucket).Get(migratedKey) != nil
		return nil
	})
	return migrated
}

func noteMigrated(tx *bolt.Tx) error { return BucketOf(tx, metaBucket).Put(migratedKey, []byte("1")) }

// ChangeID gives the store a new id, so that its earlier copies no longer count as the same store.
func (db *DB) ChangeID() error {
	deployment := db.Deployment()
	return db.Update(func(tx *bolt.Tx) error {
		return errors.Join(BucketOf(tx, metaBucket).Put(deploymentKey, []byte(deployment)), writeNewID(tx))
	})
}

func writeNewID(tx *bolt.Tx) error { return BucketOf(tx, metaBucket).Put(idKey, []byte(rand.Text())) }

// View runs fn on a snapshot. Slices that it reads die with it. Damage and panics become errors.
func (db *DB) View(fn func(*bolt.Tx) error) error {
	db.swapping.RLock()
	defer db.swapping.RUnlock()
	if err := db.Err(); err != nil {
		return err
	}
	if err := Guard(func() error { return db.bolt.View(fn) }); err != nil {
		return db.diagnose(err)
	}
	return nil
}

// Update runs fn in a transaction and returns after the fsync. On any error but ErrUnsynced nothing
// has changed, and the caller may try again. Damage and panics become errors.
func (db *DB) Update(fn func(*bolt.Tx) error) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	if err := db.Err(); err != nil {
		return err
	}
	tx, err := db.bolt.Begin(true)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := Guard(func() error { return fn(tx) }); err != nil {
		return db.diagnose(err)
	}
	id := tx.ID()
	if err := Guard(tx.Commit); err != nil {
		return db.explainCommit(id, err)
	}
	return nil
}

// explainCommit finds out what a commit that failed has left behind.
func (db *DB) explainCommit(id int, cause error) error {
	if _, panicked := errors.AsType[*PanicError](cause); panicked {
		// bbolt's account of the free pages can no longer be trusted.
		//nolint:errorlint // whatever the cause, the remedy is a restart
		return db.fail(fmt.Errorf("write %s.db: %v; restart the worker", db.Name(), db.diagnose(cause)))
	}
	err := db.View(func(now *bolt.Tx) error {
		if now.ID() >= id {
			return fmt.Errorf("%s.db: %w: %w", db.Name(), ErrUnsynced, cause)
		}
		return fmt.Errorf("write %s.db: %w", db.Name(), cause)
	})
	if errors.Is(err, berrors.ErrInvalidMapping) {
		return db.fail(fmt.Errorf("%s.db cannot grow: %w; %s", db.Name(), cause, addressSpaceAdvice))
	}
	return err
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
func (db *DB) Close() error {
	if db.bolt == nil {
		return nil
	}
	openStores.Delete(db.bolt)
	return db.bolt.Close()
}
