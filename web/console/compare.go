package console

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

// maxComparedRows bounds each of the two trees, which are held in memory with their payloads.
const maxComparedRows = 20_000

type comparePage struct {
	analysis.Diff
	ID, With string
	// Missing says why there is no run to compare with.
	Missing string
	Sides   [2]comparedRun
	// Values are the differences between the runs' own entries.
	Values      []difference
	Failure     *nodeLink
	Rows        []comparedRow
	OnlyChanges bool
	ToggleURL   string
	Pager       pager
}

type comparedRun struct {
	runRow
	Role string
}

type comparedRow struct {
	Anchor, Name, Change, Summary, Class string
	Sides                                [2]*comparedNode
	Delta, Trend                         string
	Differences                          []difference
	// Payloads are those of a node that only one run has.
	Payloads []payload
	Open     bool
}

type comparedNode struct{ State, Took, Error, URL string }

func (c *Console) compare(r *request) (page, error) {
	data := &comparePage{ID: r.get("run"), With: strings.TrimSpace(r.get("with")), OnlyChanges: r.get("changes") != ""}
	p := page{template: "compare", Title: "Compare " + data.ID, Section: "runs", Data: data}
	after, err := c.log.Tree(r.ctx, wire.TreeRequest{ID: data.ID, Limit: 1})
	if err != nil {
		return page{}, err
	}
	before, err := c.baseline(r, after.Execution, data.With)
	if wire.HasCode(err, wire.NotFound) {
		data.Missing = err.Error()
		return p, nil
	} else if err != nil {
		return page{}, err
	}
	if err := c.wholeTrees.Acquire(r.ctx, 1); err != nil {
		return page{}, err
	}
	defer c.wholeTrees.Release(1)
	if data.Diff, err = c.diff(r, before, after); err != nil {
		return page{}, err
	}
	data.describeRuns(r)
	return p, c.addComparedRows(r, data, after.Failure)
}

// baseline returns the head of the named run's tree, or of the last good run's.
func (c *Console) baseline(r *request, run wire.Run, id string) (wire.Tree, error) {
	if id == "" {
		good, err := c.log.LastGood(r.ctx, run)
		if err != nil {
			return wire.Tree{}, err
		}
		id = good.ID
	}
	return c.log.Tree(r.ctx, wire.TreeRequest{ID: id, Limit: 1})
}

func (c *Console) diff(r *request, before, after wire.Tree) (d analysis.Diff, err error) {
	if rows := max(before.TotalRows, after.TotalRows); rows > maxComparedRows {
		return d, wire.Errorf(wire.TooLarge, "One of these runs has %s nodes, and the console compares up to %s. Use rp-dag runs diff instead.", count(rows), count(maxComparedRows))
	}
	if before, err = c.log.WholeTree(r.ctx, before.Execution.ID); err != nil {
		return d, err
	}
	if after, err = c.log.WholeTree(r.ctx, after.Execution.ID); err != nil {
		return d, err
	}
	return c.log.Compare(r.ctx, before, after, r.now)
}

func (p *comparePage) describeRuns(r *request) {
	p.Sides = [2]comparedRun{{newRunRow(&p.Before, r.now), "Compared with"}, {newRunRow(&p.After, r.now), "This run"}}
	if p.With == "" {
		p.Sides[0].Role = "Last good run"
	}
	p.Values = newDifferences(analysis.RunValueDiffs(&p.Before, &p.After), wire.RunKey(p.Before.ID), wire.RunKey(p.After.ID))
}

// ValuesTitle says what differs between the runs' own entries.
func (p *comparePage) ValuesTitle() string {
	var fields []string
	for _, d := range p.Values {
		fields = append(fields, d.Field)
	}
	if !slices.Contains(fields, "params") {
		return "The runs differ in " + strings.Join(fields, ", ")
	}
	if others := slices.DeleteFunc(fields, func(field string) bool { return field == "params" }); len(others) > 0 {
		return "The parameters differ, and " + strings.Join(others, ", ")
	}
	return "The parameters differ"
}

func (c *Console) addComparedRows(r *request, p *comparePage, failure *wire.TreeFailure) error {
	offset, err := r.number("offset")
	if err != nil {
		return err
	}
	isFailure := func(n analysis.NodeDiff) bool {
		return failure != nil && n.After != nil && n.After.Key() == failure.Key()
	}
	nodes := p.Nodes
	p.ToggleURL = r.with("changes", "1", "offset", "")
	if p.OnlyChanges {
		p.ToggleURL = r.with("changes", "", "offset", "")
		nodes = slices.DeleteFunc(nodes, func(n analysis.NodeDiff) bool { return n.Change == analysis.Same && !isFailure(n) })
	}
	if i := slices.IndexFunc(nodes, isFailure); i >= 0 {
		p.Failure = &nodeLink{Node: nodeName(failure.Node, failure.Seq), Error: failure.Error, URL: "#" + anchor(failure.Key())}
		if i < offset || i >= offset+rowsPerPage {
			p.Failure.URL = r.with("offset", strconv.Itoa(i/rowsPerPage*rowsPerPage)) + p.Failure.URL
		}
	}
	shown := nodes[min(offset, len(nodes)):min(offset+rowsPerPage, len(nodes))]
	p.Pager = newPager(r, offset, len(shown), rowsPerPage, len(nodes))
	for _, n := range shown {
		row := p.newRow(r, n)
		diffs, err := c.log.WholeValueDiffs(r.ctx, n)
		if err != nil {
			return err
		}
		if len(diffs) > 0 {
			row.Differences = newDifferences(diffs, n.Before.Key(), n.After.Key())
		}
		if isFailure(n) {
			row.Class, row.Open = row.Class+" major cause", true
		}
		p.Rows = append(p.Rows, row)
	}
	return nil
}

func (p *comparePage) newRow(r *request, n analysis.NodeDiff) comparedRow {
	node := n.Row()
	row := comparedRow{
		Name: nodeName(node.Node, node.Seq), Change: n.Change,
		Summary: cmp.Or(strings.Join(slices.Concat(n.Fields, n.OwnFields), ", "), n.Change),
		Class:   n.Change + " d" + strconv.Itoa(min(node.Depth, maxIndentClass)),
		Sides:   [2]*comparedNode{newComparedNode(p.Before.ID, n.Before, n.BeforeMs), newComparedNode(p.After.ID, n.After, n.AfterMs)},
	}
	if n.After != nil {
		row.Anchor = anchor(node.Key())
	}
	if n.After != nil && n.After.State == wire.Failed && n.Change != analysis.Same {
		row.Class, row.Open = row.Class+" broke", node.Child() == ""
	}
	if n.Before == nil || n.After == nil {
		row.Payloads = r.payloadsOf(node.Key(), node.Written, node.Omitted, node.Malformed)
		return row
	}
	if delta := time.Duration(n.AfterMs-n.BeforeMs) * time.Millisecond; delta > 0 {
		row.Delta, row.Trend = "+"+present.Duration(delta), "slower"
	} else if delta < 0 {
		row.Delta, row.Trend = "−"+present.Duration(-delta), "faster"
	}
	if !slices.Contains(n.Fields, analysis.FieldDuration) {
		row.Trend = ""
	}
	// Payloads differ between most runs, so a changed state stands out from them.
	if slices.Contains(n.Fields, analysis.FieldState) {
		row.Class, row.Open = row.Class+" major", node.Child() == ""
	} else if row.Trend == "" && !slices.Contains(n.Fields, analysis.FieldError) {
		row.Class += " minor"
	}
	return row
}

func newComparedNode(root string, row *wire.Row, ms int64) *comparedNode {
	if row == nil {
		return nil
	}
	took := "–"
	if ms > 0 || row.EndedAt != nil {
		took = millis(ms)
	}
	return &comparedNode{State: present.RowState(row), Took: took, Error: row.Error, URL: nodeURL(root, row.Key())}
}
