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
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/worker/lease"
)

func TestPartitionsAnswerAsOneWorker(t *testing.T) {
	t.Parallel()
	const trees = 1100
	single, f := startRig(t), startFleet(onOwnNATS(t), 3)
	single.plantForest(0, trees, 1)
	f[0].plantForest(0, trees, 3)
	f.expectSameLog(single, trees)

	for _, r := range f {
		require.InDelta(t, single.storedRunCount()/3, r.storedRunCount(), trees/10, "/metrics counts a worker's own runs")
	}
	for _, args := range [][]string{{"runs", "list", "--limit", "0", "--json"}, {"stats", "--json"}, {"runs", "show", forestRoot(5), "--json"}} {
		require.Equal(t, single.mustCLI(args...), f[0].mustCLI(args...))
	}
}

func TestPartitionsWithSmallMessages(t *testing.T) {
	t.Parallel()
	start := func(partitions int) fleet {
		r := newRig(t)
		r.useNATS(testenv.StartNATS(t, func(o *server.Options) { o.MaxPayload = 16 << 10 }).URL)
		f := startFleet(r, partitions)
		writes := make([][]entry, partitions)
		for i := range 900 {
			id := fmt.Sprint(strings.Repeat("i", i%150), i)
			writes[i%partitions] = append(writes[i%partitions], readsRun(id, wire.Done,
				fmt.Sprintf(`"startedAt":%d,"endedAt":99,"workflow":"%0100d","error":%q`, i%50, i%451, strings.Repeat("e", i%7*i%400))))
		}
		for partition, entries := range writes {
			r.commitTo(partition, entries...)
		}
		r.commitTo(partitions-1, readsNode("long", 1, wire.Done, `"result":"`+strings.Repeat("r", 50_000)+`"`))
		return f
	}
	single, f := start(1)[0], start(3)
	for offset := 0; offset < 901; {
		var page wire.Page[wire.Run]
		require.NoError(t, json.Unmarshal([]byte(f.expectSame(single, "listExecutions", fmt.Sprintf(`{"offset":%d,"limit":1000}`, offset))), &page))
		require.Less(t, len(page.Items), 100, "the page ends early")
		offset += len(page.Items)
	}
	// No partition's part fits a message, and yet the totals are whole.
	require.NotContains(t, f.expectSame(single, "stats", ``), "partial")
	f.expectSame(single, "workflowStats", ``)
	whole, err := f[0].client.Entry(f[0].ctx(), "dag:log:long:n:000001")
	require.NoError(t, err)
	require.Contains(t, string(whole), strings.Repeat("r", 50_000))
}

func TestPartitionsMergeRejectsAndStatus(t *testing.T) {
	t.Parallel()
	f := startFleet(onOwnNATS(t), 3)
	var streams []string
	for i := range 1200 {
		partition := i * i % 7 % 3
		f[0].publish(wire.LogSubject(partition), fmt.Sprintf(`{"keys":["session:%d"]}`, i))
		streams = append(streams, wire.LogStream(partition))
	}
	slices.Reverse(streams)
	f.awaitIdle()
	for _, r := range f {
		for _, offset := range []int{0, 990, 1190, 1200} {
			page := answerOf(r, wire.ListRejects, wire.Paging{Offset: offset, Limit: new(20)})
			require.Equal(t, 1200, page.TotalCount)
			require.Len(t, page.Items, min(20, 1200-offset))
			for i, reject := range page.Items {
				require.Equal(t, streams[offset+i], reject.Stream)
				require.Equal(t, fmt.Sprint("session:", 1199-offset-i), reject.Keys[0].Key)
			}
		}
		status := answerOf(r, wire.GetStatus, wire.Empty{})
		require.EqualValues(t, 1200, status.FailedKeys[wire.ReasonBadKey])
		require.Len(t, status.Partitions, 3)
		require.Equal(t, status.StoreBytes, status.Partitions[0].StoreBytes+status.Partitions[1].StoreBytes+status.Partitions[2].StoreBytes)
		require.Equal(t, "DAG_LOG_2", status.Streams[len(status.Streams)-1].Name)
	}
}

func TestSilentPartition(t *testing.T) {
	t.Parallel()
	f := startFleet(onOwnNATS(t), 3)
	for n := range f {
		f[0].commitTo(n, doneRun(fmt.Sprint("on-", n)))
	}
	expectSilent := func() {
		asked := map[string]string{
			"listExecutions": ``, "stats": ``, "workflowStats": ``, "listRejects": ``,
			"executionTree": `{"id":"on-2"}`, "entry": `{"key":"dag:log:nowhere:exec"}`,
		}
		for name, body := range asked {
			status, reply := f[1].answer(name, body)
			require.Equal(t, http.StatusServiceUnavailable, status, name)
			require.Contains(t, reply, "partition 2 does not answer")
		}
		require.Equal(t, "on-0", answerOf(f[1], wire.ExecutionTree, wire.TreeRequest{ID: "on-0"}).Execution.ID)
		status := answerOf(f[1], wire.GetStatus, wire.Empty{})
		require.True(t, status.Partial && !status.Ready && status.Partitions[2].Silent && status.Partitions[0].Ready, "%+v", status)
	}
	f[2].worker.Kill()
	expectSilent()
	result := f[0].cli("status")
	require.Equal(t, 1, result.code)
	require.Contains(t, result.stdout, "partition 2 does not answer")
	code, _ := f[1].get("/readyz")
	require.Equal(t, http.StatusOK, code, "a worker stays in its load balancer")

	f[2].start(partitionFlags(2, 3)...)
	require.Equal(t, 3, answerOf(f[1], wire.GetStats, wire.Empty{}).Executions.Total)

	f[2].worker.Signal(syscall.SIGSTOP)
	f[1].awaitAnswer("stats", ``, http.StatusServiceUnavailable, "partition 2 does not answer")
	f[2].worker.Signal(syscall.SIGCONT)
	f[1].awaitAnswer("stats", ``, http.StatusOK, `"total":3`)
}

func TestAddingAPartition(t *testing.T) {
	t.Parallel()
	single, f := startRig(t), startFleet(onOwnNATS(t), 1)
	single.plantForest(0, 120, 1)
	f[0].plantForest(0, 60, 1)
	require.Empty(t, answerOf(f[0], wire.GetStatus, wire.Empty{}).Partitions)
	before := f[0].storedRunCount()

	f = append(f, f[0].rival())
	f[1].start(partitionFlags(1, 2)...)
	for i := 60; i < 120; i++ {
		_, tree := forestTree(i, 1)
		f[0].commitTo(1, tree...)
	}
	for _, r := range f {
		r.awaitAnswer("status", ``, http.StatusOK, "the workers disagree on the partition count")
		r.worker.AwaitOutput(t, "the workers disagree on the partition count")
		require.EqualValues(t, 1, r.metric("rpdag_partition_count_disagrees"))
	}
	f.expectSame(single, "stats", ``)

	// Started anew with too small a count while the other is down, it does not pass its part for the whole.
	f[1].stop()
	f[0].stop()
	f[0].start()
	code, reply := f[0].answer("stats", ``)
	require.Equal(t, http.StatusServiceUnavailable, code)
	require.Contains(t, reply, "beyond this worker's --partitions 1")

	f[1].start(partitionFlags(1, 2)...)
	f[0].stop()
	f[0].start(partitionFlags(0, 2)...)
	f[1].worker.AwaitOutput(t, "agree on the partition count again")
	f.expectSameLog(single, 120)
	require.Equal(t, before, f[0].storedRunCount(), "no run has moved")

	// Giving a partition up takes a deliberate step.
	f[1].stop()
	f[0].stop()
	f[0].start()
	owners, err := f[0].js.Stream(f[0].ctx(), lease.StreamName)
	require.NoError(t, err)
	require.NoError(t, owners.Purge(f[0].ctx(), jetstream.WithPurgeSubject(lease.RecordSubject(1))))
	f[0].awaitAnswer("listExecutions", `{"limit":0}`, http.StatusOK, fmt.Sprintf(`"totalCount":%d`, before))
}
