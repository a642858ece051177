package wire

import (
	"cmp"
	"slices"
	"time"
)

// GetTrend counts closed runs over time.
var GetTrend = Query[TrendRequest, Trend]{
	Name: "runTrend",
	Doc:  "Counts and durations of closed runs by hour or day and by workflow, for 400 days, whatever retention has removed.",
}

// The steps of a TimeRange. Days are those of UTC.
const (
	StepHour = "hour"
	StepDay  = "day"
)

const (
	// TrendDays is how far back closed runs are counted.
	TrendDays = 400
	// MaxSteps is the most hours or days in a TimeRange.
	MaxSteps = 1000
	// OtherWorkflows stands for the workflows that a limit on names leaves without figures of their own.
	OtherWorkflows = "(other)"

	day = 24 * time.Hour
)

// A TimeRange is a series of whole hours or days. Times are Unix milliseconds.
type TimeRange struct {
	Since int64  `json:"since,omitempty" jsonschema:"rounded down to a step; unless set, 24 hours or 30 days before until"`
	Until int64  `json:"until,omitempty" jsonschema:"not included, and rounded up to a step; now unless set"`
	Step  string `json:"step,omitempty" jsonschema:"hour or day (UTC); unless set, day if since is over a week before until"`
}

// StepMs is the length of a step.
func (r TimeRange) StepMs() int64 {
	if r.Step == StepDay {
		return day.Milliseconds()
	}
	return time.Hour.Milliseconds()
}

// Steps is the number of steps in a resolved range.
func (r TimeRange) Steps() int { return int((r.Until - r.Since) / r.StepMs()) }

// Resolve fills in the defaults and rounds to whole steps, or returns a bad_request.
// Resolving the result again changes nothing.
func (r TimeRange) Resolve(now time.Time) (TimeRange, error) {
	for _, ms := range []int64{r.Since, r.Until} {
		if ms != 0 && !IsUnixMillis(ms) {
			return r, Errorf(BadRequest, "since and until must be Unix milliseconds, not %d", ms)
		}
	}
	r.Until = cmp.Or(r.Until, now.UnixMilli()+1)
	if r.Since >= r.Until {
		return r, Errorf(BadRequest, "since must be before until, which is now unless set")
	}
	defaultSteps := int64(24)
	switch {
	case r.Step == StepDay, r.Step == "" && r.Since != 0 && r.Until-r.Since > (7*day+time.Hour).Milliseconds():
		r.Step, defaultSteps = StepDay, 30
	case r.Step == StepHour, r.Step == "":
		r.Step = StepHour
	default:
		return r, Errorf(BadRequest, "step must be hour or day, not %q", r.Step)
	}
	step := r.StepMs()
	r.Until = (r.Until + step - 1) / step * step
	r.Since = cmp.Or(r.Since/step*step, r.Until-defaultSteps*step)
	if r.Steps() > MaxSteps {
		return r, Errorf(BadRequest, "the range has %d %ss, and may have %d", r.Steps(), r.Step, MaxSteps)
	}
	return r, nil
}

// TrendRequest selects the runs to count, by when they ended.
type TrendRequest struct {
	TimeRange
	Workflow   string `json:"workflow,omitempty" jsonschema:"count only this workflow"`
	Limit      *int   `json:"limit,omitempty" jsonschema:"workflows to list: 50 unless set, at most 1000"`
	Histograms bool   `json:"histograms,omitempty" jsonschema:"give each tally's durations whole, beside the percentiles"`
}

// A Trend counts the runs that closed in a range, child runs included, each once.
type Trend struct {
	TimeRange
	Total     Tally           `json:"total"`
	Points    []Tally         `json:"points" jsonschema:"one for each step from since on"`
	Workflows []WorkflowTrend `json:"workflows" jsonschema:"the one with the most failed runs first, then the one with the most runs"`
	Partial   bool            `json:"partial,omitempty" jsonschema:"some workflows are not listed, or are in part counted as (other)"`
}

// A WorkflowTrend is one workflow's share of a Trend.
type WorkflowTrend struct {
	Workflow string `json:"workflow"`
	Tally
	TotalByStep  []int `json:"totalByStep"`
	FailedByStep []int `json:"failedByStep"`
}

// A Tally counts and times closed runs.
type Tally struct {
	Total     int `json:"total" jsonschema:"also counts runs that closed with a status of the runtime's own"`
	Done      int `json:"done"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`

	P50Ms     int64     `json:"p50Ms"`
	P95Ms     int64     `json:"p95Ms"`
	MaxMs     int64     `json:"maxMs"`
	Durations Histogram `json:"durations,omitzero" jsonschema:"only if the request asks for histograms"`
}

// Add adds other runs' counts and Durations. The percentiles are stale until Trend.Finish.
func (t *Tally) Add(other *Tally) {
	t.Total += other.Total
	t.Done += other.Done
	t.Failed += other.Failed
	t.Cancelled += other.Cancelled
	t.Durations.Merge(other.Durations)
}

// FailureRate is the failed share of the runs that are done or failed, from 0 to 1.
func (t *Tally) FailureRate() float64 { return RunCounts{Done: t.Done, Failed: t.Failed}.FailureRate() }

func (t *Tally) finish(keepHistogram bool) {
	t.P50Ms, t.P95Ms = t.Durations.Percentile(50).Milliseconds(), t.Durations.Percentile(95).Milliseconds()
	t.MaxMs = t.Durations.MaxMs
	if !keepHistogram {
		t.Durations = Histogram{}
	}
}

// CompareWorkflowTrends is the order of Trend.Workflows.
func CompareWorkflowTrends(a, b WorkflowTrend) int {
	return cmp.Or(b.Failed-a.Failed, b.Total-a.Total, cmp.Compare(a.Workflow, b.Workflow))
}

// Merge adds a trend of the same range, such as another partition's. Both must have their histograms.
func (t *Trend) Merge(other Trend) {
	t.Total.Add(&other.Total)
	for i := range min(len(t.Points), len(other.Points)) {
		t.Points[i].Add(&other.Points[i])
	}
	indexOf := make(map[string]int, len(t.Workflows))
	for i, w := range t.Workflows {
		indexOf[w.Workflow] = i
	}
	for _, w := range other.Workflows {
		i, known := indexOf[w.Workflow]
		if !known {
			t.Workflows = append(t.Workflows, w)
			continue
		}
		t.Workflows[i].Add(&w.Tally)
		addSteps(t.Workflows[i].TotalByStep, w.TotalByStep)
		addSteps(t.Workflows[i].FailedByStep, w.FailedByStep)
	}
	t.Partial = t.Partial || other.Partial
}

func addSteps(to, from []int) {
	for i := range min(len(to), len(from)) {
		to[i] += from[i]
	}
}

// Finish orders the workflows, keeps the first so many, and works out all percentiles from the histograms.
func (t *Trend) Finish(limit int, keepHistograms bool) {
	slices.SortFunc(t.Workflows, CompareWorkflowTrends)
	if len(t.Workflows) > limit {
		t.Workflows, t.Partial = t.Workflows[:limit], true
	}
	t.Total.finish(keepHistograms)
	for i := range t.Points {
		t.Points[i].finish(keepHistograms)
	}
	for i := range t.Workflows {
		t.Workflows[i].finish(keepHistograms)
	}
}

// Shrink keeps about the given share of Workflows.
func (t *Trend) Shrink(share float64) bool {
	n := len(t.Workflows)
	t.Workflows, t.Partial = t.Workflows[:int(float64(n)*share)], true
	return n > 0
}
