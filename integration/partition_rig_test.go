package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A fleet is the workers of a partitioned log, by partition. They share the test's connections.
type fleet []*rig

// startFleet runs a worker for each partition on the servers of base, which must have an outside NATS.
func startFleet(base *rig, partitions int) (f fleet) {
	for n := range partitions {
		f = append(f, base.rival())
		f[n].launch(partitionFlags(n, partitions)...)
	}
	for _, r := range f {
		r.awaitReady()
	}
	return f
}

func partitionFlags(n, partitions int) []string {
	return []string{"--partitions", strconv.Itoa(partitions), "--partition", strconv.Itoa(n)}
}

// onOwnNATS is a rig without a worker, whose NATS runs inside the test.
func onOwnNATS(t testing.TB, flags ...string) *rig {
	r := newRig(t, flags...)
	r.useNATS(testenv.StartNATS(t).URL)
	return r
}

// commitTo is commit for any partition.
func (r *rig) commitTo(partition int, entries ...entry) {
	r.t.Helper()
	command := wire.CommitLog
	command.Subject = wire.LogSubject(partition)
	for part := range batched(slices.Values(entries), 64) {
		require.Empty(r.t, send(r, command, wire.Announcement{Keys: r.set(part...)}).Failed)
	}
}

// answer asks this very worker, which a request over NATS cannot.
func (r *rig) answer(name, body string) (status int, reply string) {
	r.t.Helper()
	got := r.postAPI(name, body)
	return got.status, got.body
}

// answerOf is this very worker's reply to a query that has to succeed.
func answerOf[Req, Reply any](r *rig, q wire.Query[Req, Reply], req Req) (reply Reply) {
	r.t.Helper()
	body, err := wire.Encode(req)
	require.NoError(r.t, err)
	status, raw := r.answer(q.Name, string(body))
	require.Equal(r.t, http.StatusOK, status, raw)
	require.NoError(r.t, json.Unmarshal([]byte(raw), &reply))
	return reply
}

// awaitAnswer waits until the worker's reply has this status and text.
func (r *rig) awaitAnswer(name, body string, wantStatus int, want string) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		if status, reply := r.answer(name, body); status != wantStatus || !strings.Contains(reply, want) {
			return fmt.Errorf("%s: %d %s", name, status, wire.Clip(reply, 2000))
		}
		return nil
	})
}

// awaitIdle waits until every partition is ready and no stream has a backlog.
func (f fleet) awaitIdle() {
	testenv.Eventually(f[0].t, func() error {
		status := answerOf(f[0], wire.GetStatus, wire.Empty{})
		if !status.Ready || slices.ContainsFunc(status.Streams, func(s wire.StreamStatus) bool { return s.Backlog > 0 || s.Error != "" }) {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
}

// expectSame requires of every worker, and of NATS, the very bytes that a single worker answers.
func (f fleet) expectSame(single *rig, name, body string) (reply string) {
	t := single.t
	t.Helper()
	wantStatus, want := single.answer(name, body)
	for n, r := range f {
		status, got := r.answer(name, body)
		require.True(t, want == got, "%s %s on partition %d:\nwant %s\n got %s", name, body, n, wire.Clip(want, 1500), wire.Clip(got, 1500))
		require.Equal(t, wantStatus, status)
	}
	require.True(t, single.rawReply(name, body) == f[0].rawReply(name, body), "%s %s over NATS", name, body)
	return want
}

// expectSameLog compares each kind of query on a log of forest trees.
func (f fleet) expectSameLog(single *rig, trees int) {
	single.t.Helper()
	total := ask(single, wire.GetStats, wire.Empty{}).Executions.Total
	require.GreaterOrEqual(single.t, total, trees)
	for _, selection := range []string{
		`"filter":{}`, `"filter":{"status":{"eq":"failed"}}`, `"filter":{"parentExecutionId":{"eq":null}}`,
		`"search":"STEP-2"`, `"search":"declined","filter":{"workflow":{"notEq":"wf-1"}}`, `"search":"nowhere"`,
	} {
		for _, offset := range []int{0, 37, 501, total / 2, total - 3, total, 1 << 62} {
			f.expectSame(single, "listExecutions", fmt.Sprintf(`{%s,"offset":%d}`, selection, max(0, offset)))
		}
	}
	for offset := 0; offset < total; {
		var page wire.Page[wire.Run]
		require.NoError(single.t, json.Unmarshal([]byte(f.expectSame(single, "listExecutions", fmt.Sprintf(`{"offset":%d,"limit":1000}`, offset))), &page))
		require.NotEmpty(single.t, page.Items)
		offset += len(page.Items)
	}
	for _, body := range []string{`{"limit":0}`, `{"limit":1001}`, `{"offset":-1}`, `{"filter":{"colour":{"eq":1}}}`, `{"sort":1}`} {
		f.expectSame(single, "listExecutions", body)
	}
	f.expectSame(single, "stats", ``)
	f.expectSame(single, "workflowStats", ``)
	f.expectSame(single, "workflowStats", fmt.Sprintf(`{"since":%d}`, forestEpoch.Add(-48*time.Hour).UnixMilli()))
	for i := 0; i < trees; i += 1 + trees/12 {
		f.expectSameTree(single, forestRoot(i))
	}
	f.expectSame(single, "executionTree", `{"id":"nowhere"}`)
	f.expectSame(single, "executionTree", `{}`)
	f.expectSame(single, "entry", `{"key":"dag:log:nowhere:exec"}`)
}

func (f fleet) expectSameTree(single *rig, id string) {
	single.t.Helper()
	for tree, more := (wire.Tree{}), true; more; more = tree.NextCursor != "" {
		reply := f.expectSame(single, "executionTree", fmt.Sprintf(`{"id":%q,"limit":3,"cursor":%q}`, id, tree.NextCursor))
		tree = wire.Tree{}
		require.NoError(single.t, json.Unmarshal([]byte(reply), &tree))
		require.NotEmpty(single.t, tree.Rows, reply)
	}
	for _, rest := range []string{`"cursor":"AAAA"`, `"at":{"executionId":"other","seq":1}`, fmt.Sprintf(`"at":{"executionId":%q,"seq":2}`, id)} {
		f.expectSame(single, "executionTree", fmt.Sprintf(`{"id":%q,%s}`, id, rest))
	}
	f.expectSame(single, "entry", fmt.Sprintf(`{"key":"dag:log:%s:n:000001"}`, id))
	f.expectSame(single, "entry", fmt.Sprintf(`{"key":"dag:log:%s:n:000001","offset":99999999}`, id))
}

var forestEpoch = time.Now().Truncate(time.Hour)

func forestRoot(i int) string { return fmt.Sprintf("run-%x", uint32(i)*2654435761) }

// forestTree returns the writes of the i-th of a seeded series of trees, and the partition that it goes to.
// Many runs start in the same millisecond; some are open, have a child, or lack their own entry.
func forestTree(i, partitions int) (partition int, writes []entry) {
	random := rand.New(rand.NewPCG(uint64(i), 7))
	id, status := forestRoot(i), pickOne(random, []string{wire.Done, wire.Done, wire.Failed, wire.Running})
	start := forestEpoch.Add(-time.Duration(random.IntN(200)) * time.Hour).UnixMilli()
	times := fmt.Sprintf(`"startedAt":%d,"endedAt":%d`, start, start+random.Int64N(5000))
	fields := fmt.Sprintf(`"workflow":"wf-%d","labels":{"order":`+"\n"+`"<%d>"},"big":9007199254740993,%s`, random.IntN(7), i, times)
	for seq := range 2 + random.IntN(3) {
		result := fmt.Sprintf(`"result":"step-%d %s",%s`, seq, pickOne(random, workloadWords), times)
		writes = append(writes, readsNode(id, seq+1, wire.Running, times), readsNode(id, seq+1, wire.Done, result))
	}
	if child := id + ":child"; random.IntN(3) == 0 {
		writes = append(writes, readsLink(id, 6, status, child), readsNode(child, 1, status, times),
			readsRun(child, status, fields, fmt.Sprintf(`"parentExecutionId":%q`, id)))
	}
	if random.IntN(20) > 0 {
		writes = append(writes, readsRun(id, status, fields))
	}
	return random.IntN(partitions), writes
}

// plantForest commits the trees from first up to end, each to its partition.
func (r *rig) plantForest(first, end, partitions int) {
	writes := make([][]entry, partitions)
	for i := first; i < end; i++ {
		partition, tree := forestTree(i, partitions)
		writes[partition] = append(writes[partition], tree...)
	}
	for partition, entries := range writes {
		r.commitTo(partition, entries...)
	}
}
