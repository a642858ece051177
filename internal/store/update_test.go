package store

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
)

// On a full disk a large write fails while small ones, such as retention's, still succeed.
func TestAFailedWriteIsNotTakenForAFailedSyncWhileOthersWrite(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	db, err := Open(t.TempDir(), Format{Name: "test", Version: 1})
	require.NoError(t, err)
	defer db.Close()
	put := func(value []byte) error {
		return db.Update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put([]byte("value"), value) })
	}
	require.NoError(t, put(make([]byte, 64<<10)))
	require.NoError(t, put([]byte("leaves free pages")))
	db.bolt.NoSync, db.bolt.MaxSize = true, 1

	var done atomic.Bool
	var others sync.WaitGroup
	defer others.Wait()
	defer done.Store(true)
	for range 8 {
		others.Go(func() {
			for !done.Load() {
				assert.NoError(t, put([]byte("small")))
			}
		})
	}
	large := make([]byte, 256<<10)
	for range 1000 {
		err := put(large)
		require.ErrorIs(t, err, berrors.ErrMaxSizeReached)
		require.NotErrorIs(t, err, ErrUnsynced)
	}
}
