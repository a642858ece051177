package console

import (
	"encoding/json"
	"html/template"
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
	Missing     string
	Sides       [2]comparedRun
	Params      []difference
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
	Name, Change, Summary, Class string
	Sides                        [2]*comparedNode
	Delta, Trend                 string
	Differences                  []difference
	Open                         bool
}

type comparedNode struct{ State, Took, URL string }

// A difference is one field in both runs.
type difference struct {
	Field         string
	Before, After template.HTML
}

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
	if data.Diff, err = c.diff(r, before, after); err != nil {
		return page{}, err
	}
	return p, data.fill(r)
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
	if err := c.wholeTrees.Acquire(r.ctx, 1); err != nil {
		return d, err
	}
	defer c.wholeTrees.Release(1)
	if before, err = c.log.WholeTree(r.ctx, before.Execution.ID); err != nil {
		return d, err
	}
	if after, err = c.log.WholeTree(r.ctx, after.Execution.ID); err != nil {
		return d, err
	}
	return c.log.Compare(r.ctx, before, after, r.now)
}

func (p *comparePage) fill(r *request) error {
	offset, err := r.number("offset")
	if err != nil {
		return err
	}
	p.Sides = [2]comparedRun{{newRunRow(&p.Before, r.now), "Compared with"}, {newRunRow(&p.After, r.now), "This run"}}
	if p.With == "" {
		p.Sides[0].Role = "Last good run"
	}
	if !wire.SameJSON(p.Before.Params, p.After.Params) {
		p.Params = []difference{newDifference("params", formatJSON(p.Before.Params), formatJSON(p.After.Params))}
	}
	nodes := p.Nodes
	p.ToggleURL = r.with("changes", "1", "offset", "")
	if p.OnlyChanges {
		p.ToggleURL = r.with("changes", "", "offset", "")
		nodes = slices.DeleteFunc(nodes, func(n analysis.NodeDiff) bool { return n.Change == analysis.Same })
	}
	shown := nodes[min(offset, len(nodes)):min(offset+rowsPerPage, len(nodes))]
	p.Pager = newPager(r, offset, len(shown), rowsPerPage, len(nodes))
	for _, n := range shown {
		p.Rows = append(p.Rows, p.newRow(n))
	}
	return nil
}

func (p *comparePage) newRow(n analysis.NodeDiff) comparedRow {
	node := n.Row()
	row := comparedRow{
		Name: nodeName(node.Node, node.Seq), Change: n.Change, Summary: strings.Join(n.Fields, ", "),
		Class: n.Change + " d" + strconv.Itoa(min(node.Depth, maxIndentClass)),
		Sides: [2]*comparedNode{newComparedNode(p.Before.ID, n.Before, n.BeforeMs), newComparedNode(p.After.ID, n.After, n.AfterMs)},
	}
	if n.Before == nil || n.After == nil {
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
	for _, field := range n.Fields {
		if before, shown := nodeField(n.Before, field); shown {
			after, _ := nodeField(n.After, field)
			row.Differences = append(row.Differences, newDifference(field, before, after))
		}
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
	return &comparedNode{State: present.RowState(row), Took: millis(ms), URL: nodeURL(root, row.Key())}
}

// nodeField formats a field that is shown side by side, and reports false for one that the row shows itself.
func nodeField(row *wire.Row, field string) (template.HTML, bool) {
	switch field {
	case analysis.FieldError:
		return template.HTML(template.HTMLEscapeString(row.Error)), true
	case analysis.FieldInput:
		return fieldHTML(row.Input, row.Omitted[field]), true
	case analysis.FieldResult:
		return fieldHTML(row.Result, row.Omitted[field]), true
	}
	return "", false
}

func fieldHTML(value json.RawMessage, omittedBytes int) template.HTML {
	if omittedBytes > 0 {
		return template.HTML("<em>" + size(int64(omittedBytes)) + ", shown on the run's own page</em>")
	}
	return formatJSON(value)
}

// newDifference highlights the lines that only one side has. No element spans two lines of either.
func newDifference(field string, before, after template.HTML) difference {
	return difference{field, highlightLines(string(before), string(after), "del"), highlightLines(string(after), string(before), "ins")}
}

func highlightLines(side, other, element string) template.HTML {
	if side == "" {
		return "<em>none</em>"
	}
	shared := map[string]int{}
	for line := range strings.SplitSeq(other, "\n") {
		shared[strings.TrimSuffix(line, ",")]++
	}
	lines := strings.Split(side, "\n")
	for i, line := range lines {
		bare := strings.TrimSuffix(line, ",")
		shared[bare]--
		if shared[bare] < 0 {
			lines[i] = "<" + element + ">" + line + "</" + element + ">"
		}
	}
	return template.HTML(strings.Join(lines, "\n"))
}
