package integration

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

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

func TestRecoverAnnouncesOnlyWhatIsNotStored(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "0")
	r.Commit(readsRun("still-open", wire.Running), readsRun("closed-unheard", wire.Running))
	lost := append(bulkyRuns("lost:", 6000, 10), readsRun("closed-unheard", wire.Done), readsNode("lost:1", 0, wire.Done))
	r.Set(lost...)
	r.Set(rig.RunEntry("junk", "not JSON"), rig.Entry{Key: "dag:log:pending", Value: "{}"}, rig.Entry{Key: "session:1", Value: "{}"})
	require.NoError(t, r.KV.Do(r.Ctx(), r.KV.B().Sadd().Key("dag:log:set:exec").Member("x").Build()).Error())
	require.NoError(t, r.KV.Do(r.Ctx(), r.KV.B().Expire().Key(lost[0].Key).Seconds(3600).Build()).Error())

	require.Equal(t, len(lost)-1, runRecover(r, "--dry-run", "--since", "2h").Keys)
	require.Equal(t, recovery.Recovered{Stored: 1, Unusable: 2, Runs: 6001, Announced: recovery.Announced{DryRun: true, Keys: len(lost)}}, runRecover(r, "--dry-run"))
	require.Equal(t, 2, r.StoredRunCount())

	require.Equal(t, recovery.Announced{Keys: len(lost), Committed: len(lost)}, runRecover(r).Announced)
	require.Equal(t, 6002, r.StoredRunCount())
	require.Equal(t, wire.Done, r.TreeOf("closed-unheard").Execution.Status)
	r.AwaitDrained()
	require.EqualValues(t, 5, r.Cached(), "the open run, and what is no entry")
	require.Contains(t, r.MustCLI("recover", "--valkey", r.ValkeyURL), "nothing to announce")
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

func TestReplayCommitsAnnouncementsAgain(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	since := time.Now().Format(time.RFC3339Nano)
	late := bulkyRuns("late", 3, 10)
	for _, e := range late {
		require.Equal(t, 1, r.Announce(e.Key).FailedCount)
	}
	r.Publish(wire.SubjectLogCommit, "not JSON")
	r.Set(late[:2]...)

	require.Equal(t, recovery.Replayed{Announcements: 3, Announced: recovery.Announced{DryRun: true, Keys: 3}}, runReplay(r, "--since", since, "--dry-run"))
	require.Equal(t, 1, r.StoredRunCount())
	require.Equal(t, recovery.Announced{Keys: 3, Committed: 2, Failed: 1}, runReplay(r, "--since", since).Announced)
	require.Equal(t, 3, r.StoredRunCount())
	require.Equal(t, 4, runReplay(r, "--since", "1h").Keys, "a replay is not replayed")
	require.Zero(t, runReplay(r, "--since", "0s").Keys)
	require.Equal(t, 2, cliFails(r, "since", "replay").Code)

	r.Stop()
	r.Set(late[2])
	require.Equal(t, 5, cliFails(r, "4 keys queued", "replay", "--since", "1h", "--timeout", "5s").Code)
	r.Start()
	awaitRunCount(r, 4)
}
