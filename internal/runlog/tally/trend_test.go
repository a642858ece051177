package tally

import (
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

func TestTrendIsThatOfTheRunsWhateverIsRepeatedOrRemoved(t *testing.T) {
	t.Parallel()
	f, random := newFixture(t), rand.New(rand.NewPCG(3, 4))
	type run struct {
		workflow, status string
		endedAt, tookMs  int64
	}
	var runs []run
	value := func(i int) *runlog.Value {
		return closed(fmt.Sprint(i), runs[i].workflow, runs[i].status, runs[i].endedAt, runs[i].tookMs)
	}
	for range 10 {
		var values []*runlog.Value
		for range 100 {
			runs = append(runs, run{
				fmt.Sprint("w", random.IntN(4)), []string{wire.Done, wire.Failed, "canceled", "skipped"}[random.IntN(4)],
				f.ago(time.Duration(random.IntN(72*60)) * time.Minute), random.Int64N(1 << random.IntN(24)),
			})
			values = append(values, value(len(runs)-1))
		}
		f.put(values...)
		repeated := random.IntN(len(runs))
		f.put(value(repeated))
		f.remove(fmt.Sprint(repeated))
		f.put(value(repeated))
	}
	for _, req := range []wire.TrendRequest{
		{}, {Workflow: "w2"}, {TimeRange: wire.TimeRange{Step: wire.StepDay}},
		{TimeRange: wire.TimeRange{Since: f.ago(50 * time.Hour), Until: f.ago(10 * time.Hour)}},
	} {
		req.Histograms = true
		got := f.trend(req)
		want := wire.Trend{TimeRange: got.TimeRange, Points: make([]wire.Tally, got.Steps())}
		for _, r := range runs {
			if r.endedAt < got.Since || r.endedAt >= got.Until || req.Workflow != "" && req.Workflow != r.workflow {
				continue
			}
			one := wire.WorkflowTrend{Workflow: r.workflow, TotalByStep: make([]int, got.Steps()), FailedByStep: make([]int, got.Steps())}
			one.Tally = map[string]wire.Tally{wire.Done: {Done: 1}, wire.Failed: {Failed: 1}, "canceled": {Cancelled: 1}}[r.status]
			one.Total = 1
			one.Durations.Observe(r.tookMs)
			step := (r.endedAt - got.Since) / got.StepMs()
			one.TotalByStep[step], one.FailedByStep[step] = 1, one.Failed
			want.Points[step].Add(&one.Tally)
			want.Merge(wire.Trend{Total: one.Tally, Workflows: []wire.WorkflowTrend{one}})
		}
		want.Finish(wire.DefaultLimit, true)
		require.NotZero(t, got.Total.Failed)
		require.Equal(t, want, got)
	}
}

func TestRunsWithWrongClocksCountWhenTheyArrive(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(
		closed("seconds", "w", wire.Failed, f.now.Unix(), 5),
		closed("microseconds", "w", wire.Failed, f.now.UnixMicro(), 5),
		closed("next year", "w", wire.Failed, f.ago(-365*days.length), 5),
		closed("years ago", "w", wire.Failed, f.ago(900*days.length), 5),
		closed("negative", "w", wire.Failed, -1, 5),
		entry("no times", wire.RunSeq, `{"workflow":"w","status":"failed"}`),
	)
	latest := f.trend(wire.TrendRequest{}).Points[23]
	require.Equal(t, 6, latest.Failed)
	require.EqualValues(t, 5, latest.MaxMs)
}

func (f *fixture) rowCount() (rows int) {
	require.NoError(f.t, f.Log.View(func(s *runlog.Snapshot) error {
		rows = s.WorkflowCounts().Len()
		return nil
	}))
	return rows
}

func TestFourHundredDaysAreKeptThroughAJumpOfTheClock(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for range 5 {
		f.now = f.now.Add(100 * days.length)
		var values []*runlog.Value
		for hour := range 2400 {
			at := f.ago(time.Duration(hour) * time.Hour)
			values = append(values, closed(fmt.Sprint(at), "w", wire.Done, at, 1))
		}
		f.put(values...)
	}
	require.Equal(t, hours.keptPeriods()+days.keptPeriods(), f.rowCount())

	today := f.now
	f.now = today.AddDate(10, 0, 0)
	f.put(closed("from the future", "w", wire.Done, f.ago(0), 1))
	f.now = today
	oldest := wire.TimeRange{Since: f.ago(400 * days.length), Until: f.ago(399 * days.length)}
	require.Equal(t, 25, f.trend(wire.TrendRequest{TimeRange: oldest}).Total.Total)
	year := f.trend(wire.TrendRequest{TimeRange: wire.TimeRange{Since: oldest.Since}})
	require.Equal(t, 400*24+13, year.Total.Total)
}

func TestAFloodOfNamesIsBoundedAndSparesTheWorkflowsThatRepeat(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for round := range 6 {
		var values []*runlog.Value
		for i := range 900 {
			id := fmt.Sprint(round, "-", i)
			workflow := id + strings.Repeat("é", 200)
			if round > 1 && i < 2 {
				workflow = "real"
			}
			values = append(values, closed(id, workflow, wire.Done, f.ago(0), 1))
		}
		f.put(values...)
	}
	require.LessOrEqual(t, f.rowCount(), hours.maxNames+days.maxNames)
	for _, step := range []string{wire.StepHour, wire.StepDay} {
		trend := f.trend(wire.TrendRequest{TimeRange: wire.TimeRange{Step: step}, Limit: new(3)})
		require.True(t, trend.Partial)
		require.Equal(t, 6*900, trend.Total.Total)
		require.Equal(t, wire.OtherWorkflows, trend.Workflows[0].Workflow)
		require.Equal(t, "real", trend.Workflows[1].Workflow)
		require.Equal(t, 8, trend.Workflows[1].Total)
		require.LessOrEqual(t, len(trend.Workflows[2].Workflow), maxNameBytes)
	}
}

func TestALongNameIsFoundByItself(t *testing.T) {
	t.Parallel()
	f, long := newFixture(t), strings.Repeat("path/", 100)
	f.put(closed("a", long+"a", wire.Failed, f.ago(0), 1), closed("b", long+"b", wire.Failed, f.ago(0), 1))
	require.Equal(t, 1, f.trend(wire.TrendRequest{Workflow: long + "a"}).Total.Total)
	listed := f.trend(wire.TrendRequest{}).Workflows[0].Workflow
	require.Equal(t, 1, f.failures(wire.FailuresRequest{Workflow: listed}).TotalCount)
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for cause, r := range map[string]wire.TimeRange{
		"Unix milliseconds": {Since: f.now.Unix()},
		"before until":      {Since: f.ago(-time.Hour)},
		"hour or day":       {Step: "week"},
		"may have 1000":     {Since: f.ago(50 * days.length), Step: wire.StepHour},
	} {
		_, err := f.Trend(t.Context(), wire.TrendRequest{TimeRange: r})
		require.ErrorContains(t, err, cause)
		require.True(t, wire.HasCode(err, wire.BadRequest))
	}
	_, err := f.Failures(t.Context(), wire.FailuresRequest{IDs: []string{"abc"}})
	require.ErrorContains(t, err, "12 hexadecimal digits")
}

func TestTheMigrationCountsTheRunsOfVersion1Once(t *testing.T) {
	t.Parallel()
	packed, err := os.Open("../testdata/version1.db.gz")
	require.NoError(t, err)
	defer packed.Close()
	unpacker, err := gzip.NewReader(packed)
	require.NoError(t, err)
	file, err := io.ReadAll(unpacker)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(LogFormat.Path(dir), file, 0o600))

	f := openFixture(t, dir)
	f.now = time.UnixMilli(1788000000000).Add(time.Hour)
	f.put(entry("child", wire.RunSeq, `{"workflow":"c","status":"failed","parentExecutionId":"long"}`))
	require.Equal(t, wire.Tally{Total: 5, Done: 3, Failed: 1, Cancelled: 1}, f.trend(wire.TrendRequest{}).Total)
	groups := f.failures(wire.FailuresRequest{}).Items
	require.Len(t, groups, 1)
	require.Equal(t, "child", groups[0].Example.ID)
	require.EqualValues(t, 1788000000000, groups[0].FirstAt)
}
