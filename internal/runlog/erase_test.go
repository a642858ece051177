package runlog

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func (l *testLog) putRun(id, parent string, children ...string) {
	entries := map[wire.Key]string{wire.RunKey(id): fmt.Sprintf(`{"status":"done","parentExecutionId":%q}`, parent)}
	for i, child := range children {
		entries[wire.Key{ExecutionID: id, Seq: i + 1}] = fmt.Sprintf(`{"state":"done","childExecutionId":%q}`, child)
	}
	l.put(entries)
}

func (l *testLog) erase(ids ...string) (removed int) {
	l.write(func(w *Writer) { removed = w.Erase(w.WholeTrees(ids), l.now.Add(wire.ErasedFor)) })
	return removed
}

// requireRuns also checks the whole log.
func (l *testLog) requireRuns(want ...string) {
	l.t.Helper()
	var ids []string
	l.view(func(s *Snapshot) {
		for run := range s.Runs() {
			ids = append(ids, string(run.ID))
		}
	})
	slices.Sort(ids)
	require.Equal(l.t, want, ids)
	require.NoError(l.t, l.DB.View(Check))
}

func TestEraseFollowsParentsAndLinksButLeavesOtherTrees(t *testing.T) {
	l := newTestLog(t)
	l.putRun("root", "", "linked", "shared", "unborn", "root")
	l.putRun("child", "root")
	l.putRun("linked", "")
	l.putRun("below-linked", "linked")
	l.putRun("other", "", "linked")
	l.putRun("shared", "other")
	require.Equal(t, 4, l.erase("child", "root"))
	l.requireRuns("other", "shared")
	l.putRun("unborn", "")
	l.requireRuns("other", "shared")
	l.view(func(s *Snapshot) { require.True(t, s.WasRemoved(s.Run([]byte("other")), []byte("unborn"))) })
}

func TestEraseTakesTheChildrenOfAnAbsentRunOnlyIfThatIsNamed(t *testing.T) {
	l := newTestLog(t)
	for _, id := range []string{"a", "b", "c"} {
		l.putRun(id, "none")
	}
	require.Equal(t, 1, l.erase("a"))
	l.requireRuns("b", "c")
	require.Equal(t, 2, l.erase("none"))
	l.requireRuns()
}

func TestErasedRunsAndTheirLateChildrenAreRefusedForSevenDays(t *testing.T) {
	l := newTestLog(t)
	l.putRun("root", "")
	l.erase("root")
	l.now = l.now.Add(wire.ErasedFor - time.Millisecond)
	l.putRun("named-by-a-node", "")
	l.putRun("root", "", "named-by-a-node")
	// In one transaction, each comes before its parent.
	l.put(map[wire.Key]string{
		wire.RunKey("a"): `{"parentExecutionId":"b"}`, wire.RunKey("b"): `{"parentExecutionId":"c"}`,
		wire.RunKey("c"): `{"parentExecutionId":"root"}`, wire.RunKey("other"): `{}`,
	})
	l.requireRuns("other")
	l.view(func(s *Snapshot) { require.Empty(t, s.ErasedNoLonger(10)) })

	l.now = l.now.Add(time.Millisecond)
	l.putRun("a", "root")
	l.requireRuns("a", "other")
	l.erase("b")
	l.write(func(w *Writer) {
		require.Equal(t, []string{"a", "c", "named-by-a-node", "root"}, w.ErasedNoLonger(10))
		w.ForgetErased([]string{"a", "b", "c", "named-by-a-node", "root"})
		require.Empty(t, w.ErasedNoLonger(10))
		require.True(t, w.IsErased("b"))
	})
}
