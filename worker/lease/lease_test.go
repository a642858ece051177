package lease

import (
	"context"
	"errors"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

var logFormat = store.Format{Name: "log", Version: 1}

// A candidate is a worker with nothing but a lease and a log store.
type candidate struct {
	*Lease
	t     *testing.T
	db    *store.DB
	ended chan error
	// stop releases the lease, and closes the store and the connection.
	stop func()
}

func start(t *testing.T, server *testenv.NATS, config Config) *candidate {
	var err error
	config.Bus, err = bus.Open(bus.Config{URL: server.URL, Replicas: 1}, zerolog.Nop())
	require.NoError(t, err)
	db, err := store.Open(config.Folder, logFormat)
	require.NoError(t, err)
	config.Stores = map[string]*store.DB{wire.LogStream(config.Partition): db}
	config.Partitions, config.Log = config.Partition+1, zerolog.Nop()

	c := &candidate{Lease: New(config), t: t, db: db, ended: make(chan error, 1)}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { c.ended <- c.Run(ctx) })
	c.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		config.Bus.Close()
		require.NoError(t, db.Close())
	})
	t.Cleanup(c.stop)
	return c
}

func (c *candidate) mustWin() *candidate {
	c.t.Helper()
	testenv.Eventually(c.t, func() error {
		require.Empty(c.t, c.ended)
		return c.Err()
	})
	return c
}

func (c *candidate) mustBeRefused(cause string) {
	c.t.Helper()
	select {
	case err := <-c.ended:
		require.ErrorIs(c.t, err, ErrNotOwner)
		require.ErrorContains(c.t, err, cause)
	case <-time.After(testenv.Patience):
		c.t.Fatal("the lease was not refused")
	}
	require.Error(c.t, c.Err())
	c.stop()
}

// applyOne consumes a message as a worker does.
func (c *candidate) applyOne() {
	ctx, js := c.t.Context(), c.config.Bus.JetStream
	stream, err := c.config.Bus.EnsureStream(ctx, bus.LogStream(0))
	require.NoError(c.t, err)
	_, err = js.Publish(ctx, wire.LogSubject(0), []byte("{}"))
	require.NoError(c.t, err)
	pull, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: consumer.Name})
	require.NoError(c.t, err)
	msg, err := pull.Next()
	require.NoError(c.t, err)
	require.NoError(c.t, c.db.Update(func(tx *bolt.Tx) error {
		return store.WritePosition(tx, store.Position{Sequence: 1, Applied: 1})
	}))
	require.NoError(c.t, msg.DoubleAck(ctx))
}

func copyOf(t *testing.T, dir string) string {
	clone := t.TempDir()
	require.NoError(t, os.CopyFS(clone, os.DirFS(dir)))
	return clone
}

func TestAnotherStoreNeedsAdoptAndAStoppedOwner(t *testing.T) {
	t.Parallel()
	server, first, second := testenv.StartNATS(t), t.TempDir(), t.TempDir()
	owner := start(t, server, Config{Folder: first}).mustWin()
	start(t, server, Config{Folder: second, Adopt: true}).mustBeRefused("is running at")
	owner.stop()
	start(t, server, Config{Folder: second}).mustBeRefused("belongs to another")

	successor := start(t, server, Config{Folder: second, Adopt: true}).mustWin()
	id := successor.db.ID()
	successor.stop()
	require.Zero(t, successor.watched, "a released lease is not waited for")

	successor = start(t, server, Config{Folder: second, Adopt: true}).mustWin()
	require.Equal(t, id, successor.db.ID(), "--adopt may stay set")
	successor.stop()
	start(t, server, Config{Folder: first}).mustBeRefused("--adopt")
}

func TestAnOldCopyIsRefused(t *testing.T) {
	t.Parallel()
	for _, evidence := range []string{"record", "acknowledgements"} {
		t.Run(evidence, func(t *testing.T) {
			t.Parallel()
			server, dir := testenv.StartNATS(t), t.TempDir()
			owner := start(t, server, Config{Folder: dir}).mustWin()
			old := copyOf(t, dir)
			owner.applyOne()
			owner.stop()

			js, err := jetstream.New(testenv.Connect(t, server.URL))
			require.NoError(t, err)
			if evidence == "record" {
				require.NoError(t, js.DeleteConsumer(t.Context(), wire.StreamLog, consumer.Name))
			} else {
				require.NoError(t, js.DeleteStream(t.Context(), StreamName))
			}
			start(t, server, Config{Folder: old}).mustBeRefused("old copy")
			start(t, server, Config{Folder: dir}).mustWin()
		})
	}
}

func TestTheFolderOfAnotherPartitionIsRefused(t *testing.T) {
	t.Parallel()
	server, dir := testenv.StartNATS(t), t.TempDir()
	start(t, server, Config{Folder: dir}).mustWin().stop()
	for _, adopt := range []bool{false, true} {
		start(t, server, Config{Folder: copyOf(t, dir), Partition: 1, Adopt: adopt}).mustBeRefused("that of partition 0")
	}
	start(t, server, Config{Folder: dir}).mustWin()
}

func TestTheOwnerOutlastsRenewalsWithoutAnswer(t *testing.T) {
	t.Parallel()
	owner := start(t, testenv.StartNATS(t), Config{Folder: t.TempDir()}).mustWin()
	js := owner.config.Bus.JetStream
	stream, err := js.Stream(t.Context(), StreamName)
	require.NoError(t, err)
	config := stream.CachedInfo().Config

	config.NoAck = true
	_, err = js.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	testenv.Eventually(t, func() error {
		if owner.Err() == nil {
			return errors.New("the worker may still write")
		}
		return nil
	})

	config.NoAck = false
	_, err = js.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	owner.mustWin()
}
