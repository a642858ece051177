package console

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

const groupsOnTrend = 5

var spans = []choice{{"", "24 hours"}, {"7", "7 days"}, {"30", "30 days"}, {"90", "90 days"}}

// A span is the period and the workflow whose closed runs a page counts.
type span struct {
	Workflow, Days string
	Spans          []tabLink
	asked          wire.TimeRange
	limit          int
}

func readSpan(r *request) (span, error) {
	s := span{Workflow: r.get("workflow"), Days: r.get("days"), Spans: r.tabs("days", r.get("days"), spans), limit: wire.DefaultLimit}
	if r.get("all") != "" {
		s.limit = wire.MaxLimit
	}
	days, err := r.number("days")
	if days > wire.TrendDays {
		return s, wire.Errorf(wire.BadRequest, "Runs are counted for %d days, not %d.", wire.TrendDays, days)
	}
	if days > 0 {
		s.asked = wire.TimeRange{Since: r.now.UTC().AddDate(0, 0, 1-days).UnixMilli(), Step: wire.StepDay}
	}
	return s, err
}

// moreURL lists as much as a query gives, unless the page does already.
func (s span) moreURL(r *request) string { return textIf(s.limit < wire.MaxLimit, r.with("all", "1")) }

type failuresPage struct {
	span
	wire.Failures
	OnlyNew bool
	Kinds   []tabLink
	Groups  []groupRow
	MoreURL string
}

type groupRow struct {
	wire.FailureGroup
	Gist                 []string
	ExampleURL, TrendURL string
	Spark                sparkline
}

func (c *Console) failures(r *request) (_ page, err error) {
	data := &failuresPage{OnlyNew: r.get("new") != ""}
	if data.span, err = readSpan(r); err != nil {
		return page{}, err
	}
	data.Failures, err = query.Ask(r.ctx, c.Table, wire.ListFailures, wire.FailuresRequest{
		TimeRange: data.asked, Workflow: data.Workflow, OnlyNew: data.OnlyNew, Limit: &data.limit,
	})
	data.Kinds = r.tabs("new", textIf(data.OnlyNew, "1"), []choice{{"", "All"}, {"1", "New"}})
	data.Groups, data.MoreURL = data.groupRows(data.Items), data.moreURL(r)
	return page{template: "failures", Title: "Failures", Section: "failures", Data: data, LiveURL: r.with()}, err
}

func (s span) groupRows(groups []wire.FailureGroup) (rows []groupRow) {
	for _, g := range groups {
		row := groupRow{FailureGroup: g, Gist: errorGist(g.Error), TrendURL: s.trendURL(g.Workflow), Spark: newSparkline(g.Trend, g.Trend)}
		if g.Example != nil {
			row.ExampleURL = runURL(g.Example.ID)
		}
		rows = append(rows, row)
	}
	return rows
}

// trendURL is empty for runs that have no name to be selected by.
func (s span) trendURL(workflow string) string {
	return textIf(workflow != "" && workflow != wire.OtherWorkflows, link("/trend", "workflow", workflow, "days", s.Days))
}

type trendPage struct {
	span
	wire.Trend
	Chart chart
	// Durations has the columns of Chart, and LongestMs is the highest of their 95th percentiles.
	Durations []durationColumn
	LongestMs int64
	Rows      []workflowRow
	MoreURL   string
	Groups    []groupRow
	AllGroups int
}

type durationColumn struct {
	column
	P95Top, P50Top string
}

type workflowRow struct {
	*wire.WorkflowTrend
	URL   string
	Spark sparkline
}

func (c *Console) trend(r *request) (_ page, err error) {
	data := &trendPage{}
	if data.span, err = readSpan(r); err != nil {
		return page{}, err
	}
	req := wire.TrendRequest{TimeRange: data.asked, Workflow: data.Workflow, Limit: &data.limit}
	if data.Trend, err = query.Ask(r.ctx, c.Table, wire.GetTrend, req); err != nil {
		return page{}, err
	}
	data.draw()
	data.MoreURL = textIf(len(data.Rows) == data.limit, data.moreURL(r))
	p := page{template: "trend", Title: "All workflows", Section: "failures", Data: data, LiveURL: r.with()}
	if data.Workflow == "" {
		return p, nil
	}
	failures, err := query.Ask(r.ctx, c.Table, wire.ListFailures, wire.FailuresRequest{
		TimeRange: data.TimeRange, Workflow: data.Workflow, Limit: new(groupsOnTrend),
	})
	p.Title, data.Groups, data.AllGroups = data.Workflow, data.groupRows(failures.Items), failures.TotalCount
	return p, err
}

// Start is where the counting begins, which is a whole hour or day.
func (p *trendPage) Start() time.Time { return time.UnixMilli(p.Since).UTC() }

func (p *trendPage) draw() {
	p.Chart = newChart(p.Trend, "workflow", p.Workflow)
	for _, point := range p.Points {
		p.LongestMs = max(p.LongestMs, point.P95Ms)
	}
	for _, col := range p.Chart.Columns {
		p.Durations = append(p.Durations, durationColumn{col, coordinate(col.P95Ms, p.LongestMs), coordinate(col.P50Ms, p.LongestMs)})
	}
	for i := range p.Workflows {
		w := &p.Workflows[i]
		p.Rows = append(p.Rows, workflowRow{w, p.trendURL(w.Workflow), newSparkline(w.TotalByStep, w.FailedByStep)})
	}
}

// In hundredths of a sparkline's height.
const (
	shortestBar     = 14
	thinnestBarPart = 4
)

// A sparkline is a chart for a row: SVG paths with a bar for each step, in a box of Steps by 100.
type sparkline struct {
	Steps       int
	All, Failed string
}

func newSparkline(all, failed []int) sparkline {
	peak := slices.Max(append([]int{1}, all...))
	bars := func(counts []int) string {
		var path strings.Builder
		for step, n := range counts {
			if n > 0 {
				// As in a chart, a bar is made tall enough to see, and only then divided.
				height := max(100*all[step]/peak, shortestBar)
				fmt.Fprintf(&path, "M%d.5 100v-%d", step, max(height*n/all[step], thinnestBarPart))
			}
		}
		return path.String()
	}
	return sparkline{len(all), bars(all), bars(failed)}
}
