package store

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/disk"
)

var spacious = Format{Name: "spacious", Version: 2, Buckets: [][]byte{rowsBucket}}

// Rows of 64 KiB, of which every third stretch of ten is kept: 12 MiB of 36.
const spaciousRows = 570

func spaciousRow(i int) []byte { return bytes.Repeat([]byte{byte(1 + i%255)}, 64<<10) }

func isKept(i int) bool { return i/10%3 == 0 }

func putSpacious(t *testing.T, db *DB) {
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		for i := range spaciousRows {
			require.NoError(t, BucketOf(tx, rowsBucket).Put(Uint64Key(uint64(i)), spaciousRow(i)))
		}
		return nil
	}))
}

func thinOut(t *testing.T, db *DB) {
	require.NoError(t, db.Update(func(tx *bolt.Tx) error {
		for i := range spaciousRows {
			if !isKept(i) {
				require.NoError(t, BucketOf(tx, rowsBucket).Delete(Uint64Key(uint64(i))))
			}
		}
		return nil
	}))
}

func requireSpacious(t *testing.T, tx *bolt.Tx, stored func(int) bool) {
	for i := range spaciousRows {
		value := BucketOf(tx, rowsBucket).Get(Uint64Key(uint64(i)))
		require.Equal(t, stored(i), bytes.Equal(spaciousRow(i), value), "row %d", i)
	}
}

func openSpacious(t *testing.T, dir string) *DB {
	db, err := Open(dir, spacious)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func takenAfterReturning(t *testing.T, db *DB) int64 {
	require.NoError(t, db.ReturnFreePages(t.Context()))
	taken, err := disk.Taken(db.file)
	require.NoError(t, err)
	return taken >> 20
}

func everyRow(int) bool { return true }

func TestFreePagesGoBackToTheFileSystemAndAreUsedAgain(t *testing.T) {
	dir := t.TempDir()
	db := openSpacious(t, dir)
	putSpacious(t, db)
	thinOut(t, db)
	require.NoError(t, db.SetDeployment("a later transaction"))
	size := db.Size()
	require.Greater(t, db.FreeBytes(), int64(20<<20))

	require.LessOrEqual(t, takenAfterReturning(t, db), int64(14))
	require.Less(t, db.FreeBytes(), int64(1<<20), "holes are no room on the disk")
	require.NoError(t, db.Close())

	db = openSpacious(t, dir)
	require.NoError(t, db.View(func(tx *bolt.Tx) error { requireSpacious(t, tx, isKept); return nil }))
	putSpacious(t, db)
	require.NoError(t, db.View(func(tx *bolt.Tx) error { requireSpacious(t, tx, everyRow); return nil }))
	require.Less(t, db.Size(), size+14<<20)
}

func TestPagesThatAReaderNeedsAreNotReturned(t *testing.T) {
	db := openSpacious(t, t.TempDir())
	putSpacious(t, db)
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		thinOut(t, db)
		require.NoError(t, db.SetDeployment("a later transaction"))
		_, err := db.punchHoles(0)
		require.ErrorIs(t, err, errBeingRead)
		requireSpacious(t, tx, everyRow)
		return nil
	}))
	require.LessOrEqual(t, takenAfterReturning(t, db), int64(14))
}

func TestTheTransactionBeforeTheLastKeepsItsPages(t *testing.T) {
	dir := t.TempDir()
	db := openSpacious(t, dir)
	putSpacious(t, db)
	thinOut(t, db)
	require.GreaterOrEqual(t, takenAfterReturning(t, db), int64(35))
	pages, err := openPages(db.file)
	require.NoError(t, err)
	_, err = db.file.WriteAt(make([]byte, metaBytes), pages.offset(pages.txID%2))
	require.NoError(t, err)
	require.NoError(t, db.Close())

	earlier, err := bolt.Open(spacious.Path(dir), os.ModePerm, &bolt.Options{ReadOnly: true})
	require.NoError(t, err)
	defer earlier.Close()
	require.NoError(t, earlier.View(func(tx *bolt.Tx) error { requireSpacious(t, tx, everyRow); return nil }))
}
