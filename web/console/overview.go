package console

import (
	"cmp"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

const (
	rankedWorkflows = 5
	latestRejects   = 3
)

type overviewPage struct {
	// LogError is why there are no figures on runs. The worker's health is shown all the more.
	LogError string
	// Stored counts the runs in the log, and Closed those of the last 24 hours, whatever retention has removed.
	Stored           wire.RunCounts
	Closed           *wire.Tally
	Hours, Days      chart
	Slowest, Failing []*wire.WorkflowTrend
	Oldest           time.Time
	Reach            string

	Status  wire.Status
	Streams []streamRow
	// Projection is nil if it cannot be read.
	Projection   *wire.ProjectionStatus
	Queued       int
	Rejects      wire.Page[wire.Reject]
	RejectsError string
}

type streamRow struct {
	wire.StreamStatus
	// Troubled says that a problem concerns the stream's feed, so that it is not shown as well.
	Troubled bool
}

func (c *Console) overview(r *request) (_ page, err error) {
	data := overviewPage{Queued: c.Outbox.Len()}
	if data.Status, err = query.Ask(r.ctx, c.Table, wire.GetStatus, wire.Empty{}); err != nil {
		return page{}, err
	}
	for _, stream := range data.Status.Streams {
		troubled := slices.ContainsFunc(data.Status.Problems, func(p wire.Problem) bool { return p.Part == wire.PartOfStream(stream.Name) })
		data.Streams = append(data.Streams, streamRow{stream, troubled})
	}
	if projection, err := query.Ask(r.ctx, c.Table, wire.GetProjectionStatus, wire.Empty{}); err == nil {
		data.Projection = &projection
	}
	if err := c.addRunFigures(r, &data); err != nil {
		data.LogError = err.Error()
	}
	latest := wire.RejectsRequest{Paging: wire.Paging{Limit: new(latestRejects)}}
	if data.Rejects, err = query.Ask(r.ctx, c.Table, wire.SearchRejects, latest); err != nil {
		data.RejectsError = err.Error()
	}
	return page{template: "overview", Title: "Overview", Section: "overview", Data: &data, LiveURL: r.with(), Problems: data.Status.Problems}, nil
}

func (c *Console) addRunFigures(r *request, data *overviewPage) error {
	stats, err := query.Ask(r.ctx, c.Table, wire.GetStats, wire.Empty{})
	if err != nil {
		return err
	}
	hours, err := query.Ask(r.ctx, c.Table, wire.GetTrend, wire.TrendRequest{Limit: new(wire.MaxLimit)})
	if err != nil {
		return err
	}
	days, err := query.Ask(r.ctx, c.Table, wire.GetTrend, wire.TrendRequest{TimeRange: wire.TimeRange{Step: wire.StepDay}, Limit: new(0)})
	if err != nil {
		return err
	}
	data.Stored, data.Closed, data.Oldest = stats.Executions, &hours.Total, c.oldestStart(r)
	data.Reach = reach(r.now.Sub(data.Oldest))
	data.Hours, data.Days = newChart(hours), newChart(days)
	data.Slowest, data.Failing = rank(hours.Workflows)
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

// rank takes workflows in a trend's order, which has the most failing first.
func rank(workflows []wire.WorkflowTrend) (slowest, failing []*wire.WorkflowTrend) {
	for i := range workflows {
		w := &workflows[i]
		if w.MaxMs > 0 {
			slowest = append(slowest, w)
		}
		if w.Failed > 0 {
			failing = append(failing, w)
		}
	}
	slices.SortStableFunc(slowest, func(a, b *wire.WorkflowTrend) int { return cmp.Compare(b.P95Ms, a.P95Ms) })
	return slowest[:min(len(slowest), rankedWorkflows)], failing[:min(len(failing), rankedWorkflows)]
}
