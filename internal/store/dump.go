package store

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/klauspost/compress/zstd"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/failpoint"
)

// A dump is all of a store's rows, under zstd. Unlike a copy of the file it has no free pages, and each row
// has passed its checksum on the way in. Numbers are uvarints, and a text is its length and its bytes:
//
//	dump:   the format's version, buckets, an empty text
//	bucket: its name, its sequence, rows, an empty text
//	row:    its key, its value
const (
	// loadBatchBytes bounds the memory of a transaction that loads rows.
	loadBatchBytes = 4 << 20
	// maxDumpText keeps a damaged length from taking all memory. It is far above the largest NATS message.
	maxDumpText = 256 << 20
)

// Dump writes a snapshot of the store, and returns its position. It fails, possibly after it has written
// everything, if the snapshot does not pass its format's check.
func (db *DB) Dump(w io.Writer) (position Position, err error) {
	compressor, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return position, err
	}
	err = db.View(func(tx *bolt.Tx) error {
		if position, err = ReadPosition(tx); err != nil {
			return err
		}
		if err := db.format.dump(tx, bufio.NewWriter(compressor)); err != nil || db.format.Check == nil {
			return err
		}
		return db.format.Check(tx)
	})
	if err != nil {
		return position, err
	}
	return position, compressor.Close()
}

// dump leaves errors to the writer, which keeps its first.
func (f Format) dump(tx *bolt.Tx, out *bufio.Writer) error {
	number := func(n uint64) { _, _ = out.Write(binary.AppendUvarint(out.AvailableBuffer(), n)) }
	text := func(b []byte) error {
		number(uint64(len(b)))
		_, err := out.Write(b)
		return err
	}
	number(uint64(f.Version))
	for _, name := range f.allBuckets() {
		bucket := BucketOf(tx, name)
		_ = text(name)
		number(bucket.Sequence())
		if err := bucket.ForEach(func(key, value []byte) error { return errors.Join(text(key), text(value)) }); err != nil {
			return err
		}
		_ = text(nil)
	}
	_ = text(nil)
	return out.Flush()
}

// Replace makes the store what a dump says, except that it keeps its id. A dump of an earlier version is
// migrated. The file is replaced only once r has ended in io.EOF, so a kill or an error leaves it as it was.
func (db *DB) Replace(ctx context.Context, r io.Reader) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	if err := db.Err(); err != nil {
		return err
	}
	dir := filepath.Dir(db.bolt.Path())
	scratch := filepath.Join(dir, "loading-"+db.Name()+".db"+draftSuffix)
	defer func() { _ = os.RemoveAll(scratch) }()
	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return err
	}
	err := rewrite(db.format.Path(scratch), db.format, func(fresh *DB) error { return load(fresh, r, db.ID()) })
	if err != nil {
		return err
	}
	if err := (migrating{ctx: ctx}).migrate(scratch, db.format); err != nil {
		return err
	}
	failpoint.Reach("checkpoint", "before-swap")
	return db.swapFile(db.format.Path(scratch))
}

// swapFile puts another file in the place of the open one, between transactions.
func (db *DB) swapFile(from string) error {
	// Lock would hold up new readers, and so one that is inside another transaction already.
	for !db.swapping.TryLock() {
		time.Sleep(time.Millisecond)
	}
	defer db.swapping.Unlock()
	path := db.bolt.Path()
	openStores.Delete(db.bolt)
	renameErr := errors.Join(db.bolt.Close(), rename(from, path))
	opened, err := openForWriting(path, db.format, bolt.Options{})
	if err != nil {
		return db.fail(err)
	}
	db.bolt, db.file, db.pageSize = opened.bolt, opened.file, opened.pageSize
	openStores.Store(db.bolt, db)
	return renameErr
}

func load(fresh *DB, r io.Reader, id string) error {
	source := &watchedReader{Reader: r}
	decompressor, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	in := &dumpReader{Reader: bufio.NewReader(decompressor)}
	fresh.version = int(in.number())
	for name := in.text(); len(name) > 0; name = in.text() {
		if err := loadBucket(fresh, in, name); err != nil {
			return err
		}
	}
	if in.err == nil {
		// Checksums come last.
		_, in.err = io.Copy(io.Discard, in)
	}
	if source.err != nil {
		return source.err
	}
	if in.err != nil {
		return Damagef("the dump cannot be read: %v", in.err)
	}
	return fresh.Update(func(tx *bolt.Tx) error { return BucketOf(tx, metaBucket).Put(idKey, []byte(id)) })
}

func loadBucket(fresh *DB, in *dumpReader, name []byte) (err error) {
	sequence, key := in.number(), in.text()
	for first := true; err == nil && (first || len(key) > 0); first = false {
		err = fresh.Update(func(tx *bolt.Tx) error {
			if err := ensureBucket(tx, name); err != nil {
				return err
			}
			bucket := BucketOf(tx, name)
			bucket.SetFillPercent(1)
			for rows, size := 0, 0; len(key) > 0 && rows < batchRows && size < loadBatchBytes; key = in.text() {
				value := in.text()
				if err := bucket.Put(key, value); err != nil {
					return err
				}
				rows, size = rows+1, size+len(key)+len(value)
			}
			return bucket.SetSequence(sequence)
		})
	}
	return err
}

// A watchedReader remembers a failure, which tells a dump that was cut off from one that is damaged.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.err = err
	}
	return n, err
}

// A dumpReader keeps its first error, and gives zeros and empty texts after it.
type dumpReader struct {
	*bufio.Reader
	err error
}

func (in *dumpReader) number() (n uint64) {
	if in.err == nil {
		n, in.err = binary.ReadUvarint(in)
	}
	return n
}

func (in *dumpReader) text() []byte {
	n := in.number()
	if in.err == nil && n > maxDumpText {
		in.err = errors.New("a text is too long")
	}
	if in.err != nil {
		return nil
	}
	b := make([]byte, n)
	if _, in.err = io.ReadFull(in, b); in.err != nil {
		return nil
	}
	return b
}
