package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// readsRun is a run's entry with further members, which win over the usual ones.
func readsRun(id, status string, more ...string) rig.Entry {
	return rig.RunEntry(id, "{"+strings.Join(append(more, `"status":"`+status+`"`), ",")+"}")
}

func readsNode(id string, seq int, state string, more ...string) rig.Entry {
	return rig.NodeEntry(id, seq, "{"+strings.Join(append(more, fmt.Sprintf(`"node":"%s%d","state":%q`, id, seq, state)), ",")+"}")
}

func readsLink(id string, seq int, state, child string) rig.Entry {
	return readsNode(id, seq, state, `"kind":"sub","childExecutionId":"`+child+`"`)
}

// sketchRows gives each row as its depth in dashes, its run and seq, and its marks.
func sketchRows(rows []wire.Row) string {
	var words []string
	for _, row := range rows {
		word := fmt.Sprintf("%s%s%d", strings.Repeat("-", row.Depth), row.ExecutionID, row.Seq)
		if row.Link != "" {
			word += "/" + row.Link
		}
		if row.Interrupted {
			word += "/interrupted"
		}
		if row.GapBefore > 0 {
			word += fmt.Sprint("/gap", row.GapBefore)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func runIDs(runs []wire.Run) string {
	var ids []string
	for _, run := range runs {
		ids = append(ids, run.ID)
	}
	return strings.Join(ids, " ")
}

func TestReadsTreeShapes(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)

	r.Commit(readsRun("a", "failed"), readsNode("a", 1, "done"), readsLink("a", 2, "failed", "b"), readsNode("a", 5, "running"),
		readsRun("b", "failed"), readsLink("b", 1, "failed", "c"), readsRun("c", "failed"), readsNode("c", 0, "done"), readsNode("c", 1, "failed", `"error":"no"`))
	tree := r.TreeOf("a")
	assert.Equal(t, "a1 a2 -b1 --c0 --c1 a5/interrupted/gap2", sketchRows(tree.Rows))
	assert.Equal(t, "a b c", runIDs(tree.Executions))
	assert.Equal(t, wire.Running, tree.Rows[5].State)
	first := rig.Ask(r, wire.ExecutionTree, wire.TreeRequest{ID: "a", Limit: 1})
	assert.Equal(t, &wire.TreeFailure{ExecutionID: "c", Seq: 1, Node: "c1", Error: "no"}, first.Failure)
	assert.Equal(t, "a", runIDs(first.Executions))
	assert.Equal(t, 6, first.TotalRows)

	r.Commit(readsRun("x", "failed", `"parentExecutionId":"y"`), readsLink("x", 1, "done", "x"), readsLink("x", 2, "done", "nobody"), readsLink("x", 3, "failed", "y"),
		readsRun("y", "failed", `"parentExecutionId":"x"`), readsLink("y", 1, "failed", "x"))
	assert.Equal(t, "x1/cycle x2/missing x3 -y1/cycle", sketchRows(r.TreeOf("x").Rows))
	assert.Equal(t, "y1", r.TreeOf("x").Failure.Node)

	r.Commit(readsNode("orphan", 2, "running"))
	tree = r.TreeOf("orphan")
	assert.Equal(t, wire.Unknown, tree.Execution.Status)
	assert.Equal(t, "orphan2/gap1", sketchRows(tree.Rows))

	var chain []rig.Entry
	for i := range 70 {
		chain = append(chain, readsLink(fmt.Sprint("d", i), 1, "done", fmt.Sprint("d", i+1)))
	}
	r.Commit(chain...)
	rows := r.TreeOf("d0").Rows
	require.Len(t, rows, 65)
	assert.Equal(t, 64, rows[64].Depth)
	assert.Equal(t, wire.LinkTooDeep, rows[64].Link)
}

func TestReadsRunningChildren(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	open := func(seq, startedAt int) rig.Entry {
		return rig.NodeEntry("p", seq, fmt.Sprintf(`{"node":"fetch","kind":"sub","state":"running","startedAt":%d}`, startedAt))
	}
	child := func(id, status string, startedAt int, more ...string) {
		more = append(more, fmt.Sprintf(`"parentExecutionId":"p","parentNode":"fetch","startedAt":%d`, startedAt))
		r.Commit(readsRun(id, status, more...), readsNode(id, 1, status))
	}
	r.Commit(readsRun("p", "running"), readsLink("p", 1, "done", "linked"), open(2, 30), open(3, 20), open(4, 10))
	child("lost", "done", 1)
	child("linked", "done", 2)
	child("numbered", "running", 11, `"parentSeq":4`)
	child("z", "running", 21)
	child("a", "running", 31)
	tree := r.TreeOf("p")
	assert.Equal(t, "p1 -linked1 p2 -a1 p3 -z1 p4 -numbered1", sketchRows(tree.Rows))
	assert.Equal(t, "a", tree.Rows[2].PairedChild)
	assert.Equal(t, &wire.TreeCurrent{ExecutionID: "numbered", Seq: 1, Node: "numbered1"}, tree.Current)
}

func TestReadsStalledUntilALateClose(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--stall-after", "50ms")
	r.Commit(readsRun("a", "running"), readsNode("a", 1, "running"))
	testenv.Eventually(t, func() error {
		if !r.TreeOf("a").Execution.Stalled {
			return fmt.Errorf("not stalled")
		}
		return nil
	})
	assert.Equal(t, wire.Running, r.TreeOf("a").Execution.Status)
	assert.Equal(t, "a1", r.TreeOf("a").Current.Node)
	assert.Equal(t, wire.RunCounts{Total: 1, Running: 1, Stalled: 1}, rig.Ask(r, wire.GetStats, wire.Empty{}).Executions)
	assert.Equal(t, "a", runIDs(rig.Ask(r, wire.ListExecutions, wire.ListExecutionsRequest{Filter: []byte(`{"stalled":{"eq":true}}`)}).Items))

	const times = `"startedAt":1788000000000,"endedAt":1788000000001`
	r.Commit(readsNode("a", 1, "done", times), readsRun("a", "done", times))
	const run = `{"id":"a","status":"done",` + times + `}`
	const row = `{"seq":1,"node":"a1","state":"done","depth":0,"executionId":"a",` + times + `}`
	assert.JSONEq(t, `{"execution":`+run+`,"executions":[`+run+`],"rows":[`+row+`],"totalRows":1}`, r.RawReply("executionTree", `{"id":"a"}`))
}

func TestReadsKeepEveryByteAndDigit(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	entries := []rig.Entry{rig.RunEntry("a", `KVJ0 {"id":"other","status":"done","startedAt":"noon","labels":{"n":42},"own":1.10}`)}
	results := []string{`{"v":"a\u0000b"}`, `{"v":"\\u0000"}`, `{"id":9007199254740993}`, "\"cut \xd0\"", `"<script>"`}
	for i, result := range results {
		entries = append(entries, readsNode("a", i+1, "done", `"result":`+result))
	}
	r.Commit(entries...)
	reply := r.RawReply("executionTree", `{"id":"a"}`)
	assert.Contains(t, reply, `{"id":"a","status":"done","startedAt":"noon","labels":{"n":42},"own":1.10,"malformed":["startedAt","endedAt"]}`)
	for _, result := range results {
		assert.Contains(t, reply, `"result":`+strings.ToValidUTF8(result, "\uFFFD"))
	}
	for _, e := range entries {
		assert.Equal(t, wire.EntryChunk{Size: len(e.Value), Data: []byte(e.Value)}, rig.Ask(r, wire.GetEntry, wire.EntryRequest{Key: e.Key}))
	}
}

func TestReadsListFilterSearchAndStats(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	now := time.Now().UnixMilli()
	times := func(ago, took int64) string { return fmt.Sprintf(`"startedAt":%d,"endedAt":%d`, now-ago, now-ago+took) }
	r.Commit(
		readsRun("old", "done", `"workflow":"bill"`, times(40*86_400_000, 100)),
		readsRun("good", "done", `"workflow":"bill","labels":{"order":"41"},"params":{"who":"\u00c4rger"}`, times(86_400_000, 200)),
		readsRun("bad", "failed", `"workflow":"bill","labels":{"order":42},"error":"Card declined"`, times(0, 5000)),
		readsRun("kid", "running", `"workflow":"mail","parentExecutionId":"bad"`, fmt.Sprint(`"startedAt":`, now-1)),
		readsNode("kid", 1, "done", `"result":"`+strings.Repeat("hay ", 100_000)+`Needle"`),
	)
	for body, want := range map[string]string{
		``:                       "bad kid good old = 4",
		`{"offset":1,"limit":2}`: "kid good = 4",
		`{"offset":9}`:           " = 4",
		`{"limit":0}`:            " = 4",
		`{"filter":{"labels.order":{"eq":"42"}}}`:                "bad = 1",
		`{"filter":{"durationMs":{"lte":200}}}`:                  "good old = 2",
		`{"filter":{"endedAt":{"eq":null}}}`:                     "kid = 1",
		`{"search":"äRG"}`:                                       "good = 1",
		`{"search":"card DECL"}`:                                 "bad = 1",
		`{"search":"needle"}`:                                    "kid = 1",
		`{"search":"OLD"}`:                                       "old = 1",
		`{"search":"workflow"}`:                                  " = 0",
		fmt.Sprintf(`{"search":"%d"}`, now):                      " = 0",
		`{"search":"bill","offset":1,"limit":1}`:                 "good = 3",
		`{"limit":1,"filter":{"parentExecutionId":{"eq":null}}}`: "bad = 3",
		`{"search":"bill","filter":{"status":{"eq":"done"}}}`:    "good old = 2",
	} {
		reply := r.RawReply("listExecutions", body)
		var page wire.Page[wire.Run]
		require.NoError(t, json.Unmarshal([]byte(reply), &page))
		assert.Equal(t, want, fmt.Sprint(runIDs(page.Items), " = ", page.TotalCount), body)
		assert.Contains(t, reply, `"items":[`)
		assert.NotContains(t, reply, "params")
	}

	stats := rig.Ask(r, wire.GetStats, wire.Empty{})
	assert.Equal(t, wire.RunCounts{Total: 4, Running: 1, Done: 2, Failed: 1}, stats.Executions)
	assert.Equal(t, map[string]int{"bill": 3, "mail": 1}, stats.ByWorkflow)
	assert.Len(t, stats.Daily, 30)
	assert.Contains(t, stats.Daily[27:29], wire.DayCounts{Date: time.UnixMilli(now - 86_400_000).UTC().Format(time.DateOnly), Total: 1, Done: 1})

	workflows := rig.Ask(r, wire.GetWorkflowStats, wire.WorkflowStatsRequest{Since: now - 86_400_000})
	assert.Equal(t, now-40*86_400_000, workflows.OldestStartedAt)
	bill := workflows.Workflows[0]
	assert.Equal(t, wire.RunCounts{Total: 2, Done: 1, Failed: 1}, bill.RunCounts)
	assert.Equal(t, []time.Duration{200 * time.Millisecond, 5 * time.Second}, []time.Duration{bill.Durations.Percentile(50), bill.Durations.Percentile(95)})

	for id, want := range map[string]string{"bad": "good", "good": "old", "old": "good"} {
		good, err := r.AnalysisSource().LastGood(r.Ctx(), r.TreeOf(id).Execution)
		require.NoError(t, err)
		assert.Equal(t, want, good.ID)
	}
	_, err := r.AnalysisSource().LastGood(r.Ctx(), r.TreeOf("kid").Execution)
	assert.True(t, wire.HasCode(err, wire.NotFound), err)
}

func TestReadsRefusalsNameTheCause(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.Commit(readsRun("a", "done"), readsNode("a", 1, "done"), readsNode("a", 2, "done"), readsRun("b", "done"))
	cursor := rig.Ask(r, wire.ExecutionTree, wire.TreeRequest{ID: "a", Limit: 1}).NextCursor
	for _, c := range [][4]string{
		{"executionTree", `{}`, "bad_request", "id is required"},
		{"executionTree", `{"id":"nobody"}`, "not_found", "nobody"},
		{"executionTree", `{"id":"a","limit":-1}`, "bad_request", "limit"},
		{"executionTree", `{"id":"a","cursor":"nonsense"}`, "bad_request", "cursor"},
		{"executionTree", `{"id":"b","cursor":"` + cursor + `"}`, "bad_request", "cursor"},
		{"executionTree", `{"id":"a","offset":1,"cursor":"` + cursor + `"}`, "bad_request", "only one"},
		{"executionTree", `{"id":"a","at":{"executionId":"a","seq":3}}`, "not_found", "no node 3"},
		{"listExecutions", `{"limit":1001}`, "bad_request", "1000"},
		{"listExecutions", `{"filter":{"colour":{"eq":1}}}`, "bad_request", "colour"},
		{"listExecutions", `{"search":"` + strings.Repeat("x", 5000) + `"}`, "bad_request", "4096"},
		{"entry", `{"key":"session:1"}`, "bad_request", "session:1"},
		{"entry", `{"key":"dag:log:a:n:000003"}`, "not_found", "000003"},
		{"entry", `{"key":"dag:log:a:exec","offset":999}`, "bad_request", "offset"},
	} {
		reply := r.RawReply(c[0], c[1])
		assert.Contains(t, reply, `"code":"`+c[2]+`"`, c[1])
		assert.Contains(t, reply, c[3], c[1])
	}
}
