package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
)

// lockTimeout allows for a process that is just ending.
const lockTimeout = 500 * time.Millisecond

// Open opens the format's file in dir, and creates both if need be. An older version is migrated.
// A file that is not a whole store of this format is refused and left as it is.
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
	// This reads the file first. Opened for writing, bbolt would lay out an empty file and read past the
	// end of a short one.
	if err := (migrating{ctx: context.Background()}).migrate(dir, format); err != nil {
		return nil, err
	}
	db, err := openForWriting(path, format, bolt.Options{})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot make the store private: %w", err), db.Close())
	}
	return db, nil
}

// OpenReadOnly opens a file that exists and that no worker has open. It may have any version that
// can be migrated.
func OpenReadOnly(dir string, format Format) (*DB, error) {
	path := format.Path(dir)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size() == 0 {
		return nil, refusal(path, errors.New("the file is empty"))
	}
	db, err := openFile(path, format, bolt.Options{ReadOnly: true, PreLoadFreelist: true})
	if err != nil {
		return nil, err
	}
	err = db.viewSuspect(func(tx *bolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("the file is truncated: it has %d of its %d bytes", info.Size(), tx.Size())
		}
		db.version, err = format.readVersion(tx)
		return err
	})
	if err != nil {
		return nil, errors.Join(refusal(path, err), db.Close())
	}
	return db, nil
}

func openForWriting(path string, format Format, options bolt.Options) (*DB, error) {
	options.FreelistType = bolt.FreelistMapType
	// Growing the map waits for every reader, so address space is reserved once.
	options.InitialMmapSize = min(32<<30, math.MaxInt/8)
	db, err := openFile(path, format, options)
	if err != nil {
		return nil, err
	}
	db.bolt.AllocSize = 4 << 20
	return db, nil
}

func openFile(path string, format Format, options bolt.Options) (*DB, error) {
	options.Timeout = lockTimeout
	var b *bolt.DB
	err := survive(func() (err error) {
		b, err = bolt.Open(path, 0o600, &options)
		return err
	})
	_, cannotOpen := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return &DB{bolt: b, format: format, version: format.Version, pageSize: b.Info().PageSize}, nil
	case errors.Is(err, berrors.ErrTimeout):
		return nil, fmt.Errorf("%s is %w; stop that one or choose another folder with --data", path, ErrInUse)
	case cannotOpen:
		return nil, err
	}
	return nil, refusal(path, fmt.Errorf("the file is truncated, damaged or not an rp-dag store (%w)", err))
}

var errNewer = errors.New("upgrade rp-dag")

func refusal(path string, cause error) error {
	if errors.Is(cause, errNewer) {
		return fmt.Errorf("%s: %w", path, cause)
	}
	return fmt.Errorf("%s: %w; it is left untouched: restore a backup, or move it away and start with --adopt", path, cause)
}

// survive turns the panics and memory faults with which bbolt meets a damaged page into an error.
func survive(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("a page is damaged: %v", r)
		}
	}()
	return read()
}

// viewSuspect is View on a file that may be damaged.
func (db *DB) viewSuspect(fn func(*bolt.Tx) error) error {
	return survive(func() error { return db.View(fn) })
}

// readVersion returns the file's version, if that is the format's or can be migrated to it.
func (f Format) readVersion(tx *bolt.Tx) (int, error) {
	meta := tx.Bucket(metaBucket)
	if meta == nil || string(meta.Get(formatKey)) != "rp-dag/"+f.Name {
		return 0, fmt.Errorf("the file is not an rp-dag %s store", f.Name)
	}
	version, _ := strconv.Atoi(string(meta.Get(versionKey)))
	if version > f.Version {
		return 0, fmt.Errorf("the file has format version %d and this rp-dag reads version %d; %w", version, f.Version, errNewer)
	}
	if _, possible := f.pending(version); !possible {
		return 0, fmt.Errorf("the file has format version %d, which this rp-dag cannot migrate to version %d", version, f.Version)
	}
	required := sharedBuckets
	if version == f.Version {
		required = f.allBuckets()
	}
	for _, name := range required {
		if tx.Bucket(name) == nil {
			return 0, fmt.Errorf("the file is damaged: it lacks the bucket %q", name)
		}
	}
	return version, nil
}

// sharedBuckets are in every store, whatever its format.
var sharedBuckets = [][]byte{metaBucket, countersBucket, rejectsBucket, outcomesBucket, outcomeOrderBucket}

func (f Format) allBuckets() [][]byte { return slices.Concat(sharedBuckets, f.Buckets) }

// createFile gives the file its name only when it is whole. An empty file is therefore always damage.
func (f Format) createFile(path string) error {
	return replaceFile(path, func(draft *os.File) error {
		b, err := bolt.Open(draft.Name(), 0o600, nil)
		if err != nil {
			return err
		}
		return errors.Join(b.Update(f.layOut), b.Close())
	})
}

func (f Format) layOut(tx *bolt.Tx) error {
	for _, name := range f.allBuckets() {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	meta := tx.Bucket(metaBucket)
	return errors.Join(
		meta.Put(formatKey, []byte("rp-dag/"+f.Name)),
		f.writeVersion(tx),
		writeNewID(tx),
	)
}

func (f Format) writeVersion(tx *bolt.Tx) error {
	return tx.Bucket(metaBucket).Put(versionKey, []byte(strconv.Itoa(f.Version)))
}
