package rig

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A Fleet is the workers of a partitioned log, by partition. They share the test's connections.
type Fleet []*Rig

// StartFleet runs a worker for each partition on the servers of base, which must have an outside NATS.
func StartFleet(base *Rig, partitions int) (f Fleet) {
	for n := range partitions {
		f = append(f, base.Rival())
		f[n].Launch(PartitionFlags(n, partitions)...)
	}
	for _, r := range f {
		r.AwaitReady()
	}
	return f
}

func PartitionFlags(n, partitions int) []string {
	return []string{"--partitions", strconv.Itoa(partitions), "--partition", strconv.Itoa(n)}
}

// CommitTo is commit for any partition.
func (r *Rig) CommitTo(partition int, entries ...Entry) {
	r.T.Helper()
	command := wire.CommitLog
	command.Subject = wire.LogSubject(partition)
	for part := range Batched(slices.Values(entries), 64) {
		require.Empty(r.T, Send(r, command, wire.Announcement{Keys: r.Set(part...)}).Failed)
	}
}

// Answer asks this very worker, which a request over NATS cannot.
func (r *Rig) Answer(name, body string) (status int, reply string) {
	r.T.Helper()
	got := r.PostAPI(name, body)
	return got.Status, got.Body
}

// AnswerOf is this very worker's reply to a query that has to succeed.
func AnswerOf[Req, Reply any](r *Rig, q wire.Query[Req, Reply], req Req) (reply Reply) {
	r.T.Helper()
	body, err := wire.Encode(req)
	require.NoError(r.T, err)
	status, raw := r.Answer(q.Name, string(body))
	require.Equal(r.T, http.StatusOK, status, raw)
	require.NoError(r.T, json.Unmarshal([]byte(raw), &reply))
	return reply
}

// AwaitIdle waits until every partition is ready and no stream has a backlog.
func (f Fleet) AwaitIdle() {
	testenv.Eventually(f[0].T, func() error {
		status := AnswerOf(f[0], wire.GetStatus, wire.Empty{})
		if !status.Ready || slices.ContainsFunc(status.Streams, func(s wire.StreamStatus) bool { return s.Backlog > 0 || s.Error != "" }) {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
}

// ExpectSame requires of every worker, and of NATS, the very bytes that a single worker answers.
func (f Fleet) ExpectSame(single *Rig, name, body string) (reply string) {
	t := single.T
	t.Helper()
	wantStatus, want := single.wholeAnswer(name, body)
	for n, r := range f {
		status, got := r.wholeAnswer(name, body)
		require.True(t, want == got, "%s %s on partition %d:\nwant %s\n got %s", name, body, n, wire.ClipMiddle(want, 1500), wire.ClipMiddle(got, 1500))
		require.Equal(t, wantStatus, status)
	}
	overNATS := func(r *Rig) string { return r.untilWhole(body, func() string { return r.RawReply(name, body) }) }
	require.True(t, overNATS(single) == overNATS(f[0]), "%s %s over NATS", name, body)
	return want
}

func (r *Rig) wholeAnswer(name, body string) (status int, reply string) {
	r.untilWhole(body, func() string {
		status, reply = r.Answer(name, body)
		return reply
	})
	return status, reply
}

// untilWhole asks again while a search is partial, as it is when the machine stalls for its two seconds.
func (r *Rig) untilWhole(body string, ask func() string) (reply string) {
	testenv.Eventually(r.T, func() error {
		reply = ask()
		if strings.Contains(body, `"search"`) && strings.Contains(reply, `"partial":true`) {
			return fmt.Errorf("the reply is partial: %s", wire.ClipMiddle(reply, 500))
		}
		return nil
	})
	return reply
}

// ExpectSameLog compares each kind of query on a log of forest trees.
func (f Fleet) ExpectSameLog(single *Rig, trees int) {
	single.T.Helper()
	total := Ask(single, wire.GetStats, wire.Empty{}).Executions.Total
	require.GreaterOrEqual(single.T, total, trees)
	for _, selection := range []string{
		`"filter":{}`, `"filter":{"status":{"eq":"failed"}}`, `"filter":{"parentExecutionId":{"eq":null}}`,
		`"search":"STEP-2"`, `"search":"declined","filter":{"workflow":{"notEq":"wf-1"}}`, `"search":"nowhere"`,
	} {
		for _, offset := range []int{0, 37, 501, total / 2, total - 3, total, 1 << 62} {
			f.ExpectSame(single, "listExecutions", fmt.Sprintf(`{%s,"offset":%d}`, selection, max(0, offset)))
		}
	}
	for offset := 0; offset < total; {
		var page wire.Page[wire.Run]
		require.NoError(single.T, json.Unmarshal([]byte(f.ExpectSame(single, "listExecutions", fmt.Sprintf(`{"offset":%d,"limit":1000}`, offset))), &page))
		require.NotEmpty(single.T, page.Items)
		offset += len(page.Items)
	}
	for _, body := range []string{`{"limit":0}`, `{"limit":1001}`, `{"offset":-1}`, `{"filter":{"colour":{"eq":1}}}`, `{"sort":1}`} {
		f.ExpectSame(single, "listExecutions", body)
	}
	f.ExpectSame(single, "stats", ``)
	f.ExpectSame(single, "workflowStats", ``)
	f.ExpectSame(single, "workflowStats", fmt.Sprintf(`{"since":%d}`, ForestEpoch.Add(-48*time.Hour).UnixMilli()))
	for i := 0; i < trees; i += 1 + trees/12 {
		f.expectSameTree(single, ForestRoot(i))
	}
	f.ExpectSame(single, "executionTree", `{"id":"nowhere"}`)
	f.ExpectSame(single, "executionTree", `{}`)
	f.ExpectSame(single, "entry", `{"key":"dag:log:nowhere:exec"}`)
}

func (f Fleet) expectSameTree(single *Rig, id string) {
	single.T.Helper()
	for tree, more := (wire.Tree{}), true; more; more = tree.NextCursor != "" {
		reply := f.ExpectSame(single, "executionTree", fmt.Sprintf(`{"id":%q,"limit":3,"cursor":%q}`, id, tree.NextCursor))
		tree = wire.Tree{}
		require.NoError(single.T, json.Unmarshal([]byte(reply), &tree))
		require.NotEmpty(single.T, tree.Rows, reply)
	}
	for _, rest := range []string{`"cursor":"AAAA"`, `"at":{"executionId":"other","seq":1}`, fmt.Sprintf(`"at":{"executionId":%q,"seq":2}`, id)} {
		f.ExpectSame(single, "executionTree", fmt.Sprintf(`{"id":%q,%s}`, id, rest))
	}
	f.ExpectSame(single, "entry", fmt.Sprintf(`{"key":"dag:log:%s:n:000001"}`, id))
	f.ExpectSame(single, "entry", fmt.Sprintf(`{"key":"dag:log:%s:n:000001","offset":99999999}`, id))
}

var ForestEpoch = time.Now().Truncate(time.Hour)

func ForestRoot(i int) string { return fmt.Sprintf("run-%x", uint32(i)*2654435761) }
