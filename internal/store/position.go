package store

import (
	"encoding/binary"
	"errors"

	bolt "go.etcd.io/bbolt"
)

// The position is stored twice, because a store that has lost it cannot be repaired.
var positionKey, sparePositionKey = []byte("position"), []byte("spare position")

// A Position is the last stream message whose effect is stored. It is written in the same
// transaction as that effect. Times are Unix nanoseconds on the NATS server's clock.
type Position struct {
	// StreamCreated tells a stream from a later one of the same name.
	StreamCreated int64
	Sequence      uint64
	// Time tells the message from another that took its sequence after a rewind.
	Time int64
	// Settled is the last message whose after-commit step is known to have run.
	Settled uint64
	// Applied counts messages over all streams ever consumed, so it never falls.
	Applied uint64
}

// ReadPosition returns the stored position, which is zero in a new file.
func ReadPosition(tx *bolt.Tx) (p Position, err error) {
	if raw := BucketOf(tx, metaBucket).Get(positionKey); raw != nil {
		_, err = binary.Decode(raw, binary.BigEndian, &p)
	}
	return p, err
}

// WritePosition replaces the stored position.
func WritePosition(tx *bolt.Tx, p Position) error {
	raw, err := binary.Append(nil, binary.BigEndian, p)
	if err != nil {
		return err
	}
	meta := BucketOf(tx, metaBucket)
	return errors.Join(meta.Put(positionKey, raw), meta.Put(sparePositionKey, raw))
}

// Position returns the stored position.
func (db *DB) Position() (p Position, err error) {
	err = db.View(func(tx *bolt.Tx) error {
		p, err = ReadPosition(tx)
		return err
	})
	return p, err
}
