package console

import (
	"cmp"
	"hash/fnv"
	"io"
	"strconv"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

// maxIndentClass is the deepest indentation that the stylesheet has.
const maxIndentClass = 8

type waterfall struct {
	Rows []nodeRow
	// Ticks label the time axis at its quarters, counted from the start of the run.
	Ticks []string
	// Timed says that self times and the critical path are known.
	Timed bool
}

// A nodeRow is ready to print: a template is many times slower than Go at working anything out.
type nodeRow struct {
	Anchor, Class, Depth string
	Name, State, Icon    string
	// Attempt is set from the second on.
	Attempt int
	// Tag is a word beside the name on what is unusual, and Notes explain it.
	Tag   string
	Notes []string
	Gaps  []string

	Took, Self, X, Width string
	Critical             bool
	Foldable, Open       bool

	Facts, Error, EntryURL string
	Child, ChildURL        string
	Payloads               []payload
}

// anchor is a row's id in the page. It stays the same while the tree grows.
func anchor(key wire.Key) string {
	sum := fnv.New64a()
	_, _ = io.WriteString(sum, key.ExecutionID)
	return "n" + strconv.FormatUint(sum.Sum64(), 36) + "-" + strconv.Itoa(key.Seq)
}

func nodeName(name string, seq int) string {
	if name == "" {
		return "node " + strconv.Itoa(seq)
	}
	return wire.Clip(name, 300)
}

func newWaterfall(r *request, tree wire.Tree, timings analysis.Timings, timed bool) waterfall {
	axis := axisOf(timings, len(tree.Rows) == tree.TotalRows)
	w := waterfall{Timed: timed, Rows: make([]nodeRow, len(tree.Rows))}
	origin := cmp.Or(timings.Run.Start, axis.Start)
	for quarter := range int64(4) {
		w.Ticks = append(w.Ticks, millis(max(axis.Start-origin+(axis.End-axis.Start)*quarter/4, 0)))
	}
	runs := analysis.RunsByID(tree)
	chosen, _ := chosenRow(r)
	for i := range tree.Rows {
		row, n := &tree.Rows[i], &w.Rows[i]
		n.describe(row, runs)
		n.Payloads = r.payloadsOf(row.Key(), row.Written, row.Omitted, row.Malformed)
		n.drawBar(row, timings.Rows[i], axis, timed)
		n.Foldable = i+1 < len(tree.Rows) && tree.Rows[i+1].Depth > row.Depth
		if f := tree.Failure; f != nil && f.Key() == row.Key() {
			n.Class, n.Open = n.Class+" cause", true
		}
		if now := tree.Current; now != nil && now.ExecutionID == row.ExecutionID && now.Seq == row.Seq {
			n.Class, n.Tag = n.Class+" current", cmp.Or(n.Tag, "now")
		}
		n.Open = n.Open || chosen != nil && *chosen == wire.RowRef{ExecutionID: row.ExecutionID, Seq: row.Seq}
	}
	if newest, _ := newestRow(tree); r.following() && newest >= 0 {
		w.Rows[newest].Class += " followed"
	}
	return w
}

// axisOf is the time that the bars are drawn on: the whole run or, for one page of many, what that page covers.
func axisOf(timings analysis.Timings, wholeRun bool) (axis analysis.Span) {
	if wholeRun {
		axis = timings.Run.Span
	}
	for _, t := range timings.Rows {
		axis = axis.With(t.Span)
	}
	return axis
}

func (n *nodeRow) describe(row *wire.Row, runs map[string]*wire.Run) {
	n.Anchor, n.Depth, n.Name, n.State = anchor(row.Key()), strconv.Itoa(row.Depth), nodeName(row.Node, row.Seq), present.RowState(row)
	n.Error, n.EntryURL = row.Error, link("/entry", "key", row.Key().String())
	switch run := runs[row.ExecutionID]; {
	case row.Interrupted:
		n.Tag = present.Interrupted
		n.Notes = append(n.Notes, "This node was still open when its run ended. Either the runtime stopped inside it, or the entry that closes it was lost.")
	case wire.IsOpen(row.State) && run != nil && run.Stalled:
		n.State, n.Tag = present.Stalled, present.Stalled
	case row.State == wire.Waiting, row.State == wire.Cancelled, row.Damaged:
		n.Tag = n.State
	}
	if until := present.WakeAt(row.WakeAt); row.State == wire.Waiting && !until.IsZero() {
		n.Notes = append(n.Notes, "It waits until "+utc(until)+".")
	}
	if row.Attempt > 1 {
		n.Attempt = row.Attempt
	}
	n.Tag = cmp.Or(present.FaultWord(row.Faults), n.Tag)
	n.Notes = append(n.Notes, present.FaultNotes(row.Faults)...)
	n.Icon = stateClass(n.State)
	n.Class = n.Icon + " d" + strconv.Itoa(min(row.Depth, maxIndentClass))
	if row.RemovedBefore > 0 {
		n.Gaps = append(n.Gaps, "Retention has removed "+plural(row.RemovedBefore, "node", "nodes")+" here.")
	}
	if row.GapBefore > 0 {
		n.Gaps = append(n.Gaps, plural(row.GapBefore, "node", "nodes")+" never arrived here. "+
			"The runtime drops log entries rather than slow a workflow, so the work itself may well have been done.")
	}
	n.describeChild(row, runs[row.Child()])
}

func (n *nodeRow) describeChild(row *wire.Row, child *wire.Run) {
	note := func(tag, text string) { n.Tag, n.Notes = cmp.Or(n.Tag, tag), append(n.Notes, text) }
	if id := row.Child(); id != "" && row.Link != wire.LinkMissing && row.Link != wire.LinkRemoved {
		n.Child, n.ChildURL = id, runURL(id)
	}
	switch {
	case row.Link == wire.LinkMissing:
		note("child missing", "This node delegated to the run "+row.Child()+", which is not stored. Its entries were lost, or have not arrived yet.")
	case row.Link == wire.LinkRemoved:
		note("child removed", "This node delegated to the run "+row.Child()+", which has since been removed from the log.")
	case row.Link == wire.LinkCycle:
		note("shown above", "The run that this node delegated to is already shown in this tree, so it is not repeated.")
	case row.Link == wire.LinkTooDeep:
		note("too deep", "The run that this node delegated to lies more than 64 levels down. Open it to go on.")
	case child != nil && child.Damaged:
		note("child damaged", "The stored bytes of the child run are damaged.")
	case child != nil && child.Status == wire.Unknown:
		note("run entry lost", "The child run's own entry never arrived, so only its nodes are known.")
	case child != nil:
		n.Child = wire.Clip(cmp.Or(child.Workflow, child.ID), 200)
		if child.Error != "" && row.Error == "" {
			n.Notes = append(n.Notes, "The child run ended with: "+child.Error)
		}
		for _, fault := range present.FaultNotes(child.Faults) {
			note("child "+present.FaultWord(child.Faults), "The child run: "+fault)
		}
	}
}

func (n *nodeRow) drawBar(row *wire.Row, t analysis.Timing, axis analysis.Span, timed bool) {
	n.Took, n.Facts = "–", "Node "+strconv.Itoa(row.Seq)+" of "+row.ExecutionID
	if t.Start == 0 {
		return
	}
	length := axis.End - axis.Start
	// Even a node that took no time gets a sliver of the axis.
	n.X, n.Width = coordinate(t.Start-axis.Start, length), coordinate(max(400*(t.End-t.Start), length, 1), 400*max(length, 1))
	n.Facts += " · started " + utc(present.Moment(t.Start))
	if t.Duration() == 0 && (row.EndedAt == nil || len(row.Malformed) > 0) {
		return
	}
	n.Took = present.Duration(t.Duration())
	if timed {
		n.Self, n.Critical = present.Duration(t.Self), t.Critical
	}
	if n.Critical {
		n.Class += " critical"
	}
}
