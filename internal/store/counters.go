package store

import (
	"encoding/binary"

	bolt "go.etcd.io/bbolt"
)

var countersBucket = []byte("counters")

// Counter returns a named count, which is zero until it is added to.
func Counter(tx *bolt.Tx, name string) uint64 {
	n, _ := binary.Uvarint(BucketOf(tx, countersBucket).Get([]byte(name)))
	return n
}

// Count adds delta, which may be negative, to a named count.
func Count(tx *bolt.Tx, name string, delta int) error {
	if delta == 0 {
		return nil
	}
	return SetCounter(tx, name, Counter(tx, name)+uint64(delta))
}

// SetCounter replaces a named count.
func SetCounter(tx *bolt.Tx, name string, n uint64) error {
	return BucketOf(tx, countersBucket).Put([]byte(name), binary.AppendUvarint(nil, n))
}

// Uint64Key spells n so that keys sort as their numbers do.
func Uint64Key(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
