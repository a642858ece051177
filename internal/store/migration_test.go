package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
)

// testRows take two transactions to copy.
const testRows = batchRows + 10

var rowsBucket = []byte("rows")

// testFormat has a migration to version 2, which adds "b" to each value, and one to 3, which adds "c".
func testFormat(version int) Format {
	adding := func(suffix string) func(*Migrator) error {
		return func(m *Migrator) error {
			return m.Copy(rowsBucket, func(key, value []byte) ([]byte, []byte, error) {
				return key, []byte(string(value) + suffix), nil
			})
		}
	}
	all := []Migration{{From: 1, Run: adding("b")}, {From: 2, Run: adding("c")}}
	return Format{Name: "test", Version: version, Buckets: [][]byte{rowsBucket}, Migrations: all[:version-1]}
}

// makeStore fills a store, and the shared buckets too, and returns its folder and id.
func makeStore(t *testing.T, format Format, rows int) (dir, id string) {
	dir = t.TempDir()
	db, err := Open(dir, format)
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Update(func(tx *bolt.Tx) (err error) {
		bucket := BucketOf(tx, rowsBucket)
		for i := range rows {
			err = errors.Join(err, bucket.Put(Uint64Key(uint64(i)), fmt.Append(nil, i, "a")))
		}
		return errors.Join(err, bucket.SetSequence(77), Count(tx, "n", 5), WritePosition(tx, Position{Sequence: 9}),
			RememberOutcome(tx, "request", []byte("ok")), AddReject(tx, wire.Reject{Reason: "why"}))
	}))
	return dir, db.ID()
}

// requireStore opens what makeStore made, expects each value to end in suffix, and returns the id.
func requireStore(t *testing.T, dir string, format Format, rows int, suffix string) string {
	t.Helper()
	db, err := Open(dir, format)
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Check(func(tx *bolt.Tx) error {
		bucket := BucketOf(tx, rowsBucket)
		for i := range rows {
			if got := string(bucket.Get(Uint64Key(uint64(i)))); got != strconv.Itoa(i)+suffix {
				return fmt.Errorf("row %d is %q", i, got)
			}
		}
		require.EqualValues(t, 77, bucket.Sequence())
		require.EqualValues(t, 5, Counter(tx, "n"))
		require.Equal(t, "ok", string(Outcome(tx, "request")))
		return nil
	}))
	position, err := db.Position()
	require.NoError(t, err)
	require.EqualValues(t, 9, position.Sequence)
	rejects, total, err := db.Rejects(10)
	require.NoError(t, err)
	require.Equal(t, 1, total)
	require.Equal(t, "why", rejects[0].Reason)
	return db.ID()
}

func lock(t *testing.T, dir string) *Folder {
	folder, err := Lock(dir)
	require.NoError(t, err)
	t.Cleanup(folder.Unlock)
	return folder
}

func readFile(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func requireNoDrafts(t *testing.T, dir string) {
	drafts, err := filepath.Glob(filepath.Join(dir, "*"+draftSuffix))
	require.NoError(t, err)
	require.Empty(t, drafts)
}

func TestOpenRunsMigrationsInOrderAndOnce(t *testing.T) {
	t.Parallel()
	dir, id := makeStore(t, testFormat(1), testRows)
	for range 2 {
		require.Equal(t, id, requireStore(t, dir, testFormat(3), testRows, "abc"))
	}
	_, err := Open(dir, testFormat(2))
	require.ErrorContains(t, err, "upgrade rp-dag")
}

func TestAVersionWithoutAMigrationIsRefused(t *testing.T) {
	t.Parallel()
	dir, _ := makeStore(t, testFormat(1), 1)
	format := testFormat(3)
	format.Migrations = format.Migrations[:1]
	_, err := Open(dir, format)
	require.ErrorContains(t, err, "cannot migrate")
	requireStore(t, dir, testFormat(1), 1, "a")
}

func TestMigrationSurvivesAKillAtEachStep(t *testing.T) {
	const dirVariable, stepVariable = "STORE_TEST_DIR", "STORE_TEST_KILL_AT"
	if dir := os.Getenv(dirVariable); dir != "" {
		left, _ := strconv.Atoi(os.Getenv(stepVariable))
		require.NoError(t, lock(t, dir).Migrate(t.Context(), []Format{testFormat(3)}, func(string, int, int) {
			left--
			if left == 0 {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			}
		}))
		return
	}
	t.Parallel()
	// Each of the two migrations reports at its start, midway and at its end.
	for step := 1; step <= 6; step++ {
		dir, id := makeStore(t, testFormat(1), testRows)
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), dirVariable+"="+dir, fmt.Sprint(stepVariable, "=", step))
		require.ErrorContains(t, child.Run(), "killed")
		lock(t, dir)
		requireNoDrafts(t, dir)
		require.Equal(t, id, requireStore(t, dir, testFormat(3), testRows, "abc"))
	}
}

func TestMigrationShowsProgressAndStopsWhenAsked(t *testing.T) {
	t.Parallel()
	dir, _ := makeStore(t, testFormat(1), testRows)
	before := readFile(t, testFormat(1).Path(dir))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last string
	err := lock(t, dir).Migrate(ctx, []Format{testFormat(2)}, func(stage string, done, total int) {
		last = fmt.Sprintf("%s: %d of %d", stage, done, total)
		if done > 0 {
			cancel()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, "Migrating test.db to version 2: 20000 of 20010", last)
	require.Equal(t, before, readFile(t, testFormat(1).Path(dir)))
	requireNoDrafts(t, dir)
}

func TestNoStoreIsMigratedUnlessAllHaveRoom(t *testing.T) {
	t.Parallel()
	dir, _ := makeStore(t, testFormat(1), 1)
	db, err := Open(dir, Format{Name: "huge", Version: 1})
	require.NoError(t, err)
	require.NoError(t, db.Close())
	huge := Format{Name: "huge", Version: 2, Migrations: []Migration{{From: 1, Growth: 1e12}}}

	require.ErrorIs(t, lock(t, dir).Migrate(t.Context(), []Format{testFormat(2), huge}, nil), ErrNoRoom)
	_, err = Open(dir, huge)
	require.ErrorIs(t, err, ErrNoRoom)
	requireStore(t, dir, testFormat(1), 1, "a")
}

func TestCheckMigratesACopy(t *testing.T) {
	t.Parallel()
	dir, _ := makeStore(t, testFormat(1), 1)
	before := readFile(t, testFormat(1).Path(dir))
	format := testFormat(3)
	format.Check = func(tx *bolt.Tx) error { return fmt.Errorf("saw %s", BucketOf(tx, rowsBucket).Get(Uint64Key(0))) }
	faults, err := lock(t, dir).Check(t.Context(), format, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"saw 0abc"}, faults)
	require.Equal(t, before, readFile(t, testFormat(1).Path(dir)))
	requireNoDrafts(t, dir)
}

func TestAnOldStoreIsBackedUpAsItIsAndMigratedOnRestore(t *testing.T) {
	t.Parallel()
	dir, id := makeStore(t, testFormat(1), 10)
	db, err := OpenForBackup(dir, testFormat(3))
	require.NoError(t, err)
	defer db.Close()
	var archive bytes.Buffer
	require.NoError(t, WriteArchive(&archive, []*DB{db}))

	for version, suffix := range map[int]string{1: "a", 3: "abc"} {
		restored := t.TempDir()
		_, err = lock(t, restored).Restore(t.Context(), bytes.NewReader(archive.Bytes()), []Format{testFormat(version)}, nil)
		require.NoError(t, err)
		withoutMigrations := testFormat(version)
		withoutMigrations.Migrations = nil
		require.NotEqual(t, id, requireStore(t, restored, withoutMigrations, 10, suffix))
	}
}
