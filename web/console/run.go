package console

import (
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

const (
	rowsPerPage = 100
	// Self times and the critical path need every row. A tree of several pages is first shown without
	// them, and its live view adds them: at once up to autoTimedRows, and on request up to maxTimedRows.
	autoTimedRows = 5_000
	maxTimedRows  = 250_000
)

type runPage struct {
	wire.Run
	Name, State, Took string
	Started           time.Time
	Open              bool
	FaultNotes        []string
	Labels            []choice
	// Outcome is the run's result and the rest of a long error, which are shown unfolded. Payloads are its other fields.
	Outcome, Payloads []payload
	// Attempt is the run's own field of that name, if it has one.
	Attempt   int64
	EntryURL  string
	Trigger   string
	ParentURL string

	Failure, Current *nodeLink
	// Waits says that the run, or the node that it is in, is waiting, and Until for how long if that is known.
	Waits bool
	Until time.Time
	// Following says that the page keeps the newest node in sight. UnfollowURL stays on this page instead.
	Following   bool
	UnfollowURL string

	Waterfall waterfall
	Pager     pager
	// TimingURL asks for the self times and the critical path of a large tree.
	TimingURL string
}

// A nodeLink leads to a node that the page points out, on whichever page of the tree it lies.
type nodeLink struct {
	Node, Error, URL string
	// Path names the nodes that lead down to it, as far as this page holds them.
	Path  []string
	Since string
	// WasOpen says that the node named as the failure never closed.
	WasOpen bool
}

func (c *Console) run(r *request) (page, error) {
	id := r.PathValue("id")
	if id == "" {
		id = r.get("id")
	}
	tree, err := c.treePage(r, id)
	if wire.HasCode(err, wire.NotFound) {
		return page{}, wire.Errorf(wire.NotFound, "There is no run %q. Retention may have removed it, or its first entry may still be on its way.", id)
	} else if err != nil {
		return page{}, err
	}
	timings, timed, err := c.timings(r, tree)
	if err != nil {
		return page{}, err
	}
	data := newRunPage(r, tree, timings, timed)
	p := page{template: "run", Title: data.Name + " · " + id, Section: "runs", Data: data, LiveURL: r.with()}
	if data.Following {
		p.LiveURL = r.with("offset", strconv.Itoa(tree.Offset))
	}
	if tree.TotalRows > autoTimedRows && tree.TotalRows <= maxTimedRows {
		data.TimingURL = r.with("timing", "1")
	}
	return p, nil
}

// treePage returns the rows that the address asks for: at an offset, at a node, or where the run is now.
func (c *Console) treePage(r *request, id string) (tree wire.Tree, err error) {
	req := wire.TreeRequest{ID: id, Limit: rowsPerPage}
	if req.At, err = chosenRow(r); err != nil {
		return tree, err
	}
	if req.At == nil {
		if req.Offset, err = r.number("offset"); err != nil {
			return tree, err
		}
	}
	tree, err = c.log.Tree(r.ctx, req)
	if req.At != nil && wire.HasCode(err, wire.NotFound) {
		// The node's entry may be lost while its run is there.
		req.At = nil
		tree, err = c.log.Tree(r.ctx, req)
	}
	if err != nil || !r.following() {
		return tree, err
	}
	return c.follow(r, tree)
}

func chosenRow(r *request) (*wire.RowRef, error) {
	if r.get("at") == "" {
		return nil, nil
	}
	seq, err := r.number("seq")
	return &wire.RowRef{ExecutionID: r.get("at"), Seq: seq}, err
}

// timings returns those of the page's rows, and whether they were worked out from the whole tree.
func (c *Console) timings(r *request, tree wire.Tree) (_ analysis.Timings, timed bool, _ error) {
	whole := len(tree.Rows) == tree.TotalRows
	wanted := r.get("timing") != "" || r.isRefresh() && tree.TotalRows <= autoTimedRows
	if whole || !wanted || tree.TotalRows > maxTimedRows {
		return analysis.Time(tree, r.now), whole, nil
	}
	if err := c.wholeTrees.Acquire(r.ctx, 1); err != nil {
		return analysis.Timings{}, false, err
	}
	defer c.wholeTrees.Release(1)
	timings, err := c.log.TimeInTree(r.ctx, tree, r.now)
	return timings, true, err
}

func newRunPage(r *request, tree wire.Tree, timings analysis.Timings, timed bool) *runPage {
	run := &tree.Execution
	p := &runPage{
		Run: *run, Name: workflowOf(run), State: present.RunState(run), Took: "–", Started: present.Moment(run.StartedAt),
		Labels: labelsOf(run), Trigger: run.Labels["trigger"], Attempt: gjson.GetBytes(run.Written, "attempt").Int(),
		EntryURL: link("/entry", "key", wire.RunKey(run.ID).String()), ParentURL: parentURL(run),
		Waterfall: newWaterfall(r, tree, timings, timed),
		Pager:     newPager(r, tree.Offset, len(tree.Rows), rowsPerPage, tree.TotalRows, "at", "seq", "follow"),
		Following: r.following(), UnfollowURL: r.with("follow", "", "offset", strconv.Itoa(tree.Offset)),
		Open: wire.IsOpen(run.Status), FaultNotes: present.FaultNotes(run.Faults),
		Waits: run.Status == wire.Waiting, Until: present.WakeAt(run.WakeAt),
	}
	for _, field := range r.payloadsOf(wire.RunKey(run.ID), run.Written, run.Omitted, run.Malformed) {
		if field.Name == analysis.FieldResult || field.Name == analysis.FieldError {
			p.Outcome = append(p.Outcome, field)
		} else {
			p.Payloads = append(p.Payloads, field)
		}
	}
	if took := timings.Run.Duration(); analysis.HasSpan(run) {
		p.Took = present.Duration(took)
	} else if timed && took > 0 {
		// Only its nodes tell.
		p.Took = present.Duration(took) + " or more"
	}
	if f := tree.Failure; f != nil && f.Seq != wire.RunSeq {
		p.Failure = locate(tree, f.Key())
		p.Failure.Node, p.Failure.Error, p.Failure.WasOpen = nodeName(f.Node, f.Seq), f.Error, f.Open
	}
	if now := tree.Current; now != nil {
		p.Current = locate(tree, wire.Key{ExecutionID: now.ExecutionID, Seq: now.Seq})
		p.Current.Node = nodeName(now.Node, now.Seq)
		if started := present.Moment(now.StartedAt); !started.IsZero() {
			p.Current.Since = present.Duration(max(r.now.Sub(started), 0))
		}
		if now.Waiting && !p.Waits {
			p.Waits, p.Until = true, present.WakeAt(now.WakeAt)
		}
	}
	return p
}

func parentURL(run *wire.Run) string {
	switch {
	case run.ParentExecutionID == "":
		return ""
	case run.ParentSeq != nil && *run.ParentSeq >= 0:
		return nodeURL(run.ParentExecutionID, wire.Key{ExecutionID: run.ParentExecutionID, Seq: *run.ParentSeq})
	}
	return runURL(run.ParentExecutionID)
}

// nodeURL opens the page of a root's tree that holds a node, with that node unfolded.
func nodeURL(root string, key wire.Key) string {
	return runURL(root, "at", key.ExecutionID, "seq", strconv.Itoa(key.Seq)) + "#" + anchor(key)
}

func locate(tree wire.Tree, key wire.Key) *nodeLink {
	var path []string
	for i := range tree.Rows {
		row := &tree.Rows[i]
		path = path[:min(row.Depth, len(path))]
		if row.Key() == key {
			return &nodeLink{URL: "#" + anchor(key), Path: path}
		}
		if len(path) == row.Depth {
			path = append(path, nodeName(row.Node, row.Seq))
		}
	}
	return &nodeLink{URL: nodeURL(tree.Execution.ID, key)}
}
