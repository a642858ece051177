package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// A steadyLoad logs one forest tree after another, as a runtime that tries again until it is acknowledged.
type steadyLoad struct {
	*rig.Rig
	partitions int
	// Holding writing keeps the load between two rounds.
	writing sync.Mutex
	trees   atomic.Int64
	failure atomic.Pointer[error]
	// stop returns when the round under way is acknowledged.
	stop func()
}

func startSteadyLoad(r *rig.Rig, partitions int) *steadyLoad {
	l := &steadyLoad{Rig: r, partitions: partitions}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil && l.failure.Load() == nil; <-tick {
			l.writing.Lock()
			if err := l.round(2, func() {}); err != nil {
				l.failure.Store(&err)
			}
			l.writing.Unlock()
		}
	})
	l.stop = func() {
		cancel()
		running.Wait()
	}
	r.T.Cleanup(l.stop)
	return l
}

// round writes some trees, calls between, and announces them.
func (l *steadyLoad) round(trees int, between func()) error {
	var writes []rig.Entry
	keys := make([][]string, l.partitions)
	for i := range trees {
		partition, tree := forestTree(int(l.trees.Load())+i, l.partitions)
		writes = append(writes, tree...)
		for _, e := range tree {
			keys[partition] = append(keys[partition], e.Key)
		}
	}
	if err := rig.Persist(func(ctx context.Context) error { return l.WriteEntries(ctx, writes...) }); err != nil {
		return err
	}
	between()
	for partition := range keys {
		for some := range slices.Chunk(keys[partition], 64) {
			if err := announcePersistently(l.Rig, partition, some); err != nil {
				return err
			}
		}
	}
	l.trees.Add(int64(trees))
	return nil
}

func announcePersistently(r *rig.Rig, partition int, keys []string) error {
	return rig.Persist(func(ctx context.Context) error {
		_, err := r.JS.Publish(ctx, wire.LogSubject(partition), []byte(rig.SortedJSON(wire.Announcement{Keys: keys})))
		return err
	})
}

// awaitMore waits until further trees have been acknowledged.
func (l *steadyLoad) awaitMore() {
	l.T.Helper()
	want := l.trees.Load() + 30
	testenv.Eventually(l.T, func() error {
		if err := l.failure.Load(); err != nil {
			l.T.Fatal(*err)
		}
		if l.trees.Load() < want {
			return errors.New("the load makes no headway")
		}
		return nil
	})
}

// killPrimary kills it while the workers read a burst from it. Valkey loses what a replica has not yet got,
// which no worker can help, so the burst is replicated first.
func (l *steadyLoad) killPrimary(cluster *testenv.ValkeyCluster, shard *testenv.Shard) {
	func() {
		l.writing.Lock()
		defer l.writing.Unlock()
		require.NoError(l.T, l.round(150, cluster.AwaitReplicated))
		shard.Primary.Kill()
	}()
	cluster.FailOver(shard)
}

func TestClusterLosesNothingAsItsPartsAreKilled(t *testing.T) {
	t.Parallel()
	base, servers := rig.New(t, "--replicas", "3", "--max-runs", "0"), testenv.StartNATSProcesses(t, 3)
	shards := base.UseValkeyCluster(true)
	base.UseNATS(servers.URL)
	f := rig.StartFleet(base, 3)
	for _, name := range []string{lease.StreamName, wire.StreamTriggers, wire.StreamDict, wire.LogStream(1), wire.LogStream(2)} {
		awaitThreeCopies(base, name)
	}
	load := startSteadyLoad(base, 3)
	load.awaitMore()

	leader := servers.Servers[awaitThreeCopies(base, wire.StreamLog).Cluster.Leader]
	leader.Kill()
	load.awaitMore()
	f.AwaitIdle()

	load.killPrimary(shards, shards.Shards[1])
	load.awaitMore()

	f[2].Worker.Kill()
	load.awaitMore()
	from, to := shards.Shards[0], shards.Shards[2]
	shards.Reshard(from, to, from.Primary.Slots("dag:log:*", 30), func() {
		f[2].Start(rig.PartitionFlags(2, 3)...)
		load.awaitMore()
	})
	leader.Restart()
	load.awaitMore()
	load.stop()
	f.AwaitIdle()

	single, trees := rig.Start(t, "--max-runs", "0"), int(load.trees.Load())
	plantForest(single, 0, trees, 1)
	f.ExpectSameLog(single, trees)
	for i := range trees {
		body := fmt.Sprintf(`{"id":%q}`, rig.ForestRoot(i))
		require.Equal(t, single.RawReply("executionTree", body), base.RawReply("executionTree", body))
	}
	require.Zero(t, rig.Ask(base, wire.ListRejects, wire.Paging{}).TotalCount)
	for _, stream := range rig.Ask(base, wire.GetStatus, wire.Empty{}).Streams {
		require.Zero(t, stream.Trimmed+stream.Rewound+stream.Recreated, "%+v", stream)
	}
}

func TestClusterKeepsTunedStreamSettings(t *testing.T) {
	t.Parallel()
	base := rig.New(t, "--replicas", "3")
	base.UseNATS(testenv.StartNATSProcesses(t, 3).URL)
	f := rig.StartFleet(base, 2)
	tuned := map[string]jetstream.StreamConfig{}
	for _, name := range []string{wire.LogStream(0), wire.LogStream(1), wire.StreamTriggers, wire.StreamDict} {
		config := awaitThreeCopies(base, name).Config
		config.MaxAge, config.MaxBytes, config.Duplicates, config.Description = 999*time.Hour, 64<<20, time.Minute, "tuned"
		stream, err := base.JS.UpdateStream(base.Ctx(), config)
		require.NoError(t, err)
		tuned[name] = stream.CachedInfo().Config
	}
	for n, r := range f {
		r.Stop()
		r.Start(append(rig.PartitionFlags(n, 2), "--replicas", []string{"3", "1"}[n])...)
		r.CommitTo(n, rig.DoneRun(fmt.Sprint("on-", n)))
	}
	for name, config := range tuned {
		require.Equal(t, config, awaitThreeCopies(base, name).Config)
	}
}
