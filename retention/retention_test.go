package retention

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

type fixture struct {
	t         *testing.T
	log       *runlog.Log
	keeper    *Keeper
	now       time.Time
	notReady  error
	repeating bool
}

func newFixture(t *testing.T, limits Limits) *fixture {
	db, err := store.Open(t.TempDir(), runlog.Format)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(db.View(runlog.Check), db.Close())) })
	f := &fixture{t: t, now: time.UnixMilli(1788000000000)}
	f.log = &runlog.Log{DB: db, StallAfter: time.Minute, Now: func() time.Time { return f.now }}
	f.keeper = New(Config{
		Limits: limits, Log: f.log, Metrics: prometheus.NewRegistry(),
		Ready: func() error { return f.notReady }, Repeating: func() bool { return f.repeating },
	})
	return f
}

func run(id, status, parent string) *runlog.Value {
	return &runlog.Value{Key: wire.RunKey(id), Raw: fmt.Sprintf(`{"status":%q,"parentExecutionId":%q}`, status, parent)}
}

func node(id string, size int) *runlog.Value {
	return &runlog.Value{Key: wire.Key{ExecutionID: id, Seq: 1}, Raw: `{"r":"` + strings.Repeat("x", size) + `"}`}
}

func (f *fixture) write(fn func(*runlog.Writer)) {
	require.NoError(f.t, f.log.DB.Update(func(tx *bolt.Tx) error { return f.log.Write(tx, fn) }))
}

func (f *fixture) put(values ...*runlog.Value) {
	for i, v := range values {
		v.Order = i
		require.True(f.t, v.Parse())
	}
	f.write(func(w *runlog.Writer) { w.Put(values) })
}

// reach puts the stream position at a message that was sent so long ago.
func (f *fixture) reach(ago time.Duration) {
	require.NoError(f.t, f.log.DB.Update(func(tx *bolt.Tx) error {
		return store.WritePosition(tx, store.Position{Time: f.now.Add(-ago).UnixNano()})
	}))
}

// keptAfter lets time pass, with a pass every few seconds, and returns the runs that are left.
func (f *fixture) keptAfter(d time.Duration) (ids []string) {
	for end := f.now.Add(d); ; f.now = f.now.Add(10 * time.Second) {
		_, err := f.keeper.Pass(context.Background())
		require.NoError(f.t, err)
		if !f.now.Before(end) {
			break
		}
	}
	require.NoError(f.t, f.log.View(func(s *runlog.Snapshot) error {
		for run := range s.Runs() {
			ids = append(ids, string(run.ID))
		}
		return nil
	}))
	return ids
}

func TestTheTreeWrittenLongestAgoGoesWhole(t *testing.T) {
	f := newFixture(t, Limits{MaxRuns: 4})
	f.put(run("a", "done", ""), run("b", "done", ""), run("b1", "done", "b"), run("b2", "failed", "b1"), run("c", "done", ""), run("a1", "done", "a"))
	require.ElementsMatch(t, []string{"a", "a1", "c"}, f.keptAfter(0))
}

func TestOpenTreesAreSparedAndNotCounted(t *testing.T) {
	f := newFixture(t, Limits{MaxRuns: 2})
	f.put(run("parent", "running", ""), run("child", "done", "parent"), node("headless", 1), run("closed", "done", ""), run("openChild", "running", "closed"))
	for i := range 300 {
		f.put(run(fmt.Sprint(i), "done", ""))
	}
	require.ElementsMatch(t, []string{"parent", "child", "headless", "closed", "openChild", "298", "299"}, f.keptAfter(0))
}

func TestARunThatEndsFurtherOnInTheBacklogIsSpared(t *testing.T) {
	for name, finish := range map[string]func(*fixture){
		"its end is reached": func(f *fixture) { f.reach(time.Minute) },
		"nothing more comes": func(f *fixture) { f.now = f.now.Add(drainedAfter) },
	} {
		f := newFixture(t, Limits{MaxRuns: 2})
		ended := func(id string, ago time.Duration) *runlog.Value {
			return &runlog.Value{Key: wire.RunKey(id), Raw: fmt.Sprintf(`{"status":"done","endedAt":%d}`, f.now.Add(-ago).UnixMilli())}
		}
		f.reach(time.Hour)
		f.put(ended("long", 10*time.Minute), run("child", "done", "long"), ended("wrongClock", -time.Hour))
		f.put(ended("a", 2*time.Hour), ended("b", 2*time.Hour), ended("c", 2*time.Hour))
		require.ElementsMatch(t, []string{"long", "child", "b", "c"}, f.keptAfter(0), name)
		f.notReady = errors.New("valkey is down")
		require.Len(t, f.keptAfter(time.Minute), 4, name)
		f.notReady = nil
		finish(f)
		require.ElementsMatch(t, []string{"b", "c"}, f.keptAfter(0), name)
	}
}

func TestStalledTreesGoOnlyOnceTheWorkerHasBeenReady(t *testing.T) {
	f := newFixture(t, Limits{MaxRuns: 1})
	f.put(run("silent", "running", ""), run("done", "done", ""))
	f.notReady = errors.New("valkey is down")
	require.Len(t, f.keptAfter(5*time.Minute), 2)
	f.notReady = nil
	require.Len(t, f.keptAfter(50*time.Second), 2)
	require.Equal(t, []string{"done"}, f.keptAfter(10*time.Second))
}

func TestAFrozenProcessEvictsNoLiveRun(t *testing.T) {
	f := newFixture(t, Limits{MaxRuns: 1})
	f.keptAfter(2 * time.Minute)
	f.put(run("live", "running", ""), run("done", "done", ""))
	f.now = f.now.Add(time.Hour)
	require.Len(t, f.keptAfter(0), 2)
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
	f.put(run("a", "done", "b"), run("b", "done", "a"), run("tail", "done", "b"), run("self", "done", "self"), run("orphan", "done", "absent"), run("last", "done", ""))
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

func TestBytesAreLiveBytes(t *testing.T) {
	f := newFixture(t, Limits{MaxBytes: 250_000})
	for _, id := range []string{"a", "b", "c", "d"} {
		f.put(node(id, 100_000), run(id, "done", ""))
	}
	require.ElementsMatch(t, []string{"c", "d"}, f.keptAfter(0))
}

func TestAHugeTreeIsFinishedAfterAnInterruption(t *testing.T) {
	f := newFixture(t, Limits{MaxRuns: 2 * txWork})
	tree := []*runlog.Value{run("root", "done", "")}
	for i := range 2 * txWork {
		tree = append(tree, run(fmt.Sprintf("%05d", i), "done", "root"))
	}
	f.put(append(tree, run("other", "done", ""))...)
	interrupted := &pass{skip: map[uint64]bool{}}
	f.write(func(w *runlog.Writer) {
		interrupted.plan(w.Snapshot, f.keeper.config.Limits)
		removed := interrupted.step(w) + interrupted.step(w)
		require.Greater(t, removed, 2, "the limit holds already")
		require.Less(t, removed, len(tree))
	})
	require.Equal(t, []string{"other"}, f.keptAfter(0))
}

func TestEveryHundredthRunWakesTheKeeper(t *testing.T) {
	k := newFixture(t, Limits{}).keeper
	k.Saw(99)
	k.Saw(0)
	require.Empty(t, k.wake)
	k.Saw(3)
	require.Len(t, k.wake, 1)
}
