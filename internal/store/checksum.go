package store

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// checksummedFrom is the first version of every format whose buckets have checksums.
const checksummedFrom = 2

// A stored value starts with a CRC-32C of its bucket's name, its key and itself. Then come 16 bits of
// the CRC of only the name and the key, which tell a damaged value from a damaged key.
const (
	keySumAt      = 4
	checksumBytes = 6
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A checksummer makes and verifies the checksums of one bucket. It is the CRC of the bucket's name.
type checksummer uint32

func checksummerOf(bucket []byte) checksummer { return checksummer(crc32.Checksum(bucket, castagnoli)) }

// A rowState is what its checksums say of a row.
type rowState int

const (
	sound rowState = iota
	damagedValue
	// damagedKey is worse than a damaged value: a look-up of the true key would find nothing.
	damagedKey
)

// A Copy is a value with room for its checksums. It can be made before the transaction that stores it.
type Copy []byte

// CopyOf copies a value for one Bucket.PutCopy.
func CopyOf(value []byte) Copy {
	var room [checksumBytes]byte
	// Unlike make, Join does not fill the memory with zeros first.
	return bytes.Join([][]byte{room[:], value}, nil)
}

func (c Copy) value() []byte { return c[checksumBytes:] }

// wrap fills in the checksums, and returns what is stored.
func (c checksummer) wrap(key []byte, stored Copy) []byte {
	keySum := crc32.Update(uint32(c), castagnoli, key)
	binary.LittleEndian.PutUint32(stored, crc32.Update(keySum, castagnoli, stored.value()))
	binary.LittleEndian.PutUint16(stored[keySumAt:], uint16(keySum))
	return stored
}

// unwrap returns the value in what is stored, if the row is sound.
func (c checksummer) unwrap(key, stored []byte) ([]byte, rowState) {
	if len(stored) < checksumBytes {
		return nil, damagedKey
	}
	keySum, value := crc32.Update(uint32(c), castagnoli, key), stored[checksumBytes:]
	switch {
	case crc32.Update(keySum, castagnoli, value) == binary.LittleEndian.Uint32(stored):
		return value, sound
	case uint16(keySum) == binary.LittleEndian.Uint16(stored[keySumAt:]):
		return nil, damagedValue
	}
	return nil, damagedKey
}

// The sequence of a bucket with checksums has 48 bits. The top byte of bbolt's 64 is a tag, and the
// next is the parity of the other six. On a shared bucket, the tag shows that the file has checksums.
const (
	sequenceBits = 48
	maxSequence  = 1<<sequenceBits - 1
	sequenceTag  = 0xC5
)

func wrapSequence(n uint64) uint64 {
	parity := byte(n ^ n>>8 ^ n>>16 ^ n>>24 ^ n>>32 ^ n>>40)
	return (sequenceTag<<8|uint64(parity))<<sequenceBits | n
}

func unwrapSequence(stored uint64) (n uint64, ok bool) {
	n = stored & maxSequence
	return n, stored == wrapSequence(n)
}
