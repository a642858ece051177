package retention

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

var defaults = Limits{MaxRuns: 5000, MaxBytes: 8 << 30}

func TestALargeTreeCountsForATenthOfTheLimit(t *testing.T) {
	f := newFixture(t, defaults)
	f.put(runs(3000, "w", "small", "done", "")...)
	f.put(append(runs(5000, "w", "child", "done", "parent"), run("parent", "failed", ""))...)
	require.Len(t, f.keptAfter(0), 8001)
	f.put(runs(1501, "w", "later", "done", "")...)
	kept := f.keptAfter(0)
	require.Len(t, kept, 4500+5001)
	require.NotContains(t, kept, "small000000")
}

func TestABusyWorkflowPushesOutOnlyItsOwnHistory(t *testing.T) {
	f := newFixture(t, defaults)
	f.put(runOf("monthly", "failure", "failed", ""), runOf("monthly", "success", "done", ""))
	f.put(runOf("ping", "failedPing", "failed", ""))
	f.now = f.now.Add(time.Hour)
	f.put(runs(5200, "ping", "ping", "done", "")...)
	kept := f.keptAfter(0)
	require.Len(t, kept, 5000)
	require.Subset(t, kept, []string{"failure", "success", "failedPing", "ping000203"})

	began := f.now.Add(-time.Hour).UnixMilli()
	require.NoError(t, f.log.DB.View(func(tx *bolt.Tx) error {
		require.Equal(t, []wire.History{
			{Workflow: "ping", Runs: 4998, DoneSince: f.now.UnixMilli(), OtherSince: began},
			{Workflow: "monthly", Runs: 2, DoneSince: began, OtherSince: began},
		}, runlog.Histories(tx))
		return nil
	}))
}

func TestOpenTreesAreSparedAndNotCounted(t *testing.T) {
	f := newFixture(t, Limits{MaxRuns: 2})
	f.put(run("parent", "running", ""), run("child", "done", "parent"), node("headless", 1, 1))
	f.put(run("closed", "done", ""), run("openChild", "waiting", "closed"))
	f.put(runs(300, "w", "", "done", "")...)
	require.ElementsMatch(t, []string{"parent", "child", "headless", "closed", "openChild", "000298", "000299"}, f.keptAfter(0))
}

func TestARunThatEndsFurtherOnInTheBacklogIsKeptWhateverItsClock(t *testing.T) {
	for _, skew := range []time.Duration{-24 * time.Hour, -2 * time.Second, 0, 2 * time.Second, 24 * time.Hour} {
		f := newFixture(t, Limits{MaxRuns: 2})
		lasting := func(id string, d time.Duration) *runlog.Value {
			start := f.streamTime.Add(skew)
			return entry(id, `{"status":"done","startedAt":%d,"endedAt":%d}`, start.UnixMilli(), start.Add(d).UnixMilli())
		}
		f.backlog = 12
		f.put(lasting("long", 10*time.Minute), node("long", 1, 1))
		for i := range 10 {
			f.streamTime = f.streamTime.Add(time.Minute)
			f.put(lasting(fmt.Sprint("short", i), time.Second))
			kept := f.keptAfter(0)
			require.Contains(t, kept, "long")
			require.LessOrEqual(t, len(kept), 3, "the rest of the backlog is not kept for it")
		}
		f.put(node("long", 2, 1), &runlog.Value{Key: wire.RunKey("long")})
		require.ElementsMatch(t, []string{"long", "short9"}, f.keptAfter(0))
		f.view(func(s *runlog.Snapshot) { require.Equal(t, 2, s.Run([]byte("long")).Nodes) })
	}
}

func TestTheWaitForTheBacklogEnds(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"when it has drained":    func(f *fixture) { f.put() },
		"when the disk is full":  func(f *fixture) { f.diskFull = true },
		"when the stream is new": func(f *fixture) { f.backlog = 0 },
	} {
		f := newFixture(t, Limits{MaxRuns: 1})
		f.backlog = 3
		f.put(run("a", "done", ""), run("b", "done", ""))
		require.Len(t, f.keptAfter(time.Minute), 2, name)
		f.streamTime = f.streamTime.Add(time.Hour)
		f.put()
		require.Len(t, f.keptAfter(time.Minute), 2, "runs without times may end at any later one")
		end(f)
		require.Equal(t, []string{"b"}, f.keptAfter(0), name)
	}
}

func TestAnOpenParentGivesUpItsFinishedChildren(t *testing.T) {
	f := newFixture(t, Limits{MaxBytes: 1 << 20})
	f.put(runOf("monthly", "failure", "failed", ""), run("parent", "running", ""), run("slow", "running", "parent"))
	const children = 30_000
	var subs []*runlog.Value
	for i := range children {
		subs = append(subs, node("parent", i+1, 0))
	}
	f.put(subs...)
	f.put(runs(children, "c", "child", "done", "parent")...)
	kept := f.keptAfter(0)
	require.Subset(t, kept, []string{"failure", "parent", "slow", "child029999"})
	f.view(func(s *runlog.Snapshot) {
		require.InDelta(t, 1<<20-50, s.LiveBytes(), 50)
		parent := s.Run([]byte("parent"))
		require.Equal(t, children+3-len(kept), parent.RemovedChildren)
		require.True(t, s.WasRemoved(parent, []byte("child000000")))
		require.False(t, s.WasRemoved(parent, []byte("never")))
	})
}

func TestRunsThatNeverCloseGoUnderMaxBytesTheLongestSilentFirst(t *testing.T) {
	f := newFixture(t, Limits{MaxBytes: 100_000})
	f.put(runOf("monthly", "failure", "failed", ""), run("talking", "running", ""), run("silent", "running", ""), node("silent", 7, 1))
	f.put(runs(5000, "w", "open", "running", "")...)
	f.put(node("talking", 1, 1))
	kept := f.keptAfter(0)
	require.Subset(t, kept, []string{"failure", "talking", "open004999"})
	require.NotContains(t, kept, "silent")
	f.view(func(s *runlog.Snapshot) { require.InDelta(t, 100_000-50, s.LiveBytes(), 50) })
	f.put(node("silent", 9, 1))
	f.view(func(s *runlog.Snapshot) { require.Equal(t, 8, s.Run([]byte("silent")).RemovedBelow) })
}

func TestSilenceCountsWhileTheWorkerListens(t *testing.T) {
	limits := Limits{MaxRuns: 1}
	f := newFixture(t, limits)
	f.put(run("silent", "running", ""), run("done", "done", ""))
	require.Len(t, f.keptAfter(20*time.Second), 2)
	f.deaf = true
	require.Len(t, f.keptAfter(5*time.Minute), 2)
	f.deaf = false
	require.Len(t, f.keptAfter(20*time.Second), 2)
	f.now = f.now.Add(time.Hour)
	require.Len(t, f.keptAfter(20*time.Second), 2, "the process was frozen")
	f.restart(limits)
	require.Equal(t, []string{"done"}, f.keptAfter(10*time.Second))
}

func TestAWaitingRunIsKeptUntilPastItsWakeAtWhateverItsClock(t *testing.T) {
	for _, skew := range []time.Duration{-24 * time.Hour, 0, 24 * time.Hour} {
		f := newFixture(t, Limits{MaxRuns: 1})
		now := f.now.Add(skew).UnixMilli()
		sleep := entry("node", `{"state":"waiting","startedAt":%d,"wakeAt":%d}`, now, now+120_000)
		sleep.Key.Seq = 1
		f.put(
			entry("run", `{"status":"waiting","startedAt":%d,"wakeAt":%d}`, now, now+120_000), run("node", "running", ""), sleep,
			run("parent", "running", ""), run("forever", "waiting", "parent"), run("failed", "failed", ""),
		)
		require.Len(t, f.keptAfter(3*time.Minute), 5)
		require.ElementsMatch(t, []string{"parent", "forever", "failed"}, f.keptAfter(10*time.Second))
		f.put(run("forever", "running", "parent"), run("failed", "failed", ""))
		require.Equal(t, []string{"failed"}, f.keptAfter(70*time.Second))
	}
}

func TestWritesThatAreRepeatedAfterACrashEvictNothingNewer(t *testing.T) {
	f := newFixture(t, Limits{MaxRuns: 1})
	f.put(run("old", "done", ""), run("new", "done", ""))
	f.repeating = true
	f.put(run("old", "done", ""))
	require.Len(t, f.keptAfter(0), 2)
	f.put(run("new", "done", ""))
	f.repeating = false
	require.Equal(t, []string{"new"}, f.keptAfter(0))
}

func TestCyclesAndOrphansAreRemoved(t *testing.T) {
	f := newFixture(t, Limits{MaxRuns: 1})
	f.put(run("a", "done", "b"), run("b", "done", "a"), run("tail", "done", "b"))
	f.put(run("self", "done", "self"), run("orphan", "done", "absent"), run("last", "done", ""))
	require.Equal(t, []string{"last"}, f.keptAfter(0))
}

func TestAgeCountsFromTheLastWriteInATree(t *testing.T) {
	f := newFixture(t, Limits{MaxAge: 2 * time.Minute})
	f.put(run("old", "done", ""), run("root", "done", ""))
	require.Len(t, f.keptAfter(time.Minute), 2)
	f.put(run("late", "done", "root"))
	require.ElementsMatch(t, []string{"root", "late"}, f.keptAfter(90*time.Second))
	require.Empty(t, f.keptAfter(time.Minute))
}

func TestARestartMidwayThroughATreeFinishesItAndTakesNothingElse(t *testing.T) {
	for _, after := range []Limits{{}, {MaxRuns: 5000}, {MaxBytes: 1 << 30}} {
		f := newFixture(t, Limits{})
		f.put(append(runs(stepRows, "w", "child", "done", "root"), run("root", "done", ""), run("stalled", "running", "root"))...)
		f.keptAfter(2 * time.Minute)
		f.put(run("other", "done", ""))
		f.restart(Limits{MaxRuns: 1})
		more, err := f.keeper.step(t.Context())
		require.NoError(t, err)
		require.True(t, more)
		f.view(func(s *runlog.Snapshot) { require.Greater(t, s.RunCount(), 3) })
		f.restart(after)
		require.Equal(t, []string{"other"}, f.keptAfter(0))
	}
}

func TestADamagedSummaryCostsOnlyItself(t *testing.T) {
	for _, id := range []string{"root", "child"} {
		f := newFixture(t, Limits{MaxRuns: 2})
		f.put(run("root", "done", ""), run("child", "done", "root"), run("sibling", "done", "root"))
		f.damage("runs", id)
		f.damaged = true
		f.put(runs(5, "w", "", "done", "")...)
		require.ElementsMatch(t, []string{id, "000003", "000004"}, f.keptAfter(0))
	}
}

func TestWhatRetentionGoesByIsMendedWhenItIsDamaged(t *testing.T) {
	for _, bucket := range []string{"trees", "classes", "state"} {
		f := newFixture(t, Limits{MaxRuns: 3})
		f.put(runOf("monthly", "rare", "failed", ""), run("open", "running", ""), run("child", "done", "open"))
		f.keptAfter(0)
		f.put(runs(5, "w", "", "done", "")...)
		f.damage(bucket, "")
		require.ElementsMatch(t, []string{"rare", "open", "child", "000003", "000004"}, f.keptAfter(0), bucket)
	}
}

func TestEveryHundredthRunWakesTheKeeper(t *testing.T) {
	k := newFixture(t, Limits{}).keeper
	k.Saw(99)
	k.Saw(0)
	require.Empty(t, k.wake)
	k.Saw(3)
	require.Len(t, k.wake, 1)
}

// BenchmarkPass times a pass that removes a hundred runs from a log of 100,000, and one with nothing to do.
func BenchmarkPass(b *testing.B) {
	for _, names := range []int{10, 100_000} {
		const stored = 100_000
		f, next := newFixture(b, Limits{MaxRuns: stored}), 0
		add := func(n int) {
			values := make([]*runlog.Value, n)
			for i := range values {
				next++
				values[i] = runOf(fmt.Sprint("workflow-", next%names), fmt.Sprintf("%08d", next), "done", "")
			}
			f.put(values...)
		}
		for next < stored {
			add(5000)
		}
		for _, added := range []int{0, 100} {
			b.Run(fmt.Sprintf("names=%d/removed=%d", names, added), func(b *testing.B) {
				for b.Loop() {
					if added > 0 {
						b.StopTimer()
						add(added)
						b.StartTimer()
					}
					require.NoError(b, f.keeper.Pass(b.Context()))
				}
			})
		}
	}
}
