package tally

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// withMetrics returns a function that gives rpdag_runs_total by "workflow status".
func (f *fixture) withMetrics(maxNames int) (*Metrics, func() map[string]float64) {
	registry := prometheus.NewRegistry()
	m := NewMetrics(registry, maxNames)
	f.Log.AfterPut = func(w *runlog.Writer, stored *runlog.Stored) error {
		m.AfterPut(w, stored)
		return Count(w, stored)
	}
	return m, func() map[string]float64 {
		families, err := registry.Gather()
		require.NoError(f.t, err)
		durations, runs := families[0].Metric, families[1].Metric
		require.LessOrEqual(f.t, len(durations), maxNames+1)
		require.Len(f.t, runs, 4*len(durations))
		values := map[string]float64{}
		for _, series := range runs {
			values[series.Label[1].GetValue()+" "+series.Label[0].GetValue()] = series.Counter.GetValue()
		}
		return values
	}
}

func TestMetricsBoundNamesAndLeaveRoomForWorkflowsThatRepeat(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, runs := f.withMetrics(4)
	ids := 0
	fail := func(workflows ...string) {
		var values []*runlog.Value
		for _, workflow := range workflows {
			ids++
			values = append(values, closed(fmt.Sprint(ids), workflow, wire.Failed, f.ago(0), 1))
		}
		f.put(values...)
	}
	fail("j1", "j2", "j3", "j4", "j5", "j6")
	fail("a", "a", "b", "b", "c", "c")
	require.Subset(t, runs(), map[string]float64{"a failed": 1, "b failed": 1, "(other) failed": 8})

	f.now = f.now.Add(idleAfter - time.Minute)
	fail("a")
	f.now = f.now.Add(time.Minute)
	fail("c")
	require.Subset(t, runs(), map[string]float64{"a failed": 2, "c failed": 1})
	require.NotContains(t, runs(), "b failed")
}

func TestMetricsCountOnlyWhatIsCommitted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	m, runs := f.withMetrics(10)
	working := f.Log.AfterPut
	f.Log.AfterPut = func(w *runlog.Writer, stored *runlog.Stored) error {
		m.AfterPut(w, stored)
		return errors.New("the disk is full")
	}
	run := entry("a", wire.RunSeq, "{\"workflow\":\"w\xff\",\"status\":\"skipped\"}")
	require.True(t, run.Parse())
	require.Error(t, f.Log.Update(func(w *runlog.Writer) { w.Put([]*runlog.Value{run}) }))
	f.Log.AfterPut = working
	f.put(run)
	require.Subset(t, runs(), map[string]float64{"w\uFFFD other": 1})
}

func TestMetricsStartAtZeroForTheWorkflowsThatRanBefore(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(closed("a", "nightly", wire.Done, f.ago(20*time.Hour), 1))
	m, runs := f.withMetrics(10)
	require.NoError(t, m.Expect(t.Context(), f.Reader))
	require.Subset(t, runs(), map[string]float64{"nightly failed": 0, "nightly done": 0})
}
