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
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const clusterCraft = 1500

// expectCraftLabel reads every craft as a reader would, once the worker says that nothing is dirty.
func (p projRig) expectCraftLabel(label string) {
	p.t.Helper()
	p.settle()
	var results []valkey.ValkeyResult
	require.NoError(p.t, persist(func(ctx context.Context) error {
		gets := make(valkey.Commands, clusterCraft)
		for i := range gets {
			gets[i] = p.kv.B().Get().Key(fmt.Sprintf("dict:space:craft:en:c%06d", i)).Build()
		}
		results = p.kv.DoMulti(ctx, gets...)
		for _, result := range results {
			if err := result.Error(); err != nil && !valkey.IsValkeyNil(err) {
				return err
			}
		}
		return nil
	}))
	for i, result := range results {
		value, _ := result.ToString()
		require.Contains(p.t, value, `"_resolved":{"country":"`+label+`"}`, "craft %d", i)
	}
	require.Len(p.t, p.list("SMEMBERS", "fk:space:countries:RU"), clusterCraft)
	p.requireClean("craft", clusterCraft)
}

func (p projRig) renameRussia(label string) {
	p.change("countries", projPut("RU", `{"name":"`+label+`"}`))
}

func TestProjectionThroughReshardingAndFailover(t *testing.T) {
	t.Parallel()
	p := projRig{newRig(t)}
	cluster := p.useValkeyCluster(true)
	a, b, c := cluster.Shards[0], cluster.Shards[1], cluster.Shards[2]
	p.start()
	p.define(projCountries)
	p.define(projCraft)
	p.renameRussia("First")
	p.fill(clusterCraft, "RU")
	p.expectCraftLabel("First")

	// The shard's write counter moves too.
	cluster.Reshard(a, b, append(a.Primary.Slots("dict:space:craft:en:*", 30), a.Primary.Slots("rpdag:*", 1)...), func() {
		p.renameRussia("Moving")
		p.expectCraftLabel("Moving")
		p.renameRussia("Moved")
	})
	p.expectCraftLabel("Moved")

	for i := range 20 {
		p.do("SET", fmt.Sprint("dict:space:craft:en:stray", i), "{}")
		p.do("DEL", fmt.Sprintf("dict:space:craft:en:c%06d", i))
	}
	found := p.verify("craft")
	require.Equal(t, []int{20, 0, 20}, []int{found.Missing.Count, found.Stale.Count, found.Stray.Count})
	p.mustCLI("dict", "verify", "space/craft", "--repair")
	p.expectCraftLabel("Moved")

	cluster.AwaitReplicated()
	b.Primary.Kill()
	p.renameRussia("Failing over")
	cluster.FailOver(b)
	p.expectCraftLabel("Failing over")

	// The replica that takes over has missed a relabelling and a deletion, and nobody tells the worker.
	p.apply("craft", projPut("gone", `{"country":"RU"}`))
	cluster.AwaitReplicated()
	c.CutOffReplica()
	p.renameRussia("Unreplicated")
	p.apply("craft", projDelete("gone"))
	repairs := p.metric("rpdag_projection_self_repairs_total")
	cluster.FailOver(c)
	p.expectCraftLabel("Unreplicated")
	require.Greater(t, p.metric("rpdag_projection_self_repairs_total"), repairs)
}

func TestLogThroughReshardingAndFailover(t *testing.T) {
	t.Parallel()
	base := onOwnNATS(t)
	cluster := base.useValkeyCluster(true)
	f := startFleet(base, 2)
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
		recorder, err := base.client.NewRecorder(client.RecorderConfig{Valkey: option, Partitions: 2})
		require.NoError(t, err)
		for range 100 {
			run := recorder.Start("parent.js", client.RunOptions{})
			node, child := run.Delegate("sub", "child.js", client.RunOptions{})
			child.Open("step", 1).Close(2, nil)
			child.Close(nil)
			node.Close(nil, nil)
			run.Close(nil)
		}
		require.NoError(t, recorder.Close(base.ctx()))
		logged += 200
		f[0].awaitAnswer("stats", ``, 200, fmt.Sprintf(`"total":%d,"running":0,"done":%[1]d`, logged))
		f.awaitIdle()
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
			stranded := doneRun(fmt.Sprint("stranded-", logged, "-", i))
			require.NoError(t, persist(func(ctx context.Context) error { return base.writeEntries(ctx, stranded) }))
		}
		cluster.AwaitReplicated()
	}
	recoverRuns := func() {
		base.mustCLI("recover", "--valkey", cluster.URL)
		logged += 200
		require.Equal(t, logged, ask(base, wire.GetStats, wire.Empty{}).Executions.Done)
	}

	logRuns()
	require.Positive(t, min(f[0].storedRunCount(), f[1].storedRunCount()))
	strand()
	cluster.Reshard(cluster.Shards[0], cluster.Shards[1], cluster.Shards[0].Primary.Slots("dag:log:*", 30), func() {
		recoverRuns()
		logRuns()
	})
	strand()
	cluster.FailOver(cluster.Shards[0])
	recoverRuns()
	logRuns()
	require.Zero(t, ask(base, wire.ListRejects, wire.Paging{}).TotalCount)
}
