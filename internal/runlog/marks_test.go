package runlog

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func nodeKey(id string, seq int) wire.Key { return wire.Key{ExecutionID: id, Seq: seq} }

func (l *testLog) stalled() (ids []string) {
	l.view(func(s *Snapshot) {
		for run := range s.Runs() {
			if s.Stalled(run) {
				ids = append(ids, string(run.ID))
			}
		}
	})
	return ids
}

func TestWaitingIsOpenAndCancelledIsClosed(t *testing.T) {
	l := newTestLog(t)
	for _, step := range [][2]string{
		{"running", "running"}, {"waiting", "waiting"}, {"running", "running"}, {"canceled", "cancelled"}, {"waiting", "cancelled"},
	} {
		l.put(map[wire.Key]string{wire.RunKey("a"): fmt.Sprintf(`{"status":%q}`, step[0])})
		l.view(func(s *Snapshot) {
			run := s.Run([]byte("a"))
			require.Equal(t, step[1], string(run.Status))
			require.Equal(t, step[1] != "cancelled", run.Open())
		})
	}
}

func TestAWaitingRunStallsOnlyPastItsWakeAt(t *testing.T) {
	l := newTestLog(t)
	until := fmt.Sprintf(`{"status":"waiting","state":"waiting","wakeAt":%d}`, l.now.Add(5*time.Hour).UnixMilli())
	const running, forever = `{"status":"running","state":"running"}`, `{"status":"waiting","state":"waiting"}`
	l.put(map[wire.Key]string{
		wire.RunKey("run"): until, wire.RunKey("forever"): forever,
		wire.RunKey("nodes"): running, nodeKey("nodes", 1): `{"state":"done"}`, nodeKey("nodes", 2): until,
		wire.RunKey("both"): forever, nodeKey("both", 1): until,
		wire.RunKey("oneForever"): running, nodeKey("oneForever", 1): until, nodeKey("oneForever", 2): forever,
		wire.RunKey("mixed"): running, nodeKey("mixed", 1): until, nodeKey("mixed", 2): running,
		wire.RunKey("parent"): running, wire.RunKey("child"): `{"parentExecutionId":"parent",` + until[1:],
	})
	l.now = l.now.Add(6*time.Hour - time.Millisecond)
	require.Equal(t, []string{"mixed"}, l.stalled())
	l.now = l.now.Add(time.Millisecond)
	require.ElementsMatch(t, []string{"mixed", "run", "nodes", "both", "parent", "child"}, l.stalled())
}

func TestARefusedValueMarksItsOpenKeyUntilAnotherIsStored(t *testing.T) {
	for name, padding := range map[string]int{"loose": 0, "packed": 2 * largeEntry} {
		l := newTestLog(t)
		open := fmt.Sprintf(`{"status":"running","state":"running","input":%q}`, strings.Repeat("x", padding))
		keys := []wire.Key{wire.RunKey("a"), nodeKey("a", 1), nodeKey("a", 2), nodeKey("a", 3), wire.RunKey("absent")}
		l.put(map[wire.Key]string{keys[0]: open, keys[1]: open, keys[2]: `{"state":"done"}`})
		marks := func() (reasons []string) {
			require.NoError(t, l.DB.View(Check))
			l.view(func(s *Snapshot) {
				require.Equal(t, 1, s.RunCount())
				run := s.Run([]byte("a"))
				reasons = append(reasons, run.Refused)
				for e := range s.Entries(run, 0, Any) {
					reasons = append(reasons, e.Refused())
				}
			})
			return reasons
		}
		for _, reason := range []string{wire.ReasonTooLarge, wire.ReasonBadEntry} {
			for _, key := range keys {
				l.write(func(w *Writer) { w.Put([]*Value{{Key: key, Refused: reason}}) })
			}
			require.Equal(t, []string{reason, reason, ""}, marks(), name)
		}
		l.put(map[wire.Key]string{keys[0]: `{"status":"failed"}`})
		require.Equal(t, []string{"", wire.ReasonBadEntry, ""}, marks(), name)
		l.put(map[wire.Key]string{keys[1]: open})
		require.Equal(t, []string{"", "", ""}, marks(), name)
	}
}

func TestTheLastOfARepeatedNameCountsAtEverySize(t *testing.T) {
	for _, padding := range []int{0, 2 * MaxField, 2 * largeEntry} {
		l := newTestLog(t)
		raw := fmt.Sprintf(`{"status":"running","state":"running","workflow":"first","startedAt":1788000000,"own":%q,"pad":%[1]q,`+
			`"labels":{"a":"1","b":"1","a":"2","b":null},"st\u0061tus":"failed","state":"failed","workflow":"last","own":1,`+
			`"startedAt":1788000000000,"endedAt":"2026-08-29T10:00:00Z"}`, strings.Repeat("x", padding))
		l.put(map[wire.Key]string{wire.RunKey("a"): raw, nodeKey("a", 1): raw})
		l.view(func(s *Snapshot) {
			run := s.Run([]byte("a"))
			require.Equal(t, "last failed 1788000000000", fmt.Sprintf("%s %s %d", run.Workflow, run.Status, run.StartedAt))
			require.Equal(t, "\x01a\x012", string(run.labels))
			for e := range s.Entries(run, wire.RunSeq, Any) {
				require.NotZero(t, e.Flags&Failed)
				require.Equal(t, []string{"endedAt"}, e.Malformed())
				require.Equal(t, "failed", wire.ReadRow(wire.Key{}, e.Abridged().Object).State)
				require.NotContains(t, e.Abridged().Omitted, "own")
			}
		})
	}
}

func TestRemovedRunsAreRememberedForAWhile(t *testing.T) {
	l := newTestLog(t)
	l.write(func(w *Writer) {
		for i := range 3 * generationRuns {
			w.rememberRemoved(&Summary{ID: fmt.Appendf(nil, "%06d", i)}, 5)
		}
	})
	l.view(func(s *Snapshot) {
		require.True(t, s.WasRemoved(&Summary{}, fmt.Appendf(nil, "%06d", 2*generationRuns)))
		require.False(t, s.WasRemoved(&Summary{}, []byte("000000")))
		require.LessOrEqual(t, s.bucket(removedBucket).Len(), 2*generationRuns)
	})
}

func TestPurgeLeavesNothingOfARemovedRun(t *testing.T) {
	l := newTestLog(t)
	model := map[wire.Key]string{wire.RunKey("stays"): `{"status":"running"}`}
	l.put(map[wire.Key]string{wire.RunKey("goes"): `{"status":"running","params":"hunter2"}`, wire.RunKey("stays"): `{"status":"running"}`})
	l.write(func(w *Writer) { w.Delete(w.Run([]byte("goes"))) })
	l.view(func(s *Snapshot) { require.Equal(t, 1, s.loose.Len()) })
	require.NoError(t, purge(l.DB))
	require.NoError(t, l.DB.View(Check))
	l.view(func(s *Snapshot) {
		require.Zero(t, s.loose.Len())
		requireModel(t, s, model)
	})
}

func TestARunIsReportedClosedOnce(t *testing.T) {
	l := newTestLog(t)
	closedBy := func(key wire.Key, raw string) (closed int) {
		v := &Value{Key: key, Raw: raw}
		require.True(t, v.Parse())
		l.write(func(w *Writer) { closed = len(w.Put([]*Value{v}).Closed) })
		return closed
	}
	require.Zero(t, closedBy(nodeKey("a", 1), `{"state":"done"}`))
	require.Zero(t, closedBy(wire.RunKey("a"), `{"status":"waiting"}`))
	require.Equal(t, 1, closedBy(wire.RunKey("a"), `{"status":"done"}`))
	require.Zero(t, closedBy(wire.RunKey("a"), `{"status":"failed"}`))
	l.write(func(w *Writer) { w.Delete(w.Run([]byte("a"))) })
	require.Zero(t, closedBy(nodeKey("a", 1), `{"state":"done"}`))
	require.Zero(t, closedBy(wire.RunKey("a"), `{"status":"failed"}`))
}

func TestAnyRunLeadsToItsWholeTree(t *testing.T) {
	l := newTestLog(t)
	l.everyShape()
	l.write(func(w *Writer) {
		child := w.Run([]byte("child"))
		require.ElementsMatch(t, []string{"open", "child", "openChild"}, w.RunsOfTree(child))
		require.Equal(t, 3, w.RemoveTree(w.TreeOf(child), math.MaxInt).Runs)
	})
	l.view(func(s *Snapshot) { require.Equal(t, 2, s.RunCount()) })
	require.NoError(t, l.DB.Check(Check))
}
