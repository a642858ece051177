package logread

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

func runAt(i int, format string, args ...any) written {
	return entryOf(fmt.Sprintf("r%03d", i), wire.RunSeq, `{"startedAt":%d,%s}`, 1788000000000+i/3, fmt.Sprintf(format, args...))
}

// listAll pages by cursor, and calls between before each later page.
func (f *fixture) listAll(req wire.ListExecutionsRequest, between func()) (ids []string, last wire.Page[wire.Run]) {
	for {
		page := f.list(req)
		for _, run := range page.Items {
			ids = append(ids, run.ID)
		}
		if page.NextCursor == "" {
			return ids, page
		}
		req.Cursor, req.Offset = page.NextCursor, 0
		between()
	}
}

func TestPagesNeitherRepeatNorSkipWhileRunsComeAndGo(t *testing.T) {
	for name, req := range map[string]wire.ListExecutionsRequest{
		"all": {}, "filter": {Filter: []byte(`{"status":{"eq":"done"}}`)}, "search": {Search: "hay"},
	} {
		f := newFixture(t)
		var want []string
		var entries []written
		for i := 39; i >= 0; i-- {
			entries, want = append(entries, runAt(i, `"status":"done","result":"hay"`)), append(want, fmt.Sprintf("r%03d", i))
		}
		f.put(entries...)
		req.Limit = new(5)
		pages := 0
		ids, _ := f.listAll(req, func() {
			pages++
			f.put(runAt(100+pages, `"status":"done","result":"hay"`), runAt(200+pages, `"status":"done","result":"hay"`))
			// The run that the cursor names.
			f.remove(want[5*pages-1])
		})
		require.Equal(t, want, ids, name)
		require.Equal(t, 7, pages, "%s: a list that ends with its page has no cursor", name)
	}
}

func TestPartialSearchGoesOnFromItsCursor(t *testing.T) {
	f := newFixture(t)
	hay := strings.Repeat("hay ", clockEvery/16)
	var want []string
	var entries []written
	for i := 19; i >= 0; i-- {
		id := fmt.Sprintf("r%03d", i)
		entries = append(entries, runAt(i, `"status":"done"`))
		for seq := 1; seq <= 10; seq++ {
			text := hay
			if i%2 == 0 && seq >= 1+i/2 {
				text += "needle"
			}
			entries = append(entries, entryOf(id, seq, `{"own":%q}`, text))
		}
		if i%2 == 0 {
			want = append(want, id)
		}
	}
	f.put(entries...)
	// Each request stops after four nodes, and so inside a run.
	f.searchSlice, f.searchBudget = 0, 0
	for _, offset := range []int{0, 3} {
		req := wire.ListExecutionsRequest{Search: "needle", Paging: wire.Paging{Offset: offset, Limit: new(1)}}
		require.True(t, f.list(req).Partial)
		ids, last := f.listAll(req, func() {})
		require.Equal(t, want[offset:], ids)
		require.Equal(t, len(want), last.TotalCount)
		require.False(t, last.Partial)
	}
}

func TestLaterPagesOfASearchDoNotReadToTheEndAgain(t *testing.T) {
	f := newFixture(t)
	for i := 10; i < 16; i++ {
		f.put(runAt(i, `"status":"done","result":"hay"`))
	}
	req := wire.ListExecutionsRequest{Search: "hay", Paging: wire.Paging{Limit: new(2)}}
	req.Cursor = f.list(req).NextCursor
	f.put(runAt(0, `"status":"done","result":"hay"`))
	require.Equal(t, 6, f.list(req).TotalCount, "the second page stops before the run that came since")

	ids, last := f.listAll(req, func() {})
	require.Equal(t, []string{"r013", "r012", "r011", "r010", "r000"}, ids)
	require.Equal(t, 7, last.TotalCount)
}

func TestACursorIsChecked(t *testing.T) {
	f := newFixture(t)
	f.put(runAt(1, `"status":"done"`), runAt(2, `"status":"done"`))
	cursor := f.list(wire.ListExecutionsRequest{Paging: wire.Paging{Limit: new(1)}}).NextCursor
	for _, req := range []wire.ListExecutionsRequest{
		{Cursor: "nonsense"}, {Cursor: cursor[:len(cursor)-2]}, {Cursor: cursor, Paging: wire.Paging{Offset: 1}},
	} {
		_, err := f.List(t.Context(), req)
		require.True(t, wire.HasCode(err, wire.BadRequest), "%+v: %v", req, err)
	}
}

func TestCountsKeepTheBusiestOfVeryManyWorkflows(t *testing.T) {
	f := newFixture(t)
	entries := []written{runAt(0, `"workflow":"zz","status":"done"`), runAt(1, `"workflow":"zz","status":"failed"`)}
	for i := range maxDescribedWorkflows + 5 {
		entries = append(entries, runAt(1000+i, `"workflow":"w%d","status":"done"`, i))
	}
	f.put(entries...)
	stats, err := f.WorkflowStats(t.Context(), wire.WorkflowStatsRequest{})
	require.NoError(t, err)
	require.True(t, stats.Partial)
	require.Len(t, stats.Workflows, maxDescribedWorkflows)
	require.Equal(t, wire.WorkflowStat{Workflow: "zz", RunCounts: wire.RunCounts{Total: 2, Done: 1, Failed: 1}}, stats.Workflows[0])
	require.Equal(t, 1, stats.Workflows[1].Total)

	left, leave := context.WithCancel(t.Context())
	read := 0
	err = f.scanRuns(left, func(_ *runlog.Snapshot, runs iter.Seq[*runlog.Summary]) {
		for range runs {
			read++
			leave()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Less(t, read, len(entries), "a scan ends soon after its caller has left")
}
