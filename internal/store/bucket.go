package store

import (
	"bytes"
	"fmt"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A Bucket is a bbolt bucket whose rows have checksums. Where a method has no error to return damage
// in, it abandons the transaction, and the View or Update around it returns the error. A bucket of a
// version 1 file has no checksums, and is read as it is.
type Bucket struct {
	bolt        *bolt.Bucket
	name        []byte
	checksummer checksummer
	checksummed bool
}

// BucketOf returns one of the format's buckets.
func BucketOf(tx *bolt.Tx, name []byte) Bucket {
	b := tx.Bucket(name)
	if b == nil {
		abandon(structuralDamagef("the bucket %q is missing", name))
	}
	return Bucket{bolt: b, name: name, checksummer: checksummerOf(name), checksummed: hasChecksums(tx)}
}

func hasChecksums(tx *bolt.Tx) bool {
	if db, open := openStores.Load(tx.DB()); open {
		return db.(*DB).version >= checksummedFrom
	}
	_, tagged := unwrapSequence(tx.Bucket(metaBucket).Sequence())
	return tagged
}

func ensureBucket(tx *bolt.Tx, name []byte) error {
	if tx.Bucket(name) != nil {
		return nil
	}
	b, err := tx.CreateBucket(name)
	if err != nil || !hasChecksums(tx) {
		return err
	}
	return b.SetSequence(wrapSequence(0))
}

// Get returns the value under a key, or nil. The bytes die with the transaction.
func (b Bucket) Get(key []byte) []byte { return orAbandon(b.Lookup(key)) }

// Lookup is Get for a caller that can go on past a damaged value.
func (b Bucket) Lookup(key []byte) ([]byte, error) {
	stored := b.bolt.Get(key)
	if stored == nil {
		return nil, nil
	}
	return b.verify(key, stored)
}

func (b Bucket) verify(key, stored []byte) ([]byte, error) {
	if !b.checksummed {
		return stored, nil
	}
	value, state := b.checksummer.unwrap(key, stored)
	if state == sound {
		return value, nil
	}
	if state == damagedKey {
		abandon(structuralDamagef("a key in the bucket %q fails its checksum", b.name))
	}
	row := rowID{string(b.name), string(key)}
	noteDamagedRow(b.bolt.Tx(), row)
	return nil, &damage{text: row.String() + " fails its checksum", row: row}
}

// Put stores a copy of the value.
func (b Bucket) Put(key, value []byte) error { return b.PutCopy(key, CopyOf(value)) }

// PutCopy stores a copy that was made beforehand, and uses it up.
func (b Bucket) PutCopy(key []byte, c Copy) error {
	if !b.checksummed {
		return b.bolt.Put(key, c.value())
	}
	return b.bolt.Put(key, b.checksummer.wrap(key, c))
}

// PutJSON stores the value in the form that wire.Encode gives it.
func PutJSON[T any](b Bucket, key []byte, value T) error {
	raw, err := wire.Encode(value)
	if err != nil {
		return err
	}
	return b.Put(key, raw)
}

// Delete removes a row, also a damaged one. A key that is absent is no error.
func (b Bucket) Delete(key []byte) error { return b.bolt.Delete(key) }

// ForEach calls fn for each row, in the order of the keys.
func (b Bucket) ForEach(fn func(key, value []byte) error) error {
	c := b.Cursor()
	for key, value := c.First(); key != nil; key, value = c.Next() {
		if err := fn(key, value); err != nil {
			return err
		}
	}
	return nil
}

// Sequence is a number that the bucket keeps beside its rows.
func (b Bucket) Sequence() uint64 {
	if !b.checksummed {
		return b.bolt.Sequence()
	}
	n, ok := unwrapSequence(b.bolt.Sequence())
	if !ok {
		abandon(structuralDamagef("the sequence of the bucket %q fails its checksum", b.name))
	}
	return n
}

// SetSequence replaces the sequence, which has 48 bits.
func (b Bucket) SetSequence(n uint64) error {
	if !b.checksummed {
		return b.bolt.SetSequence(n)
	}
	if n > maxSequence {
		return fmt.Errorf("the sequence of the bucket %q cannot be as large as %d", b.name, n)
	}
	return b.bolt.SetSequence(wrapSequence(n))
}

// NextSequence raises the sequence by one, and returns it.
func (b Bucket) NextSequence() (uint64, error) {
	n := b.Sequence() + 1
	return n, b.SetSequence(n)
}

// SetFillPercent says how full this transaction leaves the pages that it splits.
func (b Bucket) SetFillPercent(fill float64) { b.bolt.FillPercent = fill }

// Len counts the rows that were there when the transaction began. It visits every page.
func (b Bucket) Len() int { return b.bolt.Stats().KeyN }

// Writable reports whether the transaction may change the bucket.
func (b Bucket) Writable() bool { return b.bolt.Writable() }

// A Cursor moves over a bucket's rows as bbolt's does. Past either end it gives a nil key.
type Cursor struct {
	bolt   bolt.Cursor
	bucket Bucket
	mode   cursorMode
}

type cursorMode int

const (
	abandonAtDamage cursorMode = iota
	nilAtDamage
	keysOnly
)

// Cursor returns a cursor that abandons the transaction when it lands on a damaged row.
func (b Bucket) Cursor() *Cursor { return &Cursor{*b.bolt.Cursor(), b, abandonAtDamage} }

// TolerantCursor returns a cursor that gives a nil value for a damaged row, and only for that.
func (b Bucket) TolerantCursor() *Cursor { return &Cursor{*b.bolt.Cursor(), b, nilAtDamage} }

// KeyCursor returns a cursor that gives no values, and spends no time on their checksums.
func (b Bucket) KeyCursor() *Cursor { return &Cursor{*b.bolt.Cursor(), b, keysOnly} }

// Bucket is the bucket that the cursor moves over.
func (c *Cursor) Bucket() Bucket { return c.bucket }

// First moves to the first row.
func (c *Cursor) First() (key, value []byte) { return c.row(c.bolt.First()) }

// Last moves to the last row.
func (c *Cursor) Last() (key, value []byte) { return c.row(c.bolt.Last()) }

// Next moves to the next row.
func (c *Cursor) Next() (key, value []byte) { return c.row(c.bolt.Next()) }

// Prev moves to the previous row.
func (c *Cursor) Prev() (key, value []byte) { return c.row(c.bolt.Prev()) }

// Seek moves to the first row whose key is at least the given one.
func (c *Cursor) Seek(from []byte) (key, value []byte) { return c.row(c.bolt.Seek(from)) }

// Get is Bucket.Get without an allocation. Unlike Seek, it is not stopped by a damaged neighbour.
func (c *Cursor) Get(key []byte) []byte { return orAbandon(c.Lookup(key)) }

// Lookup is Bucket.Lookup without an allocation.
func (c *Cursor) Lookup(key []byte) ([]byte, error) {
	found, stored := c.bolt.Seek(key)
	if found == nil || !bytes.Equal(found, key) {
		return nil, nil
	}
	return c.bucket.verify(found, stored)
}

// Delete removes the row that the cursor is on.
func (c *Cursor) Delete() error { return c.bolt.Delete() }

func (c *Cursor) row(key, stored []byte) (_, value []byte) {
	if key == nil || c.mode == keysOnly {
		return key, nil
	}
	value, err := c.bucket.verify(key, stored)
	if err != nil && c.mode == abandonAtDamage {
		abandon(err)
	}
	return key, value
}
