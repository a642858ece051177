package wire

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// Stats counts the retained runs.
type Stats struct {
	Executions RunCounts      `json:"executions"`
	Daily      []DayCounts    `json:"daily" jsonschema:"30 UTC days, oldest first"`
	ByWorkflow map[string]int `json:"byWorkflow"`
	Partial    bool           `json:"partial,omitempty" jsonschema:"byWorkflow holds only the workflows with the most runs, to fit a message"`
}

// Shrink keeps about the given share of ByWorkflow, those with the most runs.
func (s *Stats) Shrink(share float64) bool {
	names := slices.SortedFunc(maps.Keys(s.ByWorkflow), func(a, b string) int {
		return cmp.Or(s.ByWorkflow[b]-s.ByWorkflow[a], cmp.Compare(a, b))
	})
	for _, name := range names[int(float64(len(names))*share):] {
		delete(s.ByWorkflow, name)
	}
	s.Partial = true
	return len(names) > 0
}

// RunCounts counts runs by status. A stalled run is also counted under its status.
type RunCounts struct {
	Total     int `json:"total"`
	Running   int `json:"running"`
	Waiting   int `json:"waiting"`
	Done      int `json:"done"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
	Stalled   int `json:"stalled"`
}

// Add adds other counts to c.
func (c *RunCounts) Add(other RunCounts) {
	c.Total += other.Total
	c.Running += other.Running
	c.Waiting += other.Waiting
	c.Done += other.Done
	c.Failed += other.Failed
	c.Cancelled += other.Cancelled
	c.Stalled += other.Stalled
}

// FailureRate is the failed share of the runs that are done or failed, from 0 to 1.
func (c RunCounts) FailureRate() float64 { return float64(c.Failed) / float64(max(1, c.Done+c.Failed)) }

// DayCounts counts the runs that started on one UTC day.
type DayCounts struct {
	Date      string `json:"date"`
	Total     int    `json:"total"`
	Done      int    `json:"done"`
	Failed    int    `json:"failed"`
	Cancelled int    `json:"cancelled,omitempty"`
}

// Add counts more runs on the day.
func (d *DayCounts) Add(other DayCounts) {
	d.Total += other.Total
	d.Done += other.Done
	d.Failed += other.Failed
	d.Cancelled += other.Cancelled
}

// WorkflowStatsRequest selects the runs to count.
type WorkflowStatsRequest struct {
	Since int64 `json:"since,omitempty" jsonschema:"count only runs that started at or after this Unix millisecond"`
}

// WorkflowStats describes the retained runs of each workflow.
type WorkflowStats struct {
	Workflows       []WorkflowStat `json:"workflows" jsonschema:"the one with the most runs first"`
	OldestStartedAt int64          `json:"oldestStartedAt,omitempty" jsonschema:"the start of the oldest retained run, whatever since says"`
	Partial         bool           `json:"partial,omitempty" jsonschema:"the workflows with the fewest runs were left out, to fit a message"`
}

// A WorkflowStat describes the runs of one workflow.
type WorkflowStat struct {
	Workflow string `json:"workflow"`
	RunCounts
	Durations Histogram `json:"durations" jsonschema:"of the closed runs"`
}

// Merge adds the figures of other runs, such as another partition's, and puts Workflows in order.
func (s *WorkflowStats) Merge(other WorkflowStats) {
	indexOf := make(map[string]int, len(s.Workflows))
	for i, w := range s.Workflows {
		indexOf[w.Workflow] = i
	}
	for _, w := range other.Workflows {
		i, ok := indexOf[w.Workflow]
		if !ok {
			i = len(s.Workflows)
			s.Workflows = append(s.Workflows, WorkflowStat{Workflow: w.Workflow})
		}
		s.Workflows[i].Add(w.RunCounts)
		s.Workflows[i].Durations.Merge(w.Durations)
	}
	slices.SortFunc(s.Workflows, func(a, b WorkflowStat) int {
		return cmp.Or(b.Total-a.Total, cmp.Compare(a.Workflow, b.Workflow))
	})
	if other.OldestStartedAt != 0 && (s.OldestStartedAt == 0 || other.OldestStartedAt < s.OldestStartedAt) {
		s.OldestStartedAt = other.OldestStartedAt
	}
	s.Partial = s.Partial || other.Partial
}

// Shrink keeps about the given share of Workflows, those with the most runs.
func (s *WorkflowStats) Shrink(share float64) bool {
	n := len(s.Workflows)
	s.Workflows, s.Partial = s.Workflows[:int(float64(n)*share)], true
	return n > 0
}

// A Histogram counts durations. Its percentiles are right to within 5%, also after a Merge.
type Histogram struct {
	Count   int      `json:"count"`
	MaxMs   int64    `json:"maxMs"`
	Buckets []Bucket `json:"buckets,omitempty" jsonschema:"shortest first"`
}

// A Bucket counts the durations that round to Ms at two significant digits.
type Bucket struct {
	Ms    int64 `json:"ms"`
	Count int   `json:"count"`
}

// Observe counts one duration in milliseconds.
func (h *Histogram) Observe(ms int64) {
	ms = min(max(ms, 0), int64(math.MaxInt64/2/time.Millisecond))
	unit := int64(1)
	for ms >= 100*unit {
		unit *= 10
	}
	h.MaxMs = max(h.MaxMs, ms)
	ms = (ms + unit/2) / unit * unit
	i, _ := slices.BinarySearchFunc(h.Buckets, ms, func(b Bucket, ms int64) int { return cmp.Compare(b.Ms, ms) })
	h.addAt(i, Bucket{ms, 1})
}

// Merge adds another histogram's durations.
func (h *Histogram) Merge(other Histogram) {
	h.MaxMs = max(h.MaxMs, other.MaxMs)
	// Both lists are in order, so one pass finds every place.
	i := 0
	for _, b := range other.Buckets {
		for i < len(h.Buckets) && h.Buckets[i].Ms < b.Ms {
			i++
		}
		h.addAt(i, b)
	}
}

func (h *Histogram) addAt(i int, b Bucket) {
	if i == len(h.Buckets) || h.Buckets[i].Ms != b.Ms {
		h.Buckets = slices.Insert(h.Buckets, i, Bucket{Ms: b.Ms})
	}
	h.Buckets[i].Count += b.Count
	h.Count += b.Count
}

// Percentile is the duration that p percent of the runs did not exceed: 50 gives the median.
// It is zero for an empty histogram.
func (h Histogram) Percentile(p float64) time.Duration {
	rank := int(math.Ceil(p * float64(h.Count) / 100))
	for _, b := range h.Buckets {
		rank -= b.Count
		if rank <= 0 {
			return time.Duration(min(b.Ms, h.MaxMs)) * time.Millisecond
		}
	}
	return time.Duration(h.MaxMs) * time.Millisecond
}
