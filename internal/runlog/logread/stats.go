package logread

import (
	"context"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

const (
	statsDays = 30
	day       = 24 * time.Hour
)

// count is one run as counts.
func count(s *runlog.Snapshot, run *runlog.Summary) wire.RunCounts {
	one := wire.RunCounts{Total: 1}
	switch string(run.Status) {
	case wire.Running:
		one.Running = 1
	case wire.Done:
		one.Done = 1
	case wire.Failed:
		one.Failed = 1
	}
	if run.Open() && s.Stalled(run) {
		one.Stalled = 1
	}
	return one
}

// byWorkflow gathers figures by the name of a workflow. It allocates only for a new name.
type byWorkflow map[string]*wire.WorkflowStat

func (m byWorkflow) of(workflow []byte) *wire.WorkflowStat {
	stat := m[string(workflow)]
	if stat == nil {
		stat = &wire.WorkflowStat{Workflow: strings.ToValidUTF8(string(workflow), "\uFFFD")}
		m[string(workflow)] = stat
	}
	return stat
}

// Stats counts the runs by status, by the day on which they started and by workflow.
func (r *Reader) Stats(context.Context, wire.Empty) (wire.Stats, error) {
	stats := wire.Stats{Daily: make([]wire.DayCounts, statsDays), ByWorkflow: map[string]int{}}
	workflows := byWorkflow{}
	err := r.log.View(func(s *runlog.Snapshot) error {
		first := s.Now.UTC().Truncate(day).AddDate(0, 0, 1-statsDays)
		for i := range stats.Daily {
			stats.Daily[i].Date = first.AddDate(0, 0, i).Format(time.DateOnly)
		}
		from, until := first.UnixMilli(), first.AddDate(0, 0, statsDays).UnixMilli()
		for run := range s.Runs() {
			one := count(s, run)
			stats.Executions.Add(one)
			if len(run.Workflow) > 0 {
				workflows.of(run.Workflow).Total++
			}
			if from <= run.StartedAt && run.StartedAt < until {
				d := &stats.Daily[(run.StartedAt-from)/day.Milliseconds()]
				d.Total, d.Done, d.Failed = d.Total+1, d.Done+one.Done, d.Failed+one.Failed
			}
		}
		return nil
	})
	for _, stat := range workflows {
		stats.ByWorkflow[stat.Workflow] += stat.Total
	}
	return stats, err
}

// WorkflowStats counts and times the runs of each workflow.
func (r *Reader) WorkflowStats(_ context.Context, req wire.WorkflowStatsRequest) (wire.WorkflowStats, error) {
	var found wire.WorkflowStats
	workflows := byWorkflow{}
	err := r.log.View(func(s *runlog.Snapshot) error {
		for run := range s.Runs() {
			if run.StartedAt > 0 {
				found.OldestStartedAt = run.StartedAt
			}
			if len(run.Workflow) == 0 || req.Since != 0 && run.StartedAt < req.Since {
				continue
			}
			stat := workflows.of(run.Workflow)
			stat.Add(count(s, run))
			if ms, known := duration(run); known && !run.Open() {
				stat.Durations.Observe(ms)
			}
		}
		return nil
	})
	for _, stat := range workflows {
		found.Workflows = append(found.Workflows, *stat)
	}
	stats := wire.WorkflowStats{Workflows: []wire.WorkflowStat{}}
	stats.Merge(found)
	return stats, err
}
