package integration

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/recovery"
)

func (r *rig) runRecover(flags ...string) (result recovery.Recovered) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.mustCLI(append([]string{"recover", "--json", "--valkey", r.valkeyURL}, flags...)...)), &result))
	return result
}

func (r *rig) runReplay(flags ...string) (result recovery.Replayed) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.mustCLI(append([]string{"replay", "--json"}, flags...)...)), &result))
	return result
}

func TestRecoverAnnouncesOnlyWhatIsNotStored(t *testing.T) {
	t.Parallel()
	r := startRig(t, "--max-runs", "0")
	r.commit(readsRun("still-open", wire.Running), readsRun("closed-unheard", wire.Running))
	lost := append(bulkyRuns("lost:", 6000, 10), readsRun("closed-unheard", wire.Done), readsNode("lost:1", 0, wire.Done))
	r.set(lost...)
	r.set(runEntry("junk", "not JSON"), entry{"dag:log:pending", "{}"}, entry{"session:1", "{}"})
	require.NoError(t, r.kv.Do(r.ctx(), r.kv.B().Sadd().Key("dag:log:set:exec").Member("x").Build()).Error())
	require.NoError(t, r.kv.Do(r.ctx(), r.kv.B().Expire().Key(lost[0].key).Seconds(3600).Build()).Error())

	require.Equal(t, len(lost)-1, r.runRecover("--dry-run", "--since", "2h").Keys)
	require.Equal(t, recovery.Recovered{Stored: 1, Unusable: 2, Runs: 6001, Announced: recovery.Announced{DryRun: true, Keys: len(lost)}}, r.runRecover("--dry-run"))
	require.Equal(t, 2, r.storedRunCount())

	require.Equal(t, recovery.Announced{Keys: len(lost), Committed: len(lost)}, r.runRecover().Announced)
	require.Equal(t, 6002, r.storedRunCount())
	require.Equal(t, wire.Done, r.treeOf("closed-unheard").Execution.Status)
	r.awaitDrained()
	require.EqualValues(t, 5, r.cached(), "the open run, and what is no entry")
	require.Contains(t, r.mustCLI("recover", "--valkey", r.valkeyURL), "nothing to announce")
}

func TestRecoverKeepsTreesWholeAcrossPartitionsAndShards(t *testing.T) {
	t.Parallel()
	r := onOwnNATS(t)
	shards := testenv.StartValkeyCluster(t, 3)
	r.valkeyURL, r.kv = shards[0].URL, shards[0].Connect()
	f := startFleet(r, 2)
	const trees = 20
	for i := range trees {
		id := func(name string) string { return fmt.Sprint(name, i) }
		childOf := func(name, parent string) entry {
			return readsRun(id(name), wire.Done, fmt.Sprintf(`"parentExecutionId":%q`, id(parent)))
		}
		// Partition 1 has a root, or only a child. All the rest was never announced.
		r.commitTo(1, readsRun(id("root"), wire.Done), childOf("orphan", "unheard"))
		r.set(childOf("child", "root"), childOf("grandchild", "child"), readsLink(id("child"), 1, wire.Done, id("nodes-only")),
			readsNode(id("nodes-only"), 1, wire.Done), readsRun(id("unheard"), wire.Done))
	}
	require.Equal(t, 5*trees, r.runRecover().Committed)
	require.Equal(t, []int{0, 6 * trees}, []int{f[0].storedRunCount(), f[1].storedRunCount()})

	// A tree that nobody has, here with a cycle, goes to one partition.
	r.set(readsRun("a", wire.Done, `"parentExecutionId":"b"`), readsRun("b", wire.Done, `"parentExecutionId":"a"`), readsRun("c", wire.Done, `"parentExecutionId":"a"`))
	require.Equal(t, 3, r.runRecover().Committed)
	require.Contains(t, []int{0, 3}, f[0].storedRunCount())
	require.Equal(t, 7*trees+3, r.runReplay("--since", "1h", "--dry-run").Keys)

	f[1].stop()
	r.set(doneRun("later"))
	require.Equal(t, 4, r.cliFails("partition 1 must be running", "recover", "--valkey", r.valkeyURL).code)
}

func TestReplayCommitsAnnouncementsAgain(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	since := time.Now().Format(time.RFC3339Nano)
	late := bulkyRuns("late", 3, 10)
	for _, e := range late {
		require.Equal(t, 1, r.announce(e.key).FailedCount)
	}
	r.publish(wire.SubjectLogCommit, "not JSON")
	r.set(late[:2]...)

	require.Equal(t, recovery.Replayed{Announcements: 3, Announced: recovery.Announced{DryRun: true, Keys: 3}}, r.runReplay("--since", since, "--dry-run"))
	require.Equal(t, 1, r.storedRunCount())
	require.Equal(t, recovery.Announced{Keys: 3, Committed: 2, Failed: 1}, r.runReplay("--since", since).Announced)
	require.Equal(t, 3, r.storedRunCount())
	require.Equal(t, 4, r.runReplay("--since", "1h").Keys, "a replay is not replayed")
	require.Zero(t, r.runReplay("--since", "0s").Keys)
	require.Equal(t, 2, r.cliFails("since", "replay").code)

	r.stop()
	r.set(late[2])
	require.Equal(t, 5, r.cliFails("4 keys queued", "replay", "--since", "1h", "--timeout", "5s").code)
	r.start()
	r.awaitRunCount(4)
}
