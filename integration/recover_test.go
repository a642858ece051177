package integration

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/recovery"
)

func runRecover(r *rig.Rig, flags ...string) (result recovery.Recovered) {
	r.T.Helper()
	require.NoError(r.T, json.Unmarshal([]byte(r.MustCLI(append([]string{"recover", "--json", "--valkey", r.ValkeyURL}, flags...)...)), &result))
	return result
}

func runReplay(r *rig.Rig, flags ...string) (result recovery.Replayed) {
	r.T.Helper()
	require.NoError(r.T, json.Unmarshal([]byte(r.MustCLI(append([]string{"replay", "--json"}, flags...)...)), &result))
	return result
}

func TestRecoverKeepsTreesWholeAcrossPartitionsAndShards(t *testing.T) {
	t.Parallel()
	r := onOwnNATS(t)
	shards := testenv.StartValkeyCluster(t, 3)
	r.ValkeyURL, r.KV = shards[0].URL, shards[0].Connect()
	f := rig.StartFleet(r, 2)
	const trees = 20
	for i := range trees {
		id := func(name string) string { return fmt.Sprint(name, i) }
		childOf := func(name, parent string) rig.Entry {
			return readsRun(id(name), wire.Done, fmt.Sprintf(`"parentExecutionId":%q`, id(parent)))
		}
		// Partition 1 has a root, or only a child. All the rest was never announced.
		r.CommitTo(1, readsRun(id("root"), wire.Done), childOf("orphan", "unheard"))
		r.Set(childOf("child", "root"), childOf("grandchild", "child"), readsLink(id("child"), 1, wire.Done, id("nodes-only")),
			readsNode(id("nodes-only"), 1, wire.Done), readsRun(id("unheard"), wire.Done))
	}
	require.Equal(t, 5*trees, runRecover(r).Committed)
	require.Equal(t, []int{0, 6 * trees}, []int{f[0].StoredRunCount(), f[1].StoredRunCount()})

	// A tree that nobody has, here with a cycle, goes to one partition.
	r.Set(readsRun("a", wire.Done, `"parentExecutionId":"b"`), readsRun("b", wire.Done, `"parentExecutionId":"a"`), readsRun("c", wire.Done, `"parentExecutionId":"a"`))
	require.Equal(t, 3, runRecover(r).Committed)
	require.Contains(t, []int{0, 3}, f[0].StoredRunCount())
	require.Equal(t, 7*trees+3, runReplay(r, "--since", "1h", "--dry-run").Keys)

	f[1].Stop()
	r.Set(rig.DoneRun("later"))
	require.Equal(t, 4, cliFails(r, "partition 1 must be running", "recover", "--valkey", r.ValkeyURL).Code)
}

func TestReplayQueuesForAStoppedWorker(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	late := rig.DoneRun("late")
	require.Equal(t, 1, r.Announce(late.Key).FailedCount)
	require.Equal(t, 2, cliFails(r, "since", "replay").Code)
	require.Contains(t, r.MustCLI("recover", "--valkey", r.ValkeyURL, "--since", "1h"), "nothing to announce")

	r.Stop()
	r.Set(late)
	require.Equal(t, 5, cliFails(r, "2 keys queued", "replay", "--since", "1h", "--timeout", "5s").Code)
	r.Start()
	awaitRunCount(r, 2)
}

func TestRecoverLeavesOutWhatRetentionRemoved(t *testing.T) {
	t.Parallel()
	t.Run("open entries", func(t *testing.T) {
		t.Parallel()
		r := rig.Start(t, "--max-runs", "1", "--stall-after", "1s")
		r.Commit(readsNode("interrupted", 1, wire.Running), readsRun("interrupted", wire.Failed))
		r.Commit(readsNode("stalled", 1, wire.Running), readsRun("stalled", wire.Running))
		r.Commit(readsRun("newest", wire.Failed))
		awaitMetric(r, "rpdag_retention_removed_runs_total", 2)
		r.Worker.Kill()
		r.Start()
		result := runRecover(r)
		require.Equal(t, []int{3, 0}, []int{result.Stored, result.Keys})

		// What a removed run went on to write was never stored.
		r.Set(readsNode("stalled", 2, wire.Done), readsRun("stalled", wire.Done))
		require.Equal(t, 2, runRecover(r).Committed)
	})
	t.Run("under --keep-cache", func(t *testing.T) {
		t.Parallel()
		r := rig.Start(t, "--max-runs", "1", "--keep-cache")
		r.Commit(readsNode("single", 1, wire.Done), rig.DoneRun("single"))
		r.Commit(rig.Pack(readsNode("packed", 1, wire.Done), rig.DoneRun("packed")))
		r.Commit(rig.DoneRun("newest"))
		awaitMetric(r, "rpdag_retention_removed_runs_total", 2)
		require.Zero(t, runRecover(r).Keys)
		r.Set(rig.DoneRun("lost"))
		require.Equal(t, 1, runRecover(r).Keys)
		r.Stop()
		r.MustCLI("check", "--data", r.Data)
	})
}
