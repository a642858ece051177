package runlog

import (
	"time"

	"github.com/rp-dag/rp-dag/internal/store"
)

// A pack with a refused line is kept in Valkey, while the packs that rewrite its entries leave it. To store it
// a second time would undo those, so each is remembered for longer than it stays there. The keys lie at the end
// of storedPacksBucket: keptPackMark, the day, the pack's hash.
const (
	keptPackMark = 0xff
	keptPackDays = 7
)

var keptPacksPrefix = []byte{keptPackMark}

func keptPackKey(day uint64, hash packHash) []byte {
	return append(appendNumber([]byte{keptPackMark}, day), hash[:]...)
}

func (s *Snapshot) today() uint64 { return uint64(s.Now.UnixMilli() / (24 * time.Hour).Milliseconds()) }

// RememberKeptPack notes a pack of which every line is stored or refused for good, and forgets a few old ones.
func (w *Writer) RememberKeptPack(key string) {
	bucket := w.bucket(storedPacksBucket)
	var old [][]byte
	for kept := range keysFrom(bucket, keptPacksPrefix) {
		if numberIn(kept[len(keptPacksPrefix):])+keptPackDays > w.today() || len(old) == forgetEvery {
			break
		}
		old = append(old, kept)
	}
	w.deleteAll(bucket, old)
	w.ok(bucket.Put(keptPackKey(w.today(), hashOfPack(key)), nil))
}

// IsKeptPack reports whether RememberKeptPack was told of a pack.
func (s *Snapshot) IsKeptPack(key string) bool {
	c := s.bucket(storedPacksBucket).KeyCursor()
	// Intake asks about every pack, and mostly none is kept.
	if kept, _ := c.Seek(keptPacksPrefix); kept == nil {
		return false
	}
	hash := hashOfPack(key)
	for ago := range uint64(keptPackDays) {
		if _, found := get(c, keptPackKey(s.today()-ago, hash)); found {
			return true
		}
	}
	return false
}

// lastBeforeKeptPacks moves a cursor on storedPacksBucket to the latest row of whole packs.
func lastBeforeKeptPacks(c *store.Cursor) (key, row []byte) {
	if kept, _ := c.Seek(keptPacksPrefix); kept == nil {
		return c.Last()
	}
	return c.Prev()
}
