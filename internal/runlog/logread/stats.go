package logread

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

const (
	statsDays = 30
	day       = 24 * time.Hour
	// A runtime may give every run a workflow name of its own. These bound the memory that a reply then
	// takes: they are how many workflows Stats counts and WorkflowStats describes, those with the most runs.
	maxCountedWorkflows   = 50_000
	maxDescribedWorkflows = 10_000
)

// count is one run as counts.
func count(s *runlog.Snapshot, run *runlog.Summary) wire.RunCounts {
	one := wire.RunCounts{Total: 1}
	switch string(run.Status) {
	case wire.Running:
		one.Running = 1
	case wire.Waiting:
		one.Waiting = 1
	case wire.Done:
		one.Done = 1
	case wire.Failed:
		one.Failed = 1
	case wire.Cancelled:
		one.Cancelled = 1
	}
	if run.Open() && s.Stalled(run) {
		one.Stalled = 1
	}
	return one
}

func workflowName(workflow string) string { return strings.ToValidUTF8(workflow, "\uFFFD") }

// A workflowCounter counts runs by their workflow. It allocates only for a new name.
type workflowCounter struct {
	indexOf map[string]int
	counts  []workflowCount
}

type workflowCount struct {
	workflow string
	runs     int
}

func (c *workflowCounter) add(workflow []byte) {
	i, known := c.indexOf[string(workflow)]
	if !known {
		if c.indexOf == nil {
			c.indexOf = map[string]int{}
		}
		name := string(workflow)
		i = len(c.counts)
		c.indexOf[name], c.counts = i, append(c.counts, workflowCount{workflow: name})
	}
	c.counts[i].runs++
}

// busiest returns the n workflows with the most runs, and whether there are others. It ends the counting.
func (c *workflowCounter) busiest(n int) (counts []workflowCount, others bool) {
	if len(c.counts) <= n {
		return c.counts, false
	}
	slices.SortFunc(c.counts, func(a, b workflowCount) int {
		if a.runs != b.runs {
			return b.runs - a.runs
		}
		return strings.Compare(a.workflow, b.workflow)
	})
	return c.counts[:n], true
}

// Stats counts the runs by status, by the day on which they started and by workflow.
func (r *Reader) Stats(ctx context.Context, _ wire.Empty) (wire.Stats, error) {
	stats := wire.Stats{Daily: make([]wire.DayCounts, statsDays), ByWorkflow: map[string]int{}}
	err := r.scanRuns(ctx, func(s *runlog.Snapshot, runs iter.Seq[*runlog.Summary]) {
		first := s.Now.UTC().Truncate(day).AddDate(0, 0, 1-statsDays)
		for i := range stats.Daily {
			stats.Daily[i].Date = first.AddDate(0, 0, i).Format(time.DateOnly)
		}
		from, until := first.UnixMilli(), first.AddDate(0, 0, statsDays).UnixMilli()
		var workflows workflowCounter
		for run := range runs {
			one := count(s, run)
			stats.Executions.Add(one)
			if len(run.Workflow) > 0 {
				workflows.add(run.Workflow)
			}
			if from <= run.StartedAt && run.StartedAt < until {
				onDay := wire.DayCounts{Total: 1, Done: one.Done, Failed: one.Failed, Cancelled: one.Cancelled}
				stats.Daily[(run.StartedAt-from)/day.Milliseconds()].Add(onDay)
			}
		}
		var busiest []workflowCount
		busiest, stats.Partial = workflows.busiest(maxCountedWorkflows)
		for _, w := range busiest {
			stats.ByWorkflow[workflowName(w.workflow)] += w.runs
		}
	})
	return stats, err
}

// WorkflowStats counts and times the runs of each workflow.
func (r *Reader) WorkflowStats(ctx context.Context, req wire.WorkflowStatsRequest) (wire.WorkflowStats, error) {
	d := describer{since: req.Since, workflows: map[string]*wire.WorkflowStat{}}
	err := r.scanRuns(ctx, func(s *runlog.Snapshot, runs iter.Seq[*runlog.Summary]) {
		if !d.describe(s, runs) {
			d.keepBusiest(runs)
			d.describe(s, runs)
		}
	})
	found := wire.WorkflowStats{OldestStartedAt: d.oldest, Partial: d.onlyKnown}
	for _, stat := range d.workflows {
		found.Workflows = append(found.Workflows, *stat)
	}
	stats := wire.WorkflowStats{Workflows: []wire.WorkflowStat{}}
	stats.Merge(found)
	return stats, err
}

// A describer gathers the figures of WorkflowStats.
type describer struct {
	since, oldest int64
	workflows     map[string]*wire.WorkflowStat
	// onlyKnown passes over the workflows that are not in workflows.
	onlyKnown bool
}

func (d *describer) includes(run *runlog.Summary) bool {
	return len(run.Workflow) > 0 && (d.since == 0 || run.StartedAt >= d.since)
}

// describe gives up, and reports false, once it meets too many workflows.
func (d *describer) describe(s *runlog.Snapshot, runs iter.Seq[*runlog.Summary]) bool {
	for run := range runs {
		if run.StartedAt > 0 && !wire.InOtherUnit(run.StartedAt) {
			d.oldest = run.StartedAt
		}
		stat := d.workflows[string(run.Workflow)]
		if !d.includes(run) || stat == nil && d.onlyKnown {
			continue
		}
		if stat == nil {
			if len(d.workflows) == maxDescribedWorkflows {
				return false
			}
			stat = d.start(string(run.Workflow))
		}
		stat.Add(count(s, run))
		if ms, known := duration(run); known && !run.Open() {
			stat.Durations.Observe(ms)
		}
	}
	return true
}

func (d *describer) start(workflow string) *wire.WorkflowStat {
	d.workflows[workflow] = &wire.WorkflowStat{Workflow: workflowName(workflow)}
	return d.workflows[workflow]
}

// keepBusiest starts again, with only the workflows that have the most runs.
func (d *describer) keepBusiest(runs iter.Seq[*runlog.Summary]) {
	var counter workflowCounter
	for run := range runs {
		if d.includes(run) {
			counter.add(run.Workflow)
		}
	}
	clear(d.workflows)
	busiest, _ := counter.busiest(maxDescribedWorkflows)
	for _, w := range busiest {
		d.start(w.workflow)
	}
	d.onlyKnown = true
}
