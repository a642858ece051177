package analysis_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

const epoch = 1_788_000_000_000

// now is 20 s after the start of every run here.
var now = time.UnixMilli(epoch + 20_000)

// node is a row that is done, with its times in seconds.
func node(depth int, name string, from, to int64) wire.Row {
	return wire.Row{ExecutionID: "a", Depth: depth, Node: name, State: wire.Done, StartedAt: epoch + from*1000, EndedAt: new(epoch + to*1000)}
}

func treeOf(rows ...wire.Row) wire.Tree {
	run := wire.Run{ID: "a", Status: wire.Done, StartedAt: epoch, EndedAt: new(int64(epoch + 10_000))}
	return wire.Tree{Execution: run, Executions: []wire.Run{run}, Rows: rows}
}

// describe gives each row's self time, with a star on the critical path.
func describe(tree wire.Tree) string {
	timings := analysis.Time(tree, now)
	var text strings.Builder
	fmt.Fprint(&text, "run=", timings.Run.Self)
	for i, t := range timings.Rows {
		fmt.Fprintf(&text, " %s=%s", tree.Rows[i].Node, t.Self)
		if t.Critical {
			text.WriteString("*")
		}
	}
	return text.String()
}

func TestSelfTimeCountsParallelChildrenOnce(t *testing.T) {
	child := node(1, "c", 2, 8)
	assert.Equal(t, "run=0s p=4s* c=6s c=6s c=6s c=6s c=6s*", describe(treeOf(node(0, "p", 0, 10), child, child, child, child, child)))
}

func TestCriticalPathFollowsWhatWasWaitedFor(t *testing.T) {
	assert.Equal(t, "run=2s load=1s* fast=0s x=2s slow=1s* y=3s* z=2s* tick=0s* save=1s*", describe(treeOf(
		node(0, "load", 0, 1),
		node(0, "fast", 1, 3), node(1, "x", 1, 3),
		node(0, "slow", 1, 7), node(1, "y", 1, 4), node(1, "z", 5, 7),
		node(0, "tick", 7, 7), node(0, "save", 8, 9),
	)))
}

func TestTimesOfSkewedOpenAndBrokenNodes(t *testing.T) {
	assert.Equal(t, "run=8s p=0s* skewed=9s* backwards=0s", describe(treeOf(node(0, "p", 2, 4), node(1, "skewed", 0, 9), node(0, "backwards", 3, 1))))

	open := wire.Row{ExecutionID: "a", Node: "open", State: wire.Running, StartedAt: epoch + 4000}
	live := treeOf(open, wire.Row{ExecutionID: "a", Node: "timeless"})
	live.Execution = wire.Run{ID: "a", Status: wire.Unknown}
	assert.Equal(t, "run=0s open=16s* timeless=0s", describe(live))

	open.Interrupted = true
	assert.Equal(t, "run=4s open=6s*", describe(treeOf(open)))
}

// paged serves a tree two rows at a time.
func paged(tree wire.Tree) analysis.Source {
	for i := range tree.Rows {
		tree.Rows[i].Seq = i + 1
	}
	return analysis.Source{Tree: func(_ context.Context, req wire.TreeRequest) (wire.Tree, error) {
		from, _ := strconv.Atoi(req.Cursor)
		page, to := tree, min(from+2, len(tree.Rows))
		if page.Rows, page.TotalRows = tree.Rows[from:to], len(tree.Rows); to < len(tree.Rows) {
			page.NextCursor = strconv.Itoa(to)
		}
		return page, nil
	}}
}

func TestAPageIsTimedAsPartOfItsTree(t *testing.T) {
	tree := treeOf(node(0, "fast", 0, 3), node(0, "slow", 0, 7), node(1, "x", 1, 2), node(1, "y", 1, 4), node(0, "save", 8, 9))
	source, whole := paged(tree), analysis.Time(tree, now)
	for from := range tree.Rows {
		page, _ := source.Tree(t.Context(), wire.TreeRequest{Cursor: strconv.Itoa(from)})
		timings, err := source.TimeInTree(t.Context(), page, now)
		require.NoError(t, err)
		assert.Equal(t, analysis.Timings{Run: whole.Run, Rows: whole.Rows[from:][:len(page.Rows)]}, timings)
	}
}

// trace gives each exported span's times in seconds.
func trace(t *testing.T, tree wire.Tree) string {
	var out strings.Builder
	require.NoError(t, paged(tree).ExportOTLP(t.Context(), &out, "a", now))
	var spans []string
	for _, span := range gjson.Get(out.String(), "resourceSpans.0.scopeSpans.0.spans").Array() {
		second := func(field string) int64 { return (span.Get(field).Int()/1e6 - epoch) / 1000 }
		spans = append(spans, fmt.Sprintf("%s=%d-%d", span.Get("name"), second("startTimeUnixNano"), second("endTimeUnixNano")))
	}
	return strings.Join(spans, " ")
}

func TestEverySpanOfATraceHasTimes(t *testing.T) {
	timeless := func(depth int, name, child string) wire.Row {
		return wire.Row{ExecutionID: "a", Depth: depth, Node: name, ChildExecutionID: child}
	}
	sub := node(0, "sub", 6, 8)
	sub.ChildExecutionID = "lost"
	tree := treeOf(
		timeless(0, "first", ""), timeless(0, "second", ""), node(0, "timed", 1, 2),
		timeless(0, "lends", "kid"), timeless(1, "inner", ""), sub, node(1, "deep", 6, 7), timeless(0, "after", ""), node(0, "last", 8, 9),
	)
	tree.Executions = append(tree.Executions,
		wire.Run{ID: "kid", Status: wire.Done, StartedAt: epoch + 3000, EndedAt: new(int64(epoch + 5000))}, wire.Run{ID: "lost", Status: wire.Unknown})
	const rest = "timed=1-2 lends=3-5 kid=3-5 inner=3-3 sub=6-8 lost=6-8 deep=6-7 after=8-8 last=8-9"
	assert.Equal(t, "a=0-10 first=0-0 second=0-0 "+rest, trace(t, tree))

	tree.Execution = wire.Run{ID: "a", Status: wire.Unknown}
	assert.Equal(t, "a=1-9 first=1-1 second=1-1 "+rest, trace(t, tree), "a root without an entry spans every page")
	tree.Rows = tree.Rows[:1]
	assert.Equal(t, "a=20-20 first=20-20", trace(t, tree))
}

func changes(t *testing.T, before, after wire.Tree) (lines []string) {
	diff, err := analysis.Source{}.Compare(context.Background(), before, after, now)
	require.NoError(t, err)
	assert.Len(t, diff.Nodes, diff.Same+diff.Changed+diff.Added+diff.Gone)
	for _, n := range diff.Nodes {
		lines = append(lines, strings.Join(append([]string{n.Row().Node, n.Change}, n.Fields...), " "))
	}
	return lines
}

func TestCompare(t *testing.T) {
	returning := func(name, result string) wire.Row {
		row := node(0, name, 0, 1)
		row.Result = []byte(result)
		return row
	}
	failed := node(1, "charge", 0, 1)
	failed.State, failed.Error = wire.Failed, "declined"
	assert.Equal(t, []string{
		"first gone", "load same", "price changed result",
		"settle:57 changed duration", "charge changed state error", "charge added",
		"notify gone", "mail gone", "settle:7 same", "step2 gone", "step3 added", "item 9 same",
	}, changes(t, treeOf(
		node(0, "first", 0, 1), returning("load", `{"a":1,"b":2}`), returning("price", `9007199254740993`),
		node(0, "settle:7", 0, 1), node(0, "step2", 0, 1),
		node(0, "settle:42", 0, 1), node(1, "charge", 0, 1),
		node(0, "notify", 0, 1), node(1, "mail", 0, 1), node(0, "item 8", 0, 1),
	), treeOf(
		returning("load", `{"b":2, "a":1}`), returning("price", `9007199254740992`),
		node(0, "settle:57", 0, 5), failed, node(1, "charge", 1, 2),
		node(0, "settle:7", 0, 1), node(0, "step3", 0, 1), node(0, "item 9", 0, 1),
	)))
}

func TestCompareHugeRuns(t *testing.T) {
	const n = 100_000
	before, after := make([]wire.Row, n), make([]wire.Row, n)
	for i := range n {
		before[i], after[i] = node(0, fmt.Sprint("settle:", i), 0, 1), node(0, fmt.Sprint("settle:", i+n/2), 0, 1)
	}
	diff, err := analysis.Source{}.Compare(context.Background(), treeOf(before...), treeOf(after[1:]...), now)
	require.NoError(t, err)
	assert.Equal(t, []int{n - 1, 0, 0, 1}, []int{diff.Same, diff.Changed, diff.Added, diff.Gone})
}

func TestWholeEntryStartsAgainAfterARewrite(t *testing.T) {
	chunks := []wire.EntryChunk{
		{Data: []byte("old"), NextOffset: 3, Checksum: "1"}, {Data: []byte("er"), Checksum: "2"},
		{Data: []byte("new"), NextOffset: 3, Checksum: "2"}, {Data: []byte("er"), Checksum: "2"},
	}
	var offsets []int
	source := analysis.Source{Entry: func(_ context.Context, req wire.EntryRequest) (wire.EntryChunk, error) {
		offsets = append(offsets, req.Offset)
		return chunks[len(offsets)-1], nil
	}}
	data, err := source.WholeEntry(context.Background(), "key")
	require.NoError(t, err)
	assert.Equal(t, "newer", string(data))
	assert.Equal(t, []int{0, 3, 0, 3}, offsets)
}
