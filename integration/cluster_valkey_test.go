package integration

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestProjectionThroughReshardingAndFailover(t *testing.T) {
	t.Parallel()
	p := rig.DictRig{Rig: rig.New(t)}
	cluster := p.UseValkeyCluster(true)
	a, b, c := cluster.Shards[0], cluster.Shards[1], cluster.Shards[2]
	p.Start()
	p.Define(projCountries)
	p.Define(projCraft)
	p.RenameRussia("First")
	p.Fill(rig.ClusterCraft, "RU")
	p.ExpectCraftLabel("First")

	// The shard's write counter moves too.
	cluster.Reshard(a, b, append(a.Primary.Slots("dict:space:craft:en:*", 30), a.Primary.Slots("rpdag:*", 1)...), func() {
		p.RenameRussia("Moving")
		p.ExpectCraftLabel("Moving")
		p.RenameRussia("Moved")
	})
	p.ExpectCraftLabel("Moved")

	for i := range 20 {
		p.Do("SET", fmt.Sprint("dict:space:craft:en:stray", i), "{}")
		p.Do("DEL", fmt.Sprintf("dict:space:craft:en:c%06d", i))
	}
	found := p.Verify("craft")
	require.Equal(t, []int{20, 0, 20}, []int{found.Missing.Count, found.Stale.Count, found.Stray.Count})
	p.MustCLI("dict", "verify", "space/craft", "--repair")
	p.ExpectCraftLabel("Moved")

	cluster.AwaitReplicated()
	b.Primary.Kill()
	p.RenameRussia("Failing over")
	cluster.FailOver(b)
	p.ExpectCraftLabel("Failing over")

	// The replica that takes over has missed a relabelling and a deletion, and nobody tells the worker.
	p.Apply("craft", rig.DictPut("gone", `{"country":"RU"}`))
	cluster.AwaitReplicated()
	c.CutOffReplica()
	p.RenameRussia("Unreplicated")
	p.Apply("craft", projDelete("gone"))
	repairs := p.Metric("rpdag_projection_self_repairs_total")
	cluster.FailOver(c)
	p.ExpectCraftLabel("Unreplicated")
	require.Greater(t, p.Metric("rpdag_projection_self_repairs_total"), repairs)
}

func TestLogThroughReshardingAndFailover(t *testing.T) {
	t.Parallel()
	base := onOwnNATS(t)
	cluster := base.UseValkeyCluster(true)
	f := rig.StartFleet(base, 2)
	cached := func() (keys int64) {
		for _, shard := range cluster.Shards {
			keys += shard.Primary.Keys()
		}
		return keys
	}
	// logRuns goes through the Recorder, and expects each run stored and the cache emptied.
	logged := 0
	logRuns := func() {
		option, err := valkey.ParseURL(cluster.URL)
		require.NoError(t, err)
		recorder, err := base.Client.NewRecorder(client.RecorderConfig{Valkey: option, Partitions: 2})
		require.NoError(t, err)
		for range 100 {
			run := recorder.Start("parent.js", client.RunOptions{})
			node, child := run.Delegate("sub", "child.js", client.RunOptions{})
			child.Open("step", 1).Close(2, nil)
			child.Close(nil)
			node.Close(nil, nil)
			run.Close(nil)
		}
		require.NoError(t, recorder.Close(base.Ctx()))
		logged += 200
		awaitAnswer(f[0], "stats", ``, 200, fmt.Sprintf(`"total":%d,"running":0,"waiting":0,"done":%[1]d`, logged))
		f.AwaitIdle()
		testenv.Eventually(t, func() error {
			if cached() > 0 {
				return errors.New("stored entries are still in Valkey")
			}
			return nil
		})
	}
	// strand leaves runs in Valkey unannounced, and recoverRuns expects them back.
	strand := func() {
		for i := range 200 {
			stranded := rig.DoneRun(fmt.Sprint("stranded-", logged, "-", i))
			require.NoError(t, rig.Persist(func(ctx context.Context) error { return base.WriteEntries(ctx, stranded) }))
		}
		cluster.AwaitReplicated()
	}
	recoverRuns := func() {
		base.MustCLI("recover", "--valkey", cluster.URL)
		logged += 200
		require.Equal(t, logged, rig.Ask(base, wire.GetStats, wire.Empty{}).Executions.Done)
	}

	logRuns()
	require.Positive(t, min(f[0].StoredRunCount(), f[1].StoredRunCount()))
	strand()
	cluster.Reshard(cluster.Shards[0], cluster.Shards[1], cluster.Shards[0].Primary.Slots("dag:log:*", 30), func() {
		recoverRuns()
		logRuns()
	})
	strand()
	cluster.FailOver(cluster.Shards[0])
	recoverRuns()
	logRuns()
	require.Zero(t, rig.Ask(base, wire.ListRejects, wire.Paging{}).TotalCount)
}
