package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"syscall"

	bolt "go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
)

const addressSpaceAdvice = "the process may have too little address space: raise 'ulimit -v'"

// Open opens the format's file in dir, and creates both if need be. An older version is migrated.
// It reads the whole file. One whose structure is damaged is refused and left as it is, while damaged
// values only fail those who read them.
func Open(dir string, format Format) (*DB, error) {
	if err := makeFolder(dir); err != nil {
		return nil, err
	}
	path := format.Path(dir)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err := format.createFile(path); err != nil {
			return nil, fmt.Errorf("create %s: %w", path, err)
		}
	}
	if err := (migrating{ctx: context.Background()}).migrate(dir, format); err != nil {
		return nil, err
	}
	found, err := format.inspectSound(path, nil)
	if err != nil {
		return nil, err
	}
	db, err := openForWriting(path, format, bolt.Options{})
	if err != nil {
		return nil, err
	}
	db.noteDamagedRows(found.damagedRows...)
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot make the store private: %w", err), db.Close())
	}
	return db, nil
}

// OpenForBackup opens a store without migrating it, so that its backup still serves the release that wrote it.
func OpenForBackup(dir string, format Format) (*DB, error) {
	found, err := format.inspectSound(format.Path(dir), metaBucket)
	if err != nil {
		return nil, err
	}
	if found.version == format.Version && format.Purge != nil {
		return Open(dir, format)
	}
	return OpenReadOnly(dir, format)
}

// OpenReadOnly opens a file that exists and that no worker has open. It may have any version that
// can be migrated.
func OpenReadOnly(dir string, format Format) (*DB, error) {
	found, err := format.inspectSound(format.Path(dir), nil)
	if err != nil {
		return nil, err
	}
	return found.openReadOnly(format.Path(dir), format)
}

func (found inspection) openReadOnly(path string, format Format) (*DB, error) {
	db, err := openFile(path, format, bolt.Options{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	db.version = found.version
	return db, nil
}

func openForWriting(path string, format Format, options bolt.Options) (*DB, error) {
	options.FreelistType = bolt.FreelistMapType
	options.InitialMmapSize = initialMapSize()
	db, err := openFile(path, format, options)
	if err != nil {
		return nil, err
	}
	db.bolt.AllocSize = 4 << 20
	return db, nil
}

// initialMapSize is the address space to reserve for a store. Growing the map waits for every reader,
// so it is ample, unless the process has a limit, of which the heap needs most.
func initialMapSize() int {
	size := min(uint64(16<<30), math.MaxInt/8)
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_AS, &limit) == nil {
		size = min(size, limit.Cur/256)
	}
	return int(size)
}

// openFile opens a file that is new or has been inspected, so its errors are the system's.
func openFile(path string, format Format, options bolt.Options) (*DB, error) {
	db := &DB{format: format, version: format.Version, damagedRows: map[rowID]string{}}
	options.Timeout = lockTimeout
	options.OpenFile = func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		db.file, err = os.OpenFile(name, flag, mode)
		return db.file, err
	}
	err := Guard(func() (err error) {
		db.bolt, err = bolt.Open(path, 0o600, &options)
		return err
	})
	switch {
	case errors.Is(err, berrors.ErrTimeout):
		return nil, inUse(path)
	case errors.Is(err, syscall.ENOMEM):
		return nil, fmt.Errorf("cannot map %s: %w; %s", path, err, addressSpaceAdvice)
	case err != nil:
		return nil, fmt.Errorf("cannot open %s: %w", path, err)
	}
	db.pageSize = db.bolt.Info().PageSize
	openStores.Store(db.bolt, db)
	return db, nil
}

// sharedBuckets are in every store, whatever its format.
var sharedBuckets = [][]byte{metaBucket, countersBucket, rejectsBucket, outcomesBucket, outcomeOrderBucket}

func isShared(bucket string) bool {
	return slices.ContainsFunc(sharedBuckets, func(name []byte) bool { return string(name) == bucket })
}

func (f Format) allBuckets() [][]byte { return slices.Concat(sharedBuckets, f.Buckets) }

// createFile gives the file its name only when it is whole. An empty file is therefore always damage.
func (f Format) createFile(path string) error {
	return rewrite(path, f, func(fresh *DB) error { return fresh.Update(f.layOut) })
}

func (f Format) layOut(tx *bolt.Tx) error {
	for _, name := range f.allBuckets() {
		if err := ensureBucket(tx, name); err != nil {
			return err
		}
	}
	return errors.Join(f.writeIdentity(tx), writeNewID(tx), WritePosition(tx, Position{}))
}

func (f Format) identity() string { return "rp-dag/" + f.Name }

func (f Format) writeIdentity(tx *bolt.Tx) error {
	meta := BucketOf(tx, metaBucket)
	return errors.Join(meta.Put(formatKey, []byte(f.identity())), meta.Put(versionKey, []byte(strconv.Itoa(f.Version))))
}
