package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/lease"
)

func TestPartitionsAnswerAsOneWorker(t *testing.T) {
	t.Parallel()
	const trees = 1100
	single, f := rig.Start(t), rig.StartFleet(onOwnNATS(t), 3)
	plantForest(single, 0, trees, 1)
	plantForest(f[0], 0, trees, 3)
	f.ExpectSameLog(single, trees)

	for _, r := range f {
		require.InDelta(t, single.StoredRunCount()/3, r.StoredRunCount(), trees/10, "/metrics counts a worker's own runs")
	}
	for _, args := range [][]string{{"runs", "list", "--limit", "0", "--json"}, {"stats", "--json"}, {"runs", "show", rig.ForestRoot(5), "--json"}} {
		require.Equal(t, single.MustCLI(args...), f[0].MustCLI(args...))
	}
}

func TestPartitionsWithSmallMessages(t *testing.T) {
	t.Parallel()
	start := func(partitions int) rig.Fleet {
		r := rig.New(t)
		r.UseNATS(testenv.StartNATS(t, func(o *server.Options) { o.MaxPayload = 16 << 10 }).URL)
		f := rig.StartFleet(r, partitions)
		writes := make([][]rig.Entry, partitions)
		for i := range 900 {
			id := fmt.Sprint(strings.Repeat("i", i%150), i)
			writes[i%partitions] = append(writes[i%partitions], readsRun(id, wire.Done,
				fmt.Sprintf(`"startedAt":%d,"endedAt":99,"workflow":"%0100d","error":%q`, i%50, i%451, strings.Repeat("e", i%7*i%400))))
		}
		for partition, entries := range writes {
			r.CommitTo(partition, entries...)
		}
		r.CommitTo(partitions-1, readsNode("long", 1, wire.Done, `"result":"`+strings.Repeat("r", 50_000)+`"`))
		return f
	}
	single, f := start(1)[0], start(3)
	for offset := 0; offset < 901; {
		var page wire.Page[wire.Run]
		require.NoError(t, json.Unmarshal([]byte(f.ExpectSame(single, "listExecutions", fmt.Sprintf(`{"offset":%d,"limit":1000}`, offset))), &page))
		require.Less(t, len(page.Items), 100, "the page ends early")
		offset += len(page.Items)
	}
	// No partition's part fits a message, and yet the totals are whole.
	require.NotContains(t, f.ExpectSame(single, "stats", ``), "partial")
	f.ExpectSame(single, "workflowStats", ``)
	whole, err := f[0].Client.Entry(f[0].Ctx(), "dag:log:long:n:000001")
	require.NoError(t, err)
	require.Contains(t, string(whole), strings.Repeat("r", 50_000))
}

func TestPartitionsMergeRejectsAndStatus(t *testing.T) {
	t.Parallel()
	f := rig.StartFleet(onOwnNATS(t), 3)
	var streams []string
	for i := range 1200 {
		partition := i * i % 7 % 3
		f[0].Publish(wire.LogSubject(partition), fmt.Sprintf(`{"keys":["session:%d"]}`, i))
		streams = append(streams, wire.LogStream(partition))
	}
	slices.Reverse(streams)
	f.AwaitIdle()
	for _, r := range f {
		for _, offset := range []int{0, 990, 1190, 1200} {
			page := rig.AnswerOf(r, wire.ListRejects, wire.Paging{Offset: offset, Limit: new(20)})
			require.Equal(t, 1200, page.TotalCount)
			require.Len(t, page.Items, min(20, 1200-offset))
			for i, reject := range page.Items {
				require.Equal(t, streams[offset+i], reject.Stream)
				require.Equal(t, fmt.Sprint("session:", 1199-offset-i), reject.Keys[0].Key)
			}
		}
		status := rig.AnswerOf(r, wire.GetStatus, wire.Empty{})
		require.EqualValues(t, 1200, status.FailedKeys[wire.ReasonBadKey])
		require.Len(t, status.Partitions, 3)
		require.Equal(t, status.StoreBytes, status.Partitions[0].StoreBytes+status.Partitions[1].StoreBytes+status.Partitions[2].StoreBytes)
		require.Equal(t, "DAG_LOG_2", status.Streams[len(status.Streams)-1].Name)
	}
}

func TestSilentPartition(t *testing.T) {
	t.Parallel()
	f := rig.StartFleet(onOwnNATS(t), 3)
	for n := range f {
		f[0].CommitTo(n, rig.DoneRun(fmt.Sprint("on-", n)))
	}
	expectSilent := func() {
		asked := map[string]string{
			"listExecutions": ``, "stats": ``, "workflowStats": ``, "listRejects": ``,
			"executionTree": `{"id":"on-2"}`, "entry": `{"key":"dag:log:nowhere:exec"}`,
		}
		for name, body := range asked {
			status, reply := f[1].Answer(name, body)
			require.Equal(t, http.StatusServiceUnavailable, status, name)
			require.Contains(t, reply, "partition 2 does not answer")
		}
		require.Equal(t, "on-0", rig.AnswerOf(f[1], wire.ExecutionTree, wire.TreeRequest{ID: "on-0"}).Execution.ID)
		status := rig.AnswerOf(f[1], wire.GetStatus, wire.Empty{})
		require.True(t, status.Partial && !status.Ready && status.Partitions[2].Silent && status.Partitions[0].Ready, "%+v", status)
	}
	f[2].Worker.Kill()
	expectSilent()
	result := f[0].CLI("status")
	require.Equal(t, 1, result.Code)
	require.Contains(t, result.Stdout, "partition 2 does not answer")
	code, _ := f[1].Get("/readyz")
	require.Equal(t, http.StatusOK, code, "a worker stays in its load balancer")

	f[2].Start(rig.PartitionFlags(2, 3)...)
	require.Equal(t, 3, rig.AnswerOf(f[1], wire.GetStats, wire.Empty{}).Executions.Total)

	f[2].Worker.Signal(syscall.SIGSTOP)
	awaitAnswer(f[1], "stats", ``, http.StatusServiceUnavailable, "partition 2 does not answer")
	f[2].Worker.Signal(syscall.SIGCONT)
	awaitAnswer(f[1], "stats", ``, http.StatusOK, `"total":3`)
}

func TestAddingAPartition(t *testing.T) {
	t.Parallel()
	single, f := rig.Start(t), rig.StartFleet(onOwnNATS(t), 1)
	plantForest(single, 0, 120, 1)
	plantForest(f[0], 0, 60, 1)
	require.Empty(t, rig.AnswerOf(f[0], wire.GetStatus, wire.Empty{}).Partitions)
	before := f[0].StoredRunCount()

	f = append(f, f[0].Rival())
	f[1].Start(rig.PartitionFlags(1, 2)...)
	for i := 60; i < 120; i++ {
		_, tree := forestTree(i, 1)
		f[0].CommitTo(1, tree...)
	}
	for _, r := range f {
		awaitAnswer(r, "status", ``, http.StatusOK, "the workers disagree on the partition count")
		r.Worker.AwaitOutput(t, "the workers disagree on the partition count")
		require.EqualValues(t, 1, r.Metric("rpdag_partition_count_disagrees"))
	}
	f.ExpectSame(single, "stats", ``)

	// Started anew with too small a count while the other is down, it does not pass its part for the whole.
	f[1].Stop()
	f[0].Stop()
	f[0].Start()
	code, reply := f[0].Answer("stats", ``)
	require.Equal(t, http.StatusServiceUnavailable, code)
	require.Contains(t, reply, "beyond this worker's --partitions 1")

	f[1].Start(rig.PartitionFlags(1, 2)...)
	f[0].Stop()
	f[0].Start(rig.PartitionFlags(0, 2)...)
	f[1].Worker.AwaitOutput(t, "agree on the partition count again")
	f.ExpectSameLog(single, 120)
	require.Equal(t, before, f[0].StoredRunCount(), "no run has moved")

	// Giving a partition up takes a deliberate step.
	f[1].Stop()
	f[0].Stop()
	f[0].Start()
	owners, err := f[0].JS.Stream(f[0].Ctx(), lease.StreamName)
	require.NoError(t, err)
	require.NoError(t, owners.Purge(f[0].Ctx(), jetstream.WithPurgeSubject(lease.RecordSubject(1))))
	awaitAnswer(f[0], "listExecutions", `{"limit":0}`, http.StatusOK, fmt.Sprintf(`"totalCount":%d`, before))
}

func TestAWorkerThatStartsWithoutNATSDoesNotPassItsPartForTheWhole(t *testing.T) {
	t.Parallel()
	server, first := testenv.StartNATS(t), rig.New(t)
	first.UseNATS(server.URL)
	first.Start()
	first.Commit(rig.DoneRun("own"))
	second := first.Rival()
	second.Start(rig.PartitionFlags(1, 2)...)
	first.Worker.AwaitOutput(t, "the workers disagree on the partition count")

	first.Stop()
	server.Stop()
	first.Launch()
	first.AwaitUnready("NATS")
	awaitAnswer(first, "listExecutions", ``, http.StatusServiceUnavailable, "partition 1 cannot be asked")
	awaitAnswer(first, "executionTree", `{"id":"own"}`, http.StatusOK, `"id":"own"`)
	server.Restart()
	awaitAnswer(first, "listExecutions", ``, http.StatusOK, `"totalCount":1`)
}
