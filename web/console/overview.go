package console

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/query"
)

const (
	rankedWorkflows = 5
	latestRejects   = 3
)

type overviewPage struct {
	// LogError is why there are no figures on runs. The worker's health is shown all the more.
	LogError         string
	Runs             wire.RunCounts
	Oldest           time.Time
	Reach            string
	Days             []day
	BusiestDay       int
	Slowest, Failing []workflowRow

	Status  wire.Status
	Queued  int
	Rejects wire.Page[wire.Reject]
}

// A day is one column of the chart, with its heights as SVG coordinates.
type day struct {
	wire.DayCounts
	Label                                   string
	Height, Closed, DoneOrFailed, FailedBar string
	// Beyond marks a day before the oldest retained run, of which nothing is known.
	Beyond bool
}

type workflowRow struct {
	wire.WorkflowStat
	P50, P95 time.Duration
}

func (c *Console) overview(r *request) (_ page, err error) {
	data := overviewPage{Queued: c.Outbox.Len()}
	if data.Status, err = query.Ask(r.ctx, c.Table, wire.GetStatus, wire.Empty{}); err != nil {
		return page{}, err
	}
	if err := c.addRunFigures(r, &data); err != nil {
		data.LogError = err.Error()
	}
	if data.Rejects, err = query.Ask(r.ctx, c.Table, wire.ListRejects, wire.Paging{Limit: new(latestRejects)}); err != nil {
		data.LogError = cmp.Or(data.LogError, err.Error())
	}
	return page{template: "overview", Title: "Overview", Section: "overview", Data: &data, LiveURL: r.with(), Problems: data.Status.Problems}, nil
}

func (c *Console) addRunFigures(r *request, data *overviewPage) error {
	stats, err := query.Ask(r.ctx, c.Table, wire.GetStats, wire.Empty{})
	if err != nil {
		return err
	}
	workflows, err := query.Ask(r.ctx, c.Table, wire.GetWorkflowStats, wire.WorkflowStatsRequest{})
	if err != nil {
		return err
	}
	data.Runs, data.Oldest = stats.Executions, present.Moment(workflows.OldestStartedAt)
	data.Reach = reach(r.now.Sub(data.Oldest))
	data.Days, data.BusiestDay = chart(stats.Daily, data.Oldest)
	data.Slowest, data.Failing = rank(workflows.Workflows)
	return nil
}

func reach(d time.Duration) string {
	switch hours := int(d.Hours()); {
	case hours >= 48:
		return plural(hours/24, "day", "days")
	case hours >= 2:
		return plural(hours, "hour", "hours")
	case d >= time.Minute:
		return plural(int(d.Minutes()), "minute", "minutes")
	}
	return "less than a minute"
}

func chart(counts []wire.DayCounts, oldest time.Time) (days []day, busiest int) {
	for _, d := range counts {
		busiest = max(busiest, d.Total)
	}
	// A single run stays visible beside thousands.
	height := func(n int) string { return coordinate(max(n, min(n, 1)*busiest/40), busiest) }
	for _, d := range counts {
		date, _ := time.Parse(time.DateOnly, d.Date)
		days = append(days, day{
			DayCounts: d, Label: date.Format("2 Jan"), Beyond: d.Date < oldest.UTC().Format(time.DateOnly),
			Height: height(d.Total), Closed: height(d.Done + d.Failed + d.Cancelled),
			DoneOrFailed: height(d.Done + d.Failed), FailedBar: height(d.Failed),
		})
	}
	return days, busiest
}

func rank(workflows []wire.WorkflowStat) (slowest, failing []workflowRow) {
	for _, w := range workflows {
		row := workflowRow{w, w.Durations.Percentile(50), w.Durations.Percentile(95)}
		if w.Durations.Count > 0 {
			slowest = append(slowest, row)
		}
		if w.Failed > 0 {
			failing = append(failing, row)
		}
	}
	slices.SortStableFunc(slowest, func(a, b workflowRow) int { return cmp.Compare(b.P95, a.P95) })
	slices.SortStableFunc(failing, func(a, b workflowRow) int {
		return cmp.Or(b.Failed-a.Failed, cmp.Compare(b.FailureRate(), a.FailureRate()))
	})
	return slowest[:min(len(slowest), rankedWorkflows)], failing[:min(len(failing), rankedWorkflows)]
}

type listPage[T any] struct {
	Items []T
	Pager pager
}

func listOf[T any](r *request, asked wire.Paging, got wire.Page[T]) listPage[T] {
	return listPage[T]{got.Items, newPager(r, asked.Offset, len(got.Items), *asked.Limit, got.TotalCount)}
}

type rejectsPage struct {
	listPage[wire.Reject]
	Search string
}

func (c *Console) rejects(r *request) (page, error) {
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	search := strings.TrimSpace(r.get("q"))
	rejects, err := query.Ask(r.ctx, c.Table, wire.SearchRejects, wire.RejectsRequest{Paging: paging, Search: search})
	data := rejectsPage{listOf(r, paging, rejects), search}
	return page{template: "rejects", Title: "Rejects", Section: "overview", Data: data, LiveURL: r.with()}, err
}
