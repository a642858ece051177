package runlog

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/rp-dag/rp-dag/internal/store"
)

// storedPacksBucket has the latest packs that were stored whole. Its sequence counts all that ever were.
// A transaction adds one row at the end, so this costs the same whatever ids a runtime gives its packs.
// For the packs that were stored in part, see keptPackMark.
var storedPacksBucket = []byte("stored-packs") // the count so far → for each pack a hash of its key, its entries

const (
	// rememberedPacks is how many packs are remembered at the least.
	rememberedPacks = 100_000

	packHashBytes   = 8
	storedPackBytes = packHashBytes + 4
)

// A StoredPack is the key of a pack in Valkey, and how many entries it held.
type StoredPack struct {
	Key     string
	Entries int
}

type packHash [packHashBytes]byte

func hashOfPack(key string) packHash {
	sum := sha256.Sum256([]byte(key))
	return packHash(sum[:packHashBytes])
}

// RememberPacks notes packs of which every entry is stored, and forgets the oldest.
func (w *Writer) RememberPacks(packs []StoredPack) {
	if len(packs) == 0 {
		return
	}
	row := make([]byte, 0, len(packs)*storedPackBytes)
	for _, p := range packs {
		hash := hashOfPack(p.Key)
		row = binary.BigEndian.AppendUint32(append(row, hash[:]...), uint32(p.Entries))
	}
	bucket := w.bucket(storedPacksBucket)
	bucket.SetFillPercent(1)
	before := bucket.Sequence()
	count := before + uint64(len(packs))
	w.ok(bucket.SetSequence(count))
	w.ok(bucket.Put(store.Uint64Key(count), row))
	// Forgetting now and then spares most transactions the page at the old end.
	if before/forgetEvery == count/forgetEvery {
		return
	}
	var old [][]byte
	for key := range keysFrom(bucket, nil) {
		if numberIn(key)+rememberedPacks > count {
			break
		}
		old = append(old, key)
	}
	w.deleteAll(bucket, old)
}

// RecallPacks fills in the Entries of those of the packs that are remembered. Their keys must be distinct.
func (s *Snapshot) RecallPacks(packs []StoredPack) {
	wanted := make(map[packHash]*StoredPack, len(packs))
	for i := range packs {
		wanted[hashOfPack(packs[i].Key)] = &packs[i]
	}
	if len(wanted) == 0 {
		return
	}
	// The packs of a damaged row are forgotten.
	c := s.bucket(storedPacksBucket).TolerantCursor()
	for key, row := lastBeforeKeptPacks(c); key != nil && len(wanted) > 0; key, row = c.Prev() {
		for stored := range slices.Chunk(row, storedPackBytes) {
			hash := packHash(stored)
			if p := wanted[hash]; p != nil {
				p.Entries = int(binary.BigEndian.Uint32(stored[packHashBytes:]))
				delete(wanted, hash)
			}
		}
	}
}
