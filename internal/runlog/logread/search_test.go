package logread

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// putOutOfOrder stores closed runs that started in another order than they ended, and returns their size.
func putOutOfOrder(f *fixture, runs int) (size int) {
	var entries []written
	for i, startedAt := range rand.New(rand.NewPCG(1, 2)).Perm(runs) {
		id := fmt.Sprint("r", i)
		entries = append(entries,
			entryOf(id, 1, `{"state":"done","result":"%s at-%d."}`, strings.Repeat("hay ", 2000), i%7),
			entryOf(id, wire.RunSeq, `{"status":"done","workflow":"w%d","startedAt":%d}`, i%2, startedAt))
	}
	f.put(entries...)
	for _, e := range entries {
		size += len(e.value)
	}
	f.log.Now = func() time.Time { return time.Now().Add(runlog.SealAfter) }
	return size
}

func TestSealingDoesNotChangeWhatASearchFinds(t *testing.T) {
	f := newFixture(t)
	putOutOfOrder(f, 300)
	find := func(req wire.ListExecutionsRequest) (ids []string) {
		for req.Limit = new(9); ; {
			page := f.list(req)
			for _, run := range page.Items {
				ids = append(ids, run.ID)
			}
			if req.Cursor = page.NextCursor; req.Cursor == "" {
				return ids
			}
		}
	}
	requests := []wire.ListExecutionsRequest{
		{Search: "at-3."}, {Search: "r29"}, {Search: "t-3", Words: "hay"}, {Search: "at-3.", Filter: []byte(`{"workflow":{"eq":"w1"}}`)},
	}
	var want [][]string
	for i, count := range []int{43, 11, 43, 22} {
		want = append(want, find(requests[i]))
		require.Len(t, want[i], count)
	}
	f.seal()
	f.searchSlice = 0
	for _, f.searchBudget = range []time.Duration{0, time.Hour} {
		for i, req := range requests {
			require.Equal(t, want[i], find(req))
		}
	}
}

func TestASearchUnpacksEachSlabOnceWhateverOrderRunsEndedIn(t *testing.T) {
	f := newFixture(t)
	size := putOutOfOrder(f, 2000)
	f.seal()
	f.searchBudget = time.Hour
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.Zero(t, f.list(wire.ListExecutionsRequest{Search: "needle"}).TotalCount)
	runtime.ReadMemStats(&after)
	require.Less(t, int(after.TotalAlloc-before.TotalAlloc), 3*size)
}
