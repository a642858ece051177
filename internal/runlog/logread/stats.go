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

// countsOf returns what one run adds to the counts.
func countsOf(s *runlog.Snapshot, run *runlog.Summary) wire.RunCounts {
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
	counts  []runlog.WorkflowCount
}

func (c *workflowCounter) add(workflow []byte) {
	i, known := c.indexOf[string(workflow)]
	if !known {
		if c.indexOf == nil {
			c.indexOf = map[string]int{}
		}
		name := string(workflow)
		i = len(c.counts)
		c.indexOf[name], c.counts = i, append(c.counts, runlog.WorkflowCount{Workflow: name})
	}
	c.counts[i].Runs++
}

// busiest returns the n workflows with the most runs, and whether there are others. It reorders counts.
func busiest(counts []runlog.WorkflowCount, n int) (_ []runlog.WorkflowCount, others bool) {
	if len(counts) <= n {
		return counts, false
	}
	slices.SortFunc(counts, func(a, b runlog.WorkflowCount) int {
		if a.Runs != b.Runs {
			return b.Runs - a.Runs
		}
		return strings.Compare(a.Workflow, b.Workflow)
	})
	return counts[:n], true
}

// Stats counts the runs by status, by the day on which they started and by workflow. The log keeps these
// counts as entries arrive. Only the open runs are read, to see which have stalled.
func (r *Reader) Stats(_ context.Context, _ wire.Empty) (wire.Stats, error) {
	stats := wire.Stats{Daily: make([]wire.DayCounts, statsDays), ByWorkflow: map[string]int{}}
	err := r.log.View(func(s *runlog.Snapshot) error {
		counts := s.Counts()
		stats.Executions = counts.All
		stats.Executions.Stalled = s.StalledCount()
		for i := range stats.Daily {
			date := s.Now.UTC().Truncate(day).AddDate(0, 0, i+1-statsDays)
			on := counts.ByDay[date.UnixMilli()]
			stats.Daily[i] = wire.DayCounts{
				Date: date.Format(time.DateOnly), Total: on.Total, Done: on.Done, Failed: on.Failed, Cancelled: on.Cancelled,
			}
		}
		counts.ByWorkflow, stats.Partial = busiest(counts.ByWorkflow, maxCountedWorkflows)
		for _, w := range counts.ByWorkflow {
			stats.ByWorkflow[workflowName(w.Workflow)] += w.Runs
		}
		return nil
	})
	return stats, err
}

// WorkflowStats counts and times the runs of each workflow.
func (r *Reader) WorkflowStats(ctx context.Context, req wire.WorkflowStatsRequest) (wire.WorkflowStats, error) {
	d := describer{since: req.Since, workflows: map[string]*wire.WorkflowStat{}}
	err := r.scanRuns(ctx, func(s *runlog.Snapshot, runs iter.Seq[*runlog.Summary]) {
		d.oldest = oldestStart(s)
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

// oldestStart passes over the runs without a start, and those whose times are in another unit.
func oldestStart(s *runlog.Snapshot) int64 {
	for _, from := range []int64{1, wire.MinUnixMillis} {
		first := s.FirstStartFrom(from)
		if !wire.InOtherUnit(first) {
			return first
		}
	}
	return 0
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
		if d.since != 0 && run.StartedAt < d.since {
			break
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
		stat.Add(countsOf(s, run))
		if ms, known := run.Duration(); known && !run.Open() {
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
	kept, _ := busiest(counter.counts, maxDescribedWorkflows)
	for _, w := range kept {
		d.start(w.Workflow)
	}
	d.onlyKnown = true
}
