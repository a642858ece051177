package console

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

const (
	runsPerPage = 50
	// maxChoices bounds a drop-down list.
	maxChoices = 200
	// shownLabels is how many of a run's labels fit its row.
	shownLabels = 3
)

// A runFilter is the list's form, which lives in the URL.
type runFilter struct {
	Search, Status, Workflow, Label, Since, Day string
	Roots                                       bool
}

type choice struct{ Value, Text string }

var periods = []choice{{"15m", "Last 15 minutes"}, {"1h", "Last hour"}, {"24h", "Last 24 hours"}, {"7d", "Last 7 days"}}

func readRunFilter(r *request) runFilter {
	return runFilter{
		Search: strings.TrimSpace(r.get("q")), Status: wire.NormalState(r.get("status")), Workflow: r.get("workflow"), Label: strings.TrimSpace(r.get("label")),
		Since: r.get("since"), Day: r.get("day"), Roots: r.get("roots") != "",
	}
}

// Narrowed reports whether anything but the status selects runs.
func (f runFilter) Narrowed() bool { return f != runFilter{Status: f.Status} }

// selection reads the form.
func (f runFilter) selection(now time.Time) (present.RunSelection, error) {
	s := present.RunSelection{Roots: f.Roots}
	if f.Status != "" {
		s.States = []string{f.Status}
	}
	if f.Workflow != "" {
		s.Workflows = []string{f.Workflow}
	}
	if f.Label != "" {
		name, value, paired := strings.Cut(f.Label, "=")
		if !paired || name == "" {
			return s, wire.Errorf(wire.BadRequest, "Write the label as name=value, such as order=42, not %q.", f.Label)
		}
		s.Labels = []string{strings.TrimSpace(name) + "=" + strings.TrimSpace(value)}
	}
	if f.Since != "" {
		period, err := present.ParseDuration(f.Since)
		if err != nil {
			return s, wire.Errorf(wire.BadRequest, "The period must be a duration such as 15m or 7d, not %q.", f.Since)
		}
		s.Since = now.Add(-period)
	}
	if f.Day != "" {
		day, err := time.Parse(time.DateOnly, f.Day)
		if err != nil {
			return s, wire.Errorf(wire.BadRequest, "The day must be a date such as 2026-08-29, not %q.", f.Day)
		}
		s.Until = day.AddDate(0, 0, 1)
		if day.After(s.Since) {
			s.Since = day
		}
	}
	return s, nil
}

type runsPage struct {
	runFilter
	Tabs               []statusTab
	Workflows, Periods []choice
	Runs               []runRow
	Pager              pager
	Partial            bool
	// Stalled counts all stalled runs, since they sink down the list as they age.
	Stalled int
	// Exact is the run whose id is the search, and AsLabel and AsStatus are what the search was read as.
	Exact, AsLabel, AsStatus, AsTextURL string
}

type statusTab struct {
	Text, URL, Count string
	Current          bool
}

type runRow struct {
	ID, URL, Workflow, State, Fault, Took string
	Error                                 []string
	Child                                 bool
	Started                               time.Time
	Labels                                []choice
	MoreLabels                            int
}

func (c *Console) runs(r *request) (page, error) {
	data := &runsPage{runFilter: readRunFilter(r), Periods: periods}
	// A worker that is too busy to count can still list.
	stats, err := query.Ask(r.ctx, c.Table, wire.GetStats, wire.Empty{})
	if err != nil && !wire.HasCode(err, wire.Unavailable) {
		return page{}, err
	}
	data.offerChoices(r, stats, err == nil)
	p := page{template: "runs", Title: "Runs", Section: "runs", Data: data}
	if err := c.findRuns(r, data); wire.HasCode(err, wire.BadRequest) {
		p.failure = err
		return p, nil
	} else if err != nil {
		return page{}, err
	}
	p.LiveURL = r.with()
	return p, nil
}

func (p *runsPage) offerChoices(r *request, stats wire.Stats, counted bool) {
	n := stats.Executions
	p.Stalled = n.Stalled
	for _, tab := range []struct {
		status, text string
		count        int
	}{
		{"", "All", n.Total}, {wire.Failed, "Failed", n.Failed}, {present.Stalled, "Stalled", n.Stalled},
		{wire.Running, "Running", n.Running}, {wire.Waiting, "Waiting", n.Waiting},
		{wire.Done, "Done", n.Done}, {wire.Cancelled, "Cancelled", n.Cancelled},
	} {
		t := statusTab{Text: tab.text, URL: r.with("status", tab.status, "offset", "", "cursor", ""), Current: tab.status == p.Status}
		if counted && !p.Narrowed() {
			t.Count = count(tab.count)
		}
		p.Tabs = append(p.Tabs, t)
	}
	names := sortedKeys(stats.ByWorkflow)
	slices.SortStableFunc(names, func(a, b string) int { return stats.ByWorkflow[b] - stats.ByWorkflow[a] })
	names = append(names[:min(len(names), maxChoices)], p.Workflow)
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if name != "" {
			p.Workflows = append(p.Workflows, choice{name, wire.Clip(name, 80)})
		}
	}
	if p.Since != "" && !slices.ContainsFunc(periods, func(c choice) bool { return c.Value == p.Since }) {
		p.Periods = append(slices.Clone(periods), choice{p.Since, "Last " + p.Since})
	}
}

// spokenLabel matches a label as people say it: "order 42", "order: 42", "order #42" or "order=42",
// perhaps with a status, as in "order 42 failed".
var spokenLabel = regexp.MustCompile(`^([\pL_][\pL\d_.-]*)[\s=:#]+(\S+)(?:\s+(failed|stalled|running|waiting|done|cancell?ed))?$`)

func (c *Console) findRuns(r *request, data *runsPage) error {
	paging, err := r.paging(runsPerPage)
	if err != nil {
		return err
	}
	found, err := c.search(r, data, paging)
	if err != nil {
		return err
	}
	if data.Search != "" {
		if _, err := c.log.Tree(r.ctx, wire.TreeRequest{ID: data.Search, Limit: 1}); err == nil {
			data.Exact = data.Search
		}
	}
	data.Partial, data.Pager = found.Partial, newRunsPager(r, paging.Offset, found)
	for i := range found.Items {
		data.Runs = append(data.Runs, newRunRow(&found.Items[i], r.now))
	}
	return nil
}

// newRunsPager goes forward by cursor. The offset beside a cursor only numbers the page.
func newRunsPager(r *request, offset int, found wire.Page[wire.Run]) pager {
	p := newPager(r, offset, len(found.Items), runsPerPage, found.TotalCount, "cursor")
	if r.get("cursor") != "" {
		p.First = r.with("offset", "", "cursor", "")
	}
	p.Next = ""
	if found.NextCursor != "" {
		p.Next = r.with("offset", strconv.Itoa(p.To), "cursor", found.NextCursor)
	}
	if found.Partial || found.NextCursor == "" {
		p.Last = ""
	}
	return p
}

// search reads the words as a label if some run has that label, and otherwise as text.
func (c *Console) search(r *request, data *runsPage, paging wire.Paging) (wire.Page[wire.Run], error) {
	if words := spokenLabel.FindStringSubmatch(data.Search); words != nil && data.Label == "" && r.get("text") == "" {
		byLabel := data.runFilter
		byLabel.Search, byLabel.Label, byLabel.Status = "", words[1]+"="+words[2], cmp.Or(data.Status, words[3])
		if found, err := c.listRuns(r, byLabel, paging); err == nil && found.TotalCount > 0 {
			data.AsLabel, data.AsStatus, data.AsTextURL = byLabel.Label, byLabel.Status, r.with("text", "1", "offset", "", "cursor", "")
			return found, nil
		}
	}
	return c.listRuns(r, data.runFilter, paging)
}

func (c *Console) listRuns(r *request, f runFilter, paging wire.Paging) (wire.Page[wire.Run], error) {
	selection, err := f.selection(r.now)
	if err != nil {
		return wire.Page[wire.Run]{}, err
	}
	conditions, err := selection.Filter()
	if err != nil {
		return wire.Page[wire.Run]{}, err
	}
	req := wire.ListExecutionsRequest{Paging: paging, Filter: conditions, Search: f.Search, Cursor: r.get("cursor")}
	if req.Cursor != "" {
		req.Offset = 0
	}
	return c.log.List(r.ctx, req)
}

func newRunRow(run *wire.Run, now time.Time) runRow {
	labels := labelsOf(run)
	row := runRow{
		ID: run.ID, URL: runURL(run.ID), Workflow: wire.Clip(workflowOf(run), 200), State: present.RunState(run), Error: errorGist(run.Error),
		Child: run.ParentExecutionID != "", Started: present.Moment(run.StartedAt), Took: "–", Fault: present.FaultWord(run.Faults),
		Labels: labels[:min(len(labels), shownLabels)], MoreLabels: max(len(labels)-shownLabels, 0),
	}
	if analysis.HasSpan(run) {
		row.Took = present.Duration(analysis.RunSpan(run, now).Duration())
	}
	return row
}

func workflowOf(run *wire.Run) string { return cmp.Or(run.Workflow, "Unknown workflow") }

// labelsOf gives each label as the address of the runs that share it, and as text.
func labelsOf(run *wire.Run) (labels []choice) {
	for _, name := range sortedKeys(run.Labels) {
		pair := name + "=" + run.Labels[name]
		labels = append(labels, choice{link("/runs", "label", pair), wire.Clip(pair, 120)})
	}
	return labels
}
