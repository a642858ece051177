package store

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
)

var flips = flag.Int("flips", 400, "how many bits TestBitFlips… flips, one at a time")

var smallBucket = []byte("small")

func damageFormat() Format {
	return Format{
		Name: "test", Version: 2, Buckets: [][]byte{rowsBucket, smallBucket},
		Describe: func(_ *bolt.Tx, _, key []byte) string { return fmt.Sprintf("thing %.6s", key) },
	}
}

// churn writes and deletes at random, which leaves three levels of pages, values of several pages, and
// outdated rows in free pages. It returns the rows that are left.
func churn(t testing.TB, db *DB, dice *rand.Rand, transactions int) map[rowID]string {
	rows := map[rowID]string{}
	for round := range transactions {
		require.NoError(t, db.Update(func(tx *bolt.Tx) (err error) {
			for range 1 + dice.IntN(60) {
				row := rowID{string(rowsBucket), fmt.Sprintf("k%05d%0200d", dice.IntN(500), 0)}
				size := dice.IntN(40)
				switch dice.IntN(60) {
				case 0:
					size = 9000
				case 1, 2:
					row = rowID{string(smallBucket), fmt.Sprintf("s%05d", dice.IntN(5))}
				}
				bucket := BucketOf(tx, []byte(row.bucket))
				if dice.IntN(4) == 0 {
					delete(rows, row)
					err = errors.Join(err, bucket.Delete([]byte(row.key)))
					continue
				}
				rows[row] = fmt.Sprintf("%0*d", size, round)
				err = errors.Join(err, bucket.Put([]byte(row.key), []byte(rows[row])))
			}
			return errors.Join(err, BucketOf(tx, rowsBucket).SetSequence(77), WritePosition(tx, Position{Sequence: 9}))
		}))
	}
	return rows
}

// readRows returns the rows that a scan finds sound, and those that it finds damaged.
func readRows(db *DB) (rows map[rowID]string, damaged []rowID, err error) {
	rows = map[rowID]string{}
	err = db.View(func(tx *bolt.Tx) error {
		for _, name := range db.format.Buckets {
			bucket := BucketOf(tx, name)
			c := bucket.TolerantCursor()
			for key, value := c.First(); key != nil; key, value = c.Next() {
				row := rowID{string(name), string(key)}
				if value == nil {
					damaged = append(damaged, row)
					continue
				}
				rows[row] = string(bucket.Get(key))
			}
		}
		return nil
	})
	return rows, damaged, err
}

func openTemporary(t testing.TB) (*DB, string) {
	dir := t.TempDir()
	db, err := Open(dir, damageFormat())
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.bolt.NoSync = true
	return db, dir
}

func TestASoundFileIsNeverTakenForDamaged(t *testing.T) {
	t.Parallel()
	db, _ := openTemporary(t)
	dice := rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		churn(t, db, dice, 10)
		require.NoError(t, db.Check(nil))
		// Deleting a long range merges pages on every level, and at times empties the bucket.
		from := fmt.Appendf(nil, "k%05d", round%4*dice.IntN(150))
		require.NoError(t, db.Update(func(tx *bolt.Tx) error {
			return deleteRows(BucketOf(tx, rowsBucket), func(key, _ []byte) bool { return round%3 == 0 && bytes.Compare(key, from) >= 0 })
		}))
		require.NoError(t, db.Check(nil))
	}
}

// structuralBytes lists the bytes of a file that are not in values: few, and each a case of its own.
func structuralBytes(t *testing.T, db *DB, file []byte) (offsets []int) {
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		s, _, err := db.surveySnapshot(tx)
		for page := range s.pages {
			n, length := node(file[s.offset(page):]), 0
			switch {
			case page < 2:
				length = metaBytes
			case !s.used[page] || n.id() != page:
			case page == s.root || n.kind() == branchPage:
				size, _ := n.size()
				length = min(int(size), 600)
			default:
				length = pageHeaderBytes + min(n.count(), 2)*elementBytes
			}
			for i := range length {
				offsets = append(offsets, int(s.offset(page))+i)
			}
		}
		return err
	}))
	return offsets
}

func TestBitFlipsAreFoundAndRepairLosesLittle(t *testing.T) {
	t.Parallel()
	format := damageFormat()
	db, dir := openTemporary(t)
	dice := rand.New(rand.NewPCG(3, 4))
	want := churn(t, db, dice, 40)
	// With this the last transaction changes nothing, so a repair may go back to the one before.
	require.NoError(t, db.Update(func(*bolt.Tx) error { return nil }))
	whole := readFile(t, format.Path(dir))[:db.Size()]
	structure := structuralBytes(t, db, whole)
	require.NoError(t, db.Close())
	folder := lock(t, dir)

	var refused, partly int
	for i := range *flips {
		at, bit := dice.IntN(len(whole)), dice.IntN(8)
		if i%2 == 0 {
			at = structure[dice.IntN(len(structure))]
		}
		flip := fmt.Sprintf("bit %d of byte %d, at %d of its page", bit, at, at%db.pageSize)
		file := slices.Clone(whole)
		file[at] ^= 1 << bit
		require.NoError(t, os.WriteFile(format.Path(dir), file, 0o600))

		faults, err := folder.Check(t.Context(), format, nil)
		require.NoError(t, err, flip)
		damaged, err := requireRightOrDamaged(t, dir, want, flip)
		if err != nil {
			require.True(t, IsDamage(err), "%s: %v", flip, err)
			refused++
		}
		partly += damaged
		require.Equal(t, err != nil || damaged > 0, len(faults) > 0, "%s: %v", flip, faults)
		if len(faults) > 0 {
			requireRepair(t, folder, want, fmt.Sprint(flip, faults))
		}
	}
	require.Greater(t, refused, *flips/10)
	require.Positive(t, partly)
}

// requireRightOrDamaged expects each row to be right or known as damaged, unless the store is refused.
func requireRightOrDamaged(t *testing.T, dir string, want map[rowID]string, flip string) (int, error) {
	db, err := OpenReadOnly(dir, damageFormat())
	if err != nil {
		return 0, err
	}
	defer db.Close()
	got, damaged, err := readRows(db)
	require.NoError(t, err, flip)
	for _, row := range damaged {
		got[row] = want[row]
	}
	require.True(t, maps.Equal(want, got), flip)
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		position, err := ReadPosition(tx)
		require.Equal(t, []uint64{9, 77}, []uint64{position.Sequence, BucketOf(tx, rowsBucket).Sequence()}, flip)
		return err
	}))
	return len(damaged), nil
}

// requireRepair expects one flipped bit to cost one row at most.
func requireRepair(t *testing.T, folder *Folder, want map[rowID]string, flip string) {
	repaired, err := folder.Repair(t.Context(), damageFormat(), nil)
	require.NoError(t, err, flip)
	require.NoError(t, os.Remove(repaired.Original))
	db, err := OpenReadOnly(folder.dir, damageFormat())
	require.NoError(t, err, flip)
	defer db.Close()
	got, damaged, err := readRows(db)
	require.NoError(t, err, flip)
	require.Empty(t, damaged, flip)
	for row, value := range got {
		require.Equal(t, want[row], value, flip)
	}
	require.GreaterOrEqual(t, len(got), len(want)-1, flip)
}

// overwrite changes the file under an open store.
func overwrite(t *testing.T, db *DB, old, replacement string) {
	content := readFile(t, db.bolt.Path())
	require.Contains(t, string(content), old)
	_, err := db.file.WriteAt(bytes.ReplaceAll(content, []byte(old), []byte(replacement)), 0)
	require.NoError(t, err)
}

func put(db *DB, key, value string) error {
	return db.Update(func(tx *bolt.Tx) error { return BucketOf(tx, rowsBucket).Put([]byte(key), []byte(value)) })
}

func get(db *DB, key string) (value string, err error) {
	err = db.View(func(tx *bolt.Tx) error {
		value = string(BucketOf(tx, rowsBucket).Get([]byte(key)))
		return nil
	})
	return value, err
}

func TestADamagedValueCostsOnlyItself(t *testing.T) {
	t.Parallel()
	db, dir := openTemporary(t)
	require.NoError(t, errors.Join(put(db, "a", "amount 100"), put(db, "b", "fine"), put(db, "c", "amount 100")))
	overwrite(t, db, "amount 100", "amount 900")

	_, err := get(db, "a")
	require.True(t, IsDamage(err))
	require.ErrorContains(t, err, "check --repair")
	value, err := get(db, "b")
	require.NoError(t, err)
	require.Equal(t, "fine", value)
	require.Equal(t, []string{"thing a"}, db.Damage(5))
	require.NoError(t, put(db, "a", "written again"))
	require.Empty(t, db.Damage(5))
	require.NoError(t, db.Close())

	folder := lock(t, dir)
	faults, err := folder.Check(t.Context(), damageFormat(), nil)
	require.NoError(t, err)
	require.Equal(t, []string{"thing c fails its checksum"}, faults)
	before := readFile(t, damageFormat().Path(dir))
	repaired, err := folder.Repair(t.Context(), damageFormat(), nil)
	require.NoError(t, err)
	require.Equal(t, []string{"thing c (its damaged rows)"}, repaired.Lost)
	require.Equal(t, before, readFile(t, repaired.Original))
	requireNoDrafts(t, dir)
}

func TestAPageThatIsDamagedWhileInUseFailsTheStore(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(*DB) error{
		"view":   func(db *DB) error { _, err := get(db, "k"); return err },
		"update": func(db *DB) error { return put(db, "k", "v") },
	} {
		db, _ := openTemporary(t)
		churn(t, db, rand.New(rand.NewPCG(5, 6)), 5)
		require.NoError(t, db.View(func(tx *bolt.Tx) error {
			_, err := db.file.WriteAt([]byte("not a page header"), int64(tx.Bucket(rowsBucket).Root())*int64(db.pageSize))
			return err
		}))
		require.True(t, IsDamage(use(db)), name)
		require.ErrorContains(t, db.Err(), `in the bucket "rows"`, name)
		require.ErrorIs(t, db.ChangeID(), db.Err(), name)
	}
}

func TestABugIsNotCalledDamage(t *testing.T) {
	t.Parallel()
	db, _ := openTemporary(t)
	err := db.Update(func(*bolt.Tx) error { panic("a bug") })
	bug, panicked := errors.AsType[*PanicError](err)
	require.True(t, panicked)
	require.Equal(t, "a bug", bug.Value)
	require.False(t, IsDamage(err))
	require.NoError(t, put(db, "k", "v"))
}

func TestWhatWasDeletedIsInNoBackupAndGoneAfterCompaction(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	db, dir := openTemporary(t)
	require.NoError(t, put(db, "k", string(bytes.Repeat([]byte(secret), 10_000))))
	require.NoError(t, put(db, "k", "harmless"))
	require.Contains(t, string(readFile(t, db.bolt.Path())), secret)

	var archive bytes.Buffer
	require.NoError(t, WriteArchive(&archive, []*DB{db}))
	unpacker, err := zstd.NewReader(&archive)
	require.NoError(t, err)
	defer unpacker.Close()
	unpacked, err := io.ReadAll(unpacker)
	require.NoError(t, err)
	require.Contains(t, string(unpacked), "harmless")
	require.NotContains(t, string(unpacked), secret)

	require.NoError(t, db.Close())
	_, _, err = lock(t, dir).Compact(damageFormat())
	require.NoError(t, err)
	require.NotContains(t, string(readFile(t, damageFormat().Path(dir))), secret)
}

func TestRepairMigratesAVersion1FileWhosePageHeadersAreDamaged(t *testing.T) {
	t.Parallel()
	dir, id := makeStore(t, testFormat(1), 1000)
	format := testFormat(2)
	file := readFile(t, format.Path(dir))
	require.NoError(t, withPages(format.Path(dir), func(pages *pageFile) error {
		for page := uint64(2); page < pages.pages; page++ {
			if page != pages.freelist {
				file[pages.offset(page)+int64(page%12)] ^= 0x20
			}
		}
		return nil
	}))
	require.NoError(t, os.WriteFile(format.Path(dir), file, 0o600))
	_, err := Open(dir, format)
	require.True(t, IsDamage(err), err)

	_, err = lock(t, dir).Repair(t.Context(), format, nil)
	require.NoError(t, err)
	require.Equal(t, id, requireStore(t, dir, format, 1000, "ab"))
}

// Which pages lie one bit apart differs from file to file, so this makes files until it has met a few such pairs.
func TestAPointerToAnOutdatedCopyOfAPageCostsNoRow(t *testing.T) {
	t.Parallel()
	dice := rand.New(rand.NewPCG(5, 6))
	for met := 0; met < 3; {
		db, dir := openTemporary(t)
		want := churn(t, db, dice, 40)
		require.NoError(t, db.Update(func(*bolt.Tx) error { return nil }))
		file := readFile(t, damageFormat().Path(dir))[:db.Size()]
		found := pointAtAnOutdatedCopy(t, db, file)
		require.NoError(t, db.Close())
		if found {
			require.NoError(t, os.WriteFile(damageFormat().Path(dir), file, 0o600))
			requireRepair(t, lock(t, dir), want, "a pointer to an outdated copy")
			met++
		}
	}
}

func pointAtAnOutdatedCopy(t *testing.T, db *DB, file []byte) (found bool) {
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		s, _, err := db.surveySnapshot(tx)
		for page := uint64(2); page < s.pages && !found; page++ {
			parent := node(file[s.offset(page):])
			if !s.used[page] || parent.id() != page || parent.kind() != branchPage {
				continue
			}
			for i := 0; i < parent.count() && !found; i++ {
				e := parent.element(i, branchPage)
				for bit := uint64(1); bit < s.pages && !found; bit <<= 1 {
					other, err := s.readNode(nil, e.child^bit)
					found = err == nil && s.free[e.child^bit] && bytes.Equal(other.firstKey(), parent.key(e))
					if found {
						native.PutUint64(parent[pageHeaderBytes+i*elementBytes+8:], e.child^bit)
					}
				}
			}
		}
		return err
	}))
	return found
}
