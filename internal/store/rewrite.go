package store

import (
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"
)

// A transaction of a copy ends at either bound. bbolt splits pages only at the commit, so rows that do
// not come in order cost more the more of them there are.
const (
	batchBytes = 16 << 20
	batchRows  = 20_000
)

// rewrite replaces the file at path by a new one, which fill gets without any bucket.
func rewrite(path string, format Format, fill func(fresh *DB) error) error {
	return replaceFile(path, func(draft *os.File) error {
		// The draft is synced once, at the end.
		fresh, err := openForWriting(draft.Name(), format, bolt.Options{NoSync: true, NoGrowSync: true})
		if err != nil {
			return err
		}
		err = fill(fresh)
		size := fresh.Size()
		return errors.Join(err, fresh.Close(), draft.Truncate(size))
	})
}

// A Converter gives the row to store in place of another, or a nil key for none.
type Converter func(key, value []byte) (newKey, newValue []byte, err error)

// copyBucket copies a bucket's rows and sequence. Both convert and progress may be nil.
func copyBucket(from *bolt.Tx, to *DB, name []byte, convert Converter, progress func(done, total int) error) error {
	source := BucketOf(from, name)
	cursor := source.Cursor()
	key, value := cursor.First()
	done, total := 0, source.Len()
	copyBatch := func(tx *bolt.Tx) (err error) {
		target := BucketOf(tx, name)
		target.SetFillPercent(1)
		for rows, size := 0, 0; key != nil && rows < batchRows && size < batchBytes; key, value = cursor.Next() {
			rows, size, done = rows+1, size+len(key)+len(value), done+1
			newKey, newValue := key, value
			if convert != nil {
				newKey, newValue, err = convert(key, value)
			}
			if err == nil && newKey != nil {
				err = target.Put(newKey, newValue)
			}
			if err != nil {
				return err
			}
		}
		// Only a sequence that was used as a random token has more bits than fit.
		return target.SetSequence(source.Sequence() & maxSequence)
	}
	for {
		err := to.Update(copyBatch)
		if err == nil && progress != nil {
			err = progress(done, total)
		}
		if err != nil || key == nil {
			return err
		}
	}
}
