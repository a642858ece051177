package console

import (
	"cmp"
	"net/http"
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
	shownOthers = 10
)

type choice struct{ Value, Text string }

var periods = []choice{{"15m", "Last 15 minutes"}, {"1h", "Last hour"}, {"24h", "Last 24 hours"}, {"7d", "Last 7 days"}}

type runsPage struct {
	runFilter
	Tabs               []tabLink
	Workflows, Periods []choice
	Runs               []runRow
	Pager              pager
	// Stalled counts all stalled runs, since they sink down the list as they age.
	Stalled int
	// Query is what the search was read as, and Exact the run whose id it is.
	Query runQuery
	Exact string
	// Scanning says that the search is for a piece of text, which ScanURL otherwise offers.
	Scanning bool
	ScanURL  string
	// Progress is set while older runs remain to be searched.
	Progress *searchProgress
	// Damaged says that the log has runs which the list could not take into account.
	Damaged bool
	// Others hold the words of a search that was read as a label, and OthersURL lists them all.
	Others    []runRow
	OthersURL string
	// FixedURL leads to the same runs however many more arrive.
	FixedURL string
}

// A searchProgress is how far back a search has come, also in thousandths of the time that it has to cover.
type searchProgress struct {
	Reached time.Time
	Done    int64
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
	// A scan is too costly to repeat every second.
	if !data.Scanning {
		p.LiveURL = r.with()
	}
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
		t := tabLink{Text: tab.text, URL: r.fromTheTop("status", tab.status), Current: tab.status == p.Status}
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

func (c *Console) findRuns(r *request, data *runsPage) error {
	paging, err := r.paging(runsPerPage)
	if err != nil {
		return err
	}
	selection, err := data.selection(r.now)
	if err != nil {
		return err
	}
	data.FixedURL = address("/fixed-runs", r.URL.Query())
	if top, err := strconv.ParseInt(r.get("top"), 10, 64); err == nil {
		selection.Until = earlierEnd(selection.Until, time.UnixMilli(top+1))
	}
	holdingWords, err := c.readQuery(r, data, selection)
	if err != nil {
		return err
	}
	found, err := c.listRuns(r, data.Query, paging, r.get("cursor"))
	if err != nil {
		return err
	}
	data.Pager, data.Damaged = newRunsPager(r, paging.Offset, selection, found), found.Damaged
	for i := range found.Items {
		data.Runs = append(data.Runs, newRunRow(&found.Items[i], r.now))
	}
	if found.Partial {
		data.Progress = c.progress(r, selection, found.SearchedTo)
	}
	if data.Query.Label != "" && data.Pager.First == "" {
		data.addOthers(r, holdingWords)
	}
	return nil
}

// readQuery decides what the search asks for. If that is words, it returns the newest runs that hold them.
func (c *Console) readQuery(r *request, data *runsPage, selection present.RunSelection) (found wire.Page[wire.Run], err error) {
	data.Query = runQuery{RunSelection: selection}
	if data.Search == "" {
		return found, nil
	}
	if _, err := c.log.Tree(r.ctx, wire.TreeRequest{ID: data.Search, Limit: 1}); err == nil {
		data.Exact = data.Search
	}
	if r.get("text") != "" || len(wordsOf(data.Search)) == 0 {
		data.Scanning, data.Query.Text = true, data.Search
		return found, nil
	}
	data.ScanURL = r.fromTheTop("text", "1", "words", "")
	data.Query, found, err = c.readSearch(r, selection, data.Search)
	if err == nil && r.get("words") == "" && data.Label == "" {
		data.Query, err = c.withLabel(r, data.Query, found, data.Search)
	}
	return found, err
}

func (p *runsPage) addOthers(r *request, holdingWords wire.Page[wire.Run]) {
	name, value, _ := strings.Cut(p.Query.Label, "=")
	for i, run := range holdingWords.Items {
		if run.Labels[name] != value && len(p.Others) < shownOthers {
			p.Others = append(p.Others, newRunRow(&holdingWords.Items[i], r.now))
		}
	}
	if holdingWords.TotalCount > p.Pager.Total {
		p.OthersURL = r.fromTheTop("words", "1")
	}
}

// fixedRuns leads to a list with its period spelled in times that do not move, for an address to share.
func (c *Console) fixedRuns(w http.ResponseWriter, r *request) error {
	since, until, err := readRunFilter(r).period(r.now)
	if err != nil {
		return err
	}
	from := textIf(!since.IsZero(), since.UTC().Format(formTime))
	to := earlierEnd(until, r.now.Add(time.Second)).UTC().Format(formTime)
	http.Redirect(w, r.Request, address("/runs", r.URL.Query(), "since", "", "day", "", "from", from, "to", to), http.StatusSeeOther)
	return nil
}

// newRunsPager goes forward by cursor, and the offset beside a cursor only numbers the page. The other ways go
// by offset, and leave out the runs that are newer than the first page's, which would shift it.
func newRunsPager(r *request, offset int, selection present.RunSelection, found wire.Page[wire.Run]) pager {
	pinned := *r
	if r.get("top") == "" && offset == 0 && len(found.Items) > 0 && wire.IsUnixMillis(found.Items[0].StartedAt) {
		changes := []string{"top", strconv.FormatInt(found.Items[0].StartedAt, 10)}
		if r.get("since") != "" {
			changes = append(changes, "since", "", "from", selection.Since.UTC().Format(formTime))
		}
		pinned.Request = r.Clone(r.ctx)
		_, pinned.URL.RawQuery, _ = strings.Cut(r.with(changes...), "?")
	}
	p := newPager(&pinned, offset, len(found.Items), runsPerPage, found.TotalCount, "cursor")
	if p.First != "" || r.get("cursor") != "" {
		p.First = r.fromTheTop()
	}
	p.Next = ""
	if found.NextCursor != "" {
		p.Next = pinned.with("offset", strconv.Itoa(p.To), "cursor", found.NextCursor)
	}
	if found.Partial || found.NextCursor == "" {
		p.Last = ""
	}
	return p
}

func (c *Console) progress(r *request, selection present.RunSelection, searchedTo int64) *searchProgress {
	p := &searchProgress{Reached: present.Moment(searchedTo)}
	oldest := later(c.oldestStart(r), selection.Since)
	if newest := earlierEnd(selection.Until, r.now); !p.Reached.IsZero() && !oldest.IsZero() {
		p.Done = 1000 * newest.Sub(p.Reached).Milliseconds() / max(newest.Sub(oldest).Milliseconds(), 1)
	}
	return p
}

// oldestStart is that of the oldest run in the log, or zero if that cannot be told.
func (c *Console) oldestStart(r *request) time.Time {
	// Figures on no run cost nothing.
	stats, _ := query.Ask(r.ctx, c.Table, wire.GetWorkflowStats, wire.WorkflowStatsRequest{Since: r.now.UnixMilli()})
	return present.Moment(stats.OldestStartedAt)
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
		if name == wire.LabelFiring && strings.HasPrefix(run.ID, run.Labels[name]) {
			continue // The id is shown beside the labels.
		}
		pair := name + "=" + run.Labels[name]
		labels = append(labels, choice{link("/runs", "label", pair), wire.Clip(pair, 120)})
	}
	return labels
}
