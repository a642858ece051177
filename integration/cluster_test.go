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
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// useValkeyCluster points the worker and the test at a new cluster of three shards.
func (r *rig) useValkeyCluster(withReplicas bool) *testenv.ValkeyCluster {
	cluster := testenv.StartValkeyShards(r.t, 3, withReplicas)
	r.valkey.Kill()
	r.valkeyURL, r.kv = cluster.URL, cluster.Connect()
	return cluster
}

// A steadyLoad logs one forest tree after another, as a runtime that tries again until it is acknowledged.
type steadyLoad struct {
	*rig
	partitions int
	// Holding writing keeps the load between two rounds.
	writing sync.Mutex
	trees   atomic.Int64
	failure atomic.Pointer[error]
	// stop returns when the round under way is acknowledged.
	stop func()
}

func startSteadyLoad(r *rig, partitions int) *steadyLoad {
	l := &steadyLoad{rig: r, partitions: partitions}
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
	r.t.Cleanup(l.stop)
	return l
}

// round writes some trees, calls between, and announces them.
func (l *steadyLoad) round(trees int, between func()) error {
	var writes []entry
	keys := make([][]string, l.partitions)
	for i := range trees {
		partition, tree := forestTree(int(l.trees.Load())+i, l.partitions)
		writes = append(writes, tree...)
		for _, e := range tree {
			keys[partition] = append(keys[partition], e.key)
		}
	}
	if err := persist(func(ctx context.Context) error { return l.writeEntries(ctx, writes...) }); err != nil {
		return err
	}
	between()
	for partition := range keys {
		for some := range slices.Chunk(keys[partition], 64) {
			if err := l.announcePersistently(partition, some); err != nil {
				return err
			}
		}
	}
	l.trees.Add(int64(trees))
	return nil
}

func (r *rig) announcePersistently(partition int, keys []string) error {
	return persist(func(ctx context.Context) error {
		_, err := r.js.Publish(ctx, wire.LogSubject(partition), []byte(sortedJSON(wire.Announcement{Keys: keys})))
		return err
	})
}

// persist is testenv.Eventually for an attempt that may be lost with a server, on any goroutine.
func persist(attempt func(context.Context) error) (err error) {
	for tick, deadline := time.Tick(25*time.Millisecond), time.Now().Add(testenv.Patience); time.Now().Before(deadline); <-tick {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		err = attempt(ctx)
		if cancel(); err == nil {
			break
		}
	}
	return err
}

// awaitMore waits until further trees have been acknowledged.
func (l *steadyLoad) awaitMore() {
	l.t.Helper()
	want := l.trees.Load() + 30
	testenv.Eventually(l.t, func() error {
		if err := l.failure.Load(); err != nil {
			l.t.Fatal(*err)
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
		require.NoError(l.t, l.round(150, cluster.AwaitReplicated))
		shard.Primary.Kill()
	}()
	cluster.FailOver(shard)
}

func TestClusterLosesNothingAsItsPartsAreKilled(t *testing.T) {
	t.Parallel()
	base, servers := newRig(t, "--replicas", "3", "--max-runs", "0"), testenv.StartNATSProcesses(t, 3)
	shards := base.useValkeyCluster(true)
	base.useNATS(servers.URL)
	f := startFleet(base, 3)
	for _, name := range []string{lease.StreamName, wire.StreamTriggers, wire.StreamDict, wire.LogStream(1), wire.LogStream(2)} {
		base.awaitThreeCopies(name)
	}
	load := startSteadyLoad(base, 3)
	load.awaitMore()

	leader := servers.Servers[base.awaitThreeCopies(wire.StreamLog).Cluster.Leader]
	leader.Kill()
	load.awaitMore()
	f.awaitIdle()

	load.killPrimary(shards, shards.Shards[1])
	load.awaitMore()

	f[2].worker.Kill()
	load.awaitMore()
	from, to := shards.Shards[0], shards.Shards[2]
	shards.Reshard(from, to, from.Primary.Slots("dag:log:*", 30), func() {
		f[2].start(partitionFlags(2, 3)...)
		load.awaitMore()
	})
	leader.Restart()
	load.awaitMore()
	load.stop()
	f.awaitIdle()

	single, trees := startRig(t, "--max-runs", "0"), int(load.trees.Load())
	single.plantForest(0, trees, 1)
	f.expectSameLog(single, trees)
	for i := range trees {
		body := fmt.Sprintf(`{"id":%q}`, forestRoot(i))
		require.Equal(t, single.rawReply("executionTree", body), base.rawReply("executionTree", body))
	}
	require.Zero(t, ask(base, wire.ListRejects, wire.Paging{}).TotalCount)
	for _, stream := range ask(base, wire.GetStatus, wire.Empty{}).Streams {
		require.Zero(t, stream.Trimmed+stream.Rewound+stream.Recreated, "%+v", stream)
	}
}

func TestClusterKeepsTunedStreamSettings(t *testing.T) {
	t.Parallel()
	base := newRig(t, "--replicas", "3")
	base.useNATS(testenv.StartNATSProcesses(t, 3).URL)
	f := startFleet(base, 2)
	tuned := map[string]jetstream.StreamConfig{}
	for _, name := range []string{wire.LogStream(0), wire.LogStream(1), wire.StreamTriggers, wire.StreamDict} {
		config := base.awaitThreeCopies(name).Config
		config.MaxAge, config.MaxBytes, config.Duplicates, config.Description = 999*time.Hour, 64<<20, time.Minute, "tuned"
		stream, err := base.js.UpdateStream(base.ctx(), config)
		require.NoError(t, err)
		tuned[name] = stream.CachedInfo().Config
	}
	for n, r := range f {
		r.stop()
		r.start(append(partitionFlags(n, 2), "--replicas", []string{"3", "1"}[n])...)
		r.commitTo(n, doneRun(fmt.Sprint("on-", n)))
	}
	for name, config := range tuned {
		require.Equal(t, config, base.awaitThreeCopies(name).Config)
	}
}
