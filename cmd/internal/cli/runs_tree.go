package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

const timelineCells = 20

// A treeView prints a tree for people, page by page.
type treeView struct {
	*term.Table
	payloads bool
	// live leaves out the timeline, which has no end yet.
	live bool

	latest wire.Tree
	runs   map[string]wire.Run
	// headed tells whether the columns' titles have been printed.
	headed bool
	// named is the run whose heading was printed last at each depth.
	named map[int]string
	// span is what the timeline covers.
	span analysis.Span
}

// page prints these rows of a page.
func (v *treeView) page(page wire.Tree, rows []wire.Row) error {
	if root := page.Execution; v.named == nil {
		v.named, v.span = map[int]string{0: root.ID}, analysis.RunSpan(&root, time.Now())
		if err := printRunHeading(term.NewTable(v.Out()), root, page.TotalRows); err != nil {
			return err
		}
	}
	v.latest, v.runs = page, make(map[string]wire.Run, len(page.Executions))
	for _, run := range page.Executions {
		v.runs[run.ID] = run
	}
	if len(rows) > 0 && !v.headed {
		v.headed = true
		v.Row()
		v.Header("NODE", "STATE", "START", "TOOK", "")
	}
	for _, row := range rows {
		v.node(row)
	}
	return v.Flush()
}

func printRunHeading(t *term.Table, run wire.Run, nodes int) error {
	optional := func(name, text string) {
		if text != "" {
			t.Row(term.Faint.Of(name), text)
		}
	}
	t.Row(term.Faint.Of("Run"), term.Bold.Of(run.ID))
	optional("Workflow", run.Workflow)
	state := runSummary(run)
	state.Text += ", " + countOf(nodes, "node")
	t.Row(term.Faint.Of("Status"), state)
	if started := present.Moment(run.StartedAt); !started.IsZero() {
		optional("Started", exactMomentText(started))
	}
	if run.Status == wire.Waiting {
		optional("Waits", waitText(run.WakeAt))
	}
	if run.ParentNode != "" && run.ParentExecutionID != "" {
		optional("Parent", run.ParentExecutionID+", node "+run.ParentNode)
	} else {
		optional("Parent", run.ParentExecutionID)
	}
	optional("Labels", pairsText(run.Labels))
	optional("Trace", run.Traceparent)
	optional("Params", payloadText(run.Params, run.Omitted["params"], wire.RunKey(run.ID)))
	optional("Result", payloadText(run.Result, run.Omitted["result"], wire.RunKey(run.ID)))
	for _, note := range present.FaultNotes(run.Faults) {
		t.Row(term.Faint.Of("Note"), term.Yellow.Of(note))
	}
	return t.Flush()
}

func waitText(wakeAt *int64) string {
	if until := present.WakeAt(wakeAt); !until.IsZero() {
		return "until " + exactMomentText(until)
	}
	return "with no time set"
}

// payloadText is a payload's own JSON, so that numbers keep their digits, or where to get it.
func payloadText(payload json.RawMessage, omitted int, key wire.Key) string {
	if omitted > 0 {
		return fmt.Sprintf("%s; see %s", humanize.IBytes(uint64(omitted)), entryCommand(key))
	}
	if len(payload) == 0 || string(payload) == "null" {
		return ""
	}
	text, _ := term.JSONLine(payload)
	return cmp.Or(text, string(payload))
}

func entryCommand(key wire.Key) string { return "rp-dag runs entry " + shellWord(key.String()) }

func treeGuides(depth int) string { return strings.Repeat("│  ", depth) }

func (v *treeView) node(row wire.Row) {
	guides := treeGuides(row.Depth)
	v.introduce(row.ExecutionID, row.Depth)
	if row.RemovedBefore > 0 {
		v.Row(term.Faint.Of(fmt.Sprintf("%s… %s removed by retention", guides, countOf(row.RemovedBefore, "node"))))
	}
	if row.GapBefore > 0 {
		v.Row(term.Yellow.Of(fmt.Sprintf("%s… %s never arrived", guides, countOf(row.GapBefore, "node"))))
	}
	name, state := term.Styled{Text: fmt.Sprintf("%s%d %s", guides, row.Seq, wire.Clip(row.Node, 60))}, stateCell(present.RowState(&row))
	if row.Attempt > 1 {
		name.Text += fmt.Sprintf(" (attempt %d)", row.Attempt)
	}
	failure := v.latest.Failure
	isCause := failure != nil && failure.Key() == row.Key()
	if isCause {
		name.Style = term.Bold
	}
	v.Row(name, state, v.offset(row), rowTook(row, v.runs[row.ExecutionID]), state.Style.Of(v.bar(row)))

	note := func(style term.Style, label, text string) {
		if text != "" {
			v.Row(style.Of(guides + "   " + label + text))
		}
	}
	switch {
	case isCause:
		note(term.Red, "↑ failed here: ", cmp.Or(wire.Clip(wire.ClipStacks(failure.Error, 0), 200), "it gave no error"))
	case row.State == wire.Cancelled:
		note(term.Faint, "", wire.Clip(wire.ClipStacks(row.Error, 0), 200))
	case v.runs[row.Child()].Status != wire.Failed || row.Link != "":
		// Otherwise the child's own rows say it better.
		note(term.Red, "", wire.Clip(wire.ClipStacks(row.Error, 0), 200))
	}
	if present.RowState(&row) == wire.Waiting {
		note(term.Faint, "waits ", waitText(row.WakeAt))
	}
	for _, fault := range present.FaultNotes(row.Faults) {
		note(term.Yellow, "", fault)
	}
	note(term.Yellow, "", linkText(row))
	if v.payloads {
		note(term.Faint, "input  ", payloadText(row.Input, row.Omitted["input"], row.Key()))
		note(term.Faint, "result ", payloadText(row.Result, row.Omitted["result"], row.Key()))
	}
	// A child without nodes gets its heading too. In a live view that is not yet known.
	if _, stored := v.runs[row.Child()]; stored && row.Link == "" && !v.live {
		v.introduce(row.Child(), row.Depth+1)
	}
}

// introduce names a child run above its rows.
func (v *treeView) introduce(id string, depth int) {
	if v.named[depth] == id {
		return
	}
	v.named[depth] = id
	run := v.runs[id]
	text := treeGuides(depth-1) + "┌ " + cmp.Or(wire.Clip(run.Workflow, 60), "a run without an entry") + "  " + id
	switch state := present.RunState(&run); state {
	case wire.Failed, wire.Cancelled, wire.Waiting, present.Stalled, present.Damaged:
		text += "  " + state
	}
	v.Row(term.Faint.Of(text))
	for _, fault := range present.FaultNotes(run.Faults) {
		v.Row(term.Yellow.Of(treeGuides(depth) + fault))
	}
}

func linkText(row wire.Row) string {
	child := strings.TrimSpace("its child " + row.Child())
	switch row.Link {
	case wire.LinkMissing:
		return child + " is not in the log"
	case wire.LinkRemoved:
		return child + " has been removed from the log"
	case wire.LinkCycle:
		return child + " is already shown above"
	case wire.LinkTooDeep:
		return child + " lies too deep to show here; show it by itself"
	}
	return ""
}

// offset is how long after the root a node started.
func (v *treeView) offset(row wire.Row) string {
	start := v.latest.Execution.StartedAt
	switch {
	case start == 0 || row.StartedAt == 0 || wire.InOtherUnit(start) || wire.InOtherUnit(row.StartedAt):
		return "-"
	case row.StartedAt < start:
		return "-" + spanText(start-row.StartedAt)
	}
	return "+" + spanText(row.StartedAt-start)
}

// bar draws a node's share of the root's time.
func (v *treeView) bar(row wire.Row) string {
	span := analysis.RowSpan(&row, new(v.runs[row.ExecutionID]), time.Now())
	if v.live || span.Start == 0 || v.span.End <= v.span.Start {
		return ""
	}
	cell := func(at int64) int {
		share := (float64(at) - float64(v.span.Start)) / max(1, float64(v.span.End)-float64(v.span.Start))
		return int(max(0, min(1, share))*timelineCells + 0.5)
	}
	from := min(cell(span.Start), timelineCells-1)
	return strings.Repeat(" ", from) + strings.Repeat("━", max(1, cell(span.End)-from))
}

// conclude says what the reader came for: why the run failed, or why it shows no end.
func (v *treeView) conclude() error {
	run, failure := v.latest.Execution, v.latest.Failure
	switch {
	case failure != nil:
		v.Row()
		v.Row(term.Red.Of(failureHeading(failure)))
		v.explain(cmp.Or(failure.Error, run.Error), failure.Key())
	case run.Status == wire.Cancelled && run.Error != "":
		v.Row()
		v.Row("Cancelled")
		v.explain(run.Error, wire.RunKey(run.ID))
	case run.Stalled:
		where := ""
		if at := v.latest.Current; at != nil {
			where = fmt.Sprintf(" at node %d %s of %s", at.Seq, at.Node, at.ExecutionID)
		}
		v.Row()
		v.Row(term.Yellow.Of("Stalled" + where))
		v.Row("  The run is open, but nothing in it has been written for the worker's --stall-after.")
	}
	if firing := wire.FiringOf(run); firing != "" {
		v.Row()
		v.Row(term.Faint.Of("The event that started it: rp-dag firings show " + shellWord(firing)))
	}
	if run.Status == wire.Unknown && !run.Damaged {
		v.Row()
		v.Row(term.Yellow.Of("The run's own entry has not arrived, so its status is unknown."))
	}
	return v.Flush()
}

func failureHeading(f *wire.TreeFailure) string {
	switch {
	case f.Seq == wire.RunSeq:
		return "Failed, and no node in the log explains it"
	case f.Open:
		return fmt.Sprintf("Failed while node %d %s of %s was open", f.Seq, f.Node, f.ExecutionID)
	}
	return fmt.Sprintf("Failed at node %d %s of %s", f.Seq, f.Node, f.ExecutionID)
}

// explain keeps an error's lines, such as a stack trace's, but indented, so that none passes for ours.
func (v *treeView) explain(message string, key wire.Key) {
	for line := range strings.Lines(message) {
		v.Row("  " + strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    "))
	}
	v.Row(term.Faint.Of("Its whole entry: " + entryCommand(key)))
}
