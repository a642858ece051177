package logread

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// delegation is node seq of the run "wide", and a child with the nodes 2 and 3.
func delegation(seq int) []written {
	child := fmt.Sprint("c", seq)
	return []written{
		entryOf("wide", seq, `{"kind":"sub","state":"done","childExecutionId":%q}`, child),
		entryOf(child, wire.RunSeq, `{"status":"done","parentExecutionId":"wide"}`),
		entryOf(child, 2, `{"state":"done"}`), entryOf(child, 3, `{"state":"done"}`),
	}
}

func (f *fixture) putWide(children int) {
	var entries []written
	for seq := 1; seq <= children; seq++ {
		entries = append(entries, delegation(seq)...)
	}
	f.put(entries...)
}

// keptOutline returns the one outline in the cache, and lets later pages use it for good.
func (f *fixture) keptOutline() *outline {
	require.Len(f.t, f.outlines.kept, 1)
	f.outlines.kept[0].reusableUntil = time.Now().Add(time.Hour)
	return f.outlines.kept[0].outline
}

func TestCursorShowsEachRowOnceWhileTheTreeGrows(t *testing.T) {
	f := newFixture(t)
	f.putWide(minCachedCost)
	children := minCachedCost
	rows := f.rows("wide", 20, func() {
		f.keptOutline()
		children++
		// A new child at the end, and a late node in one that has been passed.
		f.put(append(delegation(children), entryOf(fmt.Sprint("c", children-minCachedCost), 1, `{"state":"done"}`))...)
	})
	require.Len(t, rows, 3*children)
	for i, row := range rows {
		want := wire.Key{ExecutionID: fmt.Sprint("c", i/3+1), Seq: i%3 + 1}
		if i%3 == 0 {
			want = wire.Key{ExecutionID: "wide", Seq: i/3 + 1}
		}
		require.Equal(t, want, row.Key())
	}
}

func TestOutlineIsKeptUntilItsTreeChanges(t *testing.T) {
	f := newFixture(t)
	f.putWide(minCachedCost)
	f.put(entryOf("wide", 900, `{"childExecutionId":"late"}`), entryOf("wide", 901, `{"kind":"sub","state":"running"}`))
	extraRows := func() int { return f.tree(wire.TreeRequest{ID: "wide", Limit: 1}).TotalRows - 3*minCachedCost }
	assert.Equal(t, 2, extraRows())

	kept := f.keptOutline()
	f.put(entryOf("stranger", 1, `{}`))
	assert.Equal(t, 2, extraRows())
	assert.Same(t, kept, f.keptOutline())

	f.put(entryOf("c7", 4, `{}`))
	assert.Equal(t, 3, extraRows(), "a child has grown")
	f.put(entryOf("late", 1, `{}`))
	assert.Equal(t, 4, extraRows(), "a missing child has come")
	f.put(entryOf("live", wire.RunSeq, `{"parentExecutionId":"wide","parentSeq":901}`), entryOf("live", 1, `{}`))
	assert.Equal(t, 5, extraRows(), "a running child has come")
	f.write(func(w *runlog.Writer) { w.Delete(w.Run([]byte("late"))) })
	assert.Equal(t, 4, extraRows(), "a child that names no parent was removed")
}

func TestRepliesFitASmallMessage(t *testing.T) {
	f := newFixture(t)
	text := strings.Repeat("x", 4000)
	for i := range 20 {
		id := fmt.Sprint("r", i)
		f.put(entryOf(id, wire.RunSeq, `{"status":"failed","params":%q,"error":%[1]q,"own":%[1]q}`, text),
			entryOf(id, 1, `{"node":"n","state":"failed","input":%q,"result":%[1]q,"error":%[1]q,"childExecutionId":"r%d"}`, text, i+1))
	}
	for _, f.maxReply = range []int{4 << 10, 16 << 10, 128 << 10} {
		rows := f.rows("r0", 0, nil)
		require.Len(t, rows, 20)
		assert.Equal(t, wire.Failed, rows[0].State)
		assert.Equal(t, 4002, len(rows[0].Result)+rows[0].Omitted["result"])

		page := f.list(wire.ListExecutionsRequest{})
		assert.Equal(t, 20, page.TotalCount)
		assert.NotEmpty(t, page.Items)

		chunk, err := f.Entry(t.Context(), wire.EntryRequest{Key: "dag:log:r0:exec"})
		assert.Equal(t, min(chunk.Size, (f.maxReply-envelope)/4*3), len(fits(f, chunk, err).Data))
	}
}

func TestChecksumShowsARewriteOfTheSameSize(t *testing.T) {
	f := newFixture(t)
	checksum := func(last string) string {
		f.put(entryOf("a", 1, `{"result":"%s%s"}`, strings.Repeat("x", 1<<20), last))
		chunk, err := f.Entry(t.Context(), wire.EntryRequest{Key: "dag:log:a:n:000001"})
		return fits(f, chunk, err).Checksum
	}
	assert.Equal(t, checksum("a"), checksum("a"))
	assert.NotEqual(t, checksum("a"), checksum("b"))
}

func TestSearchGoesOnAcrossSnapshotsUntilItsTimeIsUp(t *testing.T) {
	f := newFixture(t)
	var entries []written
	for i := range 30 {
		for seq := range 40 {
			entries = append(entries, entryOf(fmt.Sprint("r", i), seq, `{"startedAt":%d,"result":"%s at-%d-%d."}`, i, strings.Repeat("hay ", 900), i%3, seq))
		}
	}
	f.put(entries...)
	f.searchSlice, f.searchBudget = 0, time.Hour
	for _, seq := range []int{0, 18, 19, 39} {
		page := f.list(wire.ListExecutionsRequest{Search: fmt.Sprintf("AT-1-%d.", seq), Paging: wire.Paging{Offset: 9}})
		assert.Equal(t, []any{10, "r1", false}, []any{page.TotalCount, page.Items[0].ID, page.Partial})
	}

	f.searchBudget = 0
	page := f.list(wire.ListExecutionsRequest{Search: "hay"})
	assert.True(t, page.Partial)
	assert.Equal(t, "r29", page.Items[0].ID)
	assert.Less(t, page.TotalCount, 30)
}

func TestAQuickSearchPassesASlowOne(t *testing.T) {
	f := newFixture(t)
	var entries []written
	for i := range 200 {
		entries = append(entries, entryOf(fmt.Sprint("r", i), 1, `{"result":"%s"}`, strings.Repeat("hay ", clockEvery/4)))
	}
	f.put(entries...)
	f.searches, f.searchSlice, f.searchBudget = semaphore.NewWeighted(1), 0, time.Hour
	var quickEnded, passed atomic.Bool
	var quick sync.WaitGroup
	start := sync.OnceFunc(func() {
		quick.Go(func() {
			_, err := f.List(t.Context(), wire.ListExecutionsRequest{Search: "hay", Filter: []byte(`{"id":{"eq":"r7"}}`)})
			quickEnded.Store(err == nil)
		})
	})
	_, err := f.match(t.Context(), Selection{Search: "hay"}, func(*runlog.Snapshot, *runlog.Summary) bool {
		start()
		// Each match of the slow search gives the quick one time to queue.
		for until := time.Now().Add(50 * time.Millisecond); !quickEnded.Load() && time.Now().Before(until); {
			runtime.Gosched()
		}
		passed.Store(quickEnded.Load())
		return true
	})
	quick.Wait()
	require.NoError(t, err)
	assert.True(t, passed.Load())
}
