package tally

import (
	"context"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A Reader answers queries from one log's counts.
type Reader struct{ Log *runlog.Log }

// Trend counts and times the closed runs of a range.
func (r Reader) Trend(ctx context.Context, req wire.TrendRequest) (trend wire.Trend, err error) {
	_, limit, err := wire.Paging{Limit: req.Limit}.Window()
	if err != nil {
		return trend, err
	}
	trend.TimeRange, err = req.Resolve(r.Log.Now())
	if err != nil {
		return trend, err
	}
	err = r.Log.View(func(s *runlog.Snapshot) error {
		t := trendReader{Trend: &trend, table: workflowTable(s), only: workflowName(req.Workflow)}
		t.chooseWorkflows(limit)
		if err := ctx.Err(); err != nil {
			return err
		}
		t.addRows()
		return nil
	})
	trend.Finish(limit, req.Histograms)
	return trend, err
}

// A trendReader reads the rows twice, so that only the listed workflows take memory for each step.
type trendReader struct {
	*wire.Trend
	table table
	// only is the one workflow to count, or "".
	only string
}

func (t *trendReader) includes(stored storedRow) bool {
	return t.only == "" || string(stored.name) == t.only
}

func (t *trendReader) chooseWorkflows(limit int) {
	type counts struct{ total, failed int }
	byName := map[string]*counts{}
	var r row
	for stored := range t.table.rows(t.TimeRange) {
		t.Partial = t.Partial || string(stored.name) == wire.OtherWorkflows
		if !t.includes(stored) {
			continue
		}
		if _, ok := r.decodeCounts(stored.value); !ok {
			t.Partial = true
			continue
		}
		sum := byName[string(stored.name)]
		if sum == nil {
			sum = new(counts)
			byName[string(stored.name)] = sum
		}
		sum.total, sum.failed = sum.total+r.Total, sum.failed+r.Failed
	}
	best := []wire.WorkflowTrend{}
	keepBest := func() {
		slices.SortFunc(best, wire.CompareWorkflowTrends)
		best = best[:min(limit, len(best))]
	}
	for name, sum := range byName {
		best = append(best, wire.WorkflowTrend{Workflow: name, Tally: wire.Tally{Total: sum.total, Failed: sum.failed}})
		if len(best) > 2*limit {
			keepBest()
		}
	}
	keepBest()
	t.Workflows, t.Partial = best, t.Partial || len(byName) > limit
}

func (t *trendReader) addRows() {
	t.Points = make([]wire.Tally, t.Steps())
	listed := make(map[string]*wire.WorkflowTrend, len(t.Workflows))
	for i := range t.Workflows {
		w := &t.Workflows[i]
		w.Tally, w.TotalByStep, w.FailedByStep = wire.Tally{}, make([]int, t.Steps()), make([]int, t.Steps())
		listed[w.Workflow] = w
	}
	var r row
	for stored := range t.table.rows(t.TimeRange) {
		if !t.includes(stored) || !r.decode(stored.value) {
			continue
		}
		t.Points[stored.step].Add(&r.Tally)
		if w := listed[string(stored.name)]; w != nil {
			w.Add(&r.Tally)
			w.TotalByStep[stored.step], w.FailedByStep[stored.step] = r.Total, r.Failed
		}
	}
	for i := range t.Points {
		t.Total.Add(&t.Points[i])
	}
}
