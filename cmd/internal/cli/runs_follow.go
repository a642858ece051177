package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/present"
)

// followPoll is how often a run is read without an event for it: events may be lost, and a new
// child's id is not known yet.
const followPoll = time.Second

// A changeSink shows a run that is being followed.
type changeSink interface {
	// page shows the rows of a page that are new or have changed.
	page(page wire.Tree, changed []wire.Row) error
	// idle is called between two readings, with the rows that are open.
	idle(open []wire.Row)
	// ended is called once: with the last page if the run has ended, else with nil.
	ended(last *wire.Tree) error
}

// A follower reads a tree again and again, and passes on what differs.
type follower struct {
	client *client.Client
	sink   changeSink
	// from is the cursor of the first page that may still change.
	from   wire.TreeRequest
	shown  map[wire.Key]shownRow
	runs   map[string]bool
	open   []wire.Row
	latest wire.Tree
}

type shownRow struct {
	state, refused string
	endedAt        int64
}

// followRun returns when the run ends. It outlasts a restart of the worker.
func followRun(cmd *cobra.Command, c *client.Client, id string, sink changeSink) (wire.Run, error) {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	events, err := c.WatchRuns(ctx)
	if err != nil {
		return wire.Run{}, err
	}
	f := &follower{client: c, sink: sink, from: wire.TreeRequest{ID: id}, shown: map[wire.Key]shownRow{}, runs: map[string]bool{}}
	for reachable := true; ; {
		began := time.Now()
		final, err := f.read(ctx)
		switch {
		case final:
			return f.latest.Execution, sink.ended(&f.latest)
		case err == nil && hasEnded(f.latest.Execution):
			// Once more from the top, for the pages that were read while it still ran.
			f.from.Cursor = ""
			continue
		case err == nil:
			sink.idle(f.open)
		case ctx.Err() != nil || len(f.runs) == 0 || exitCode(err) != exitUnavailable:
			_ = sink.ended(nil)
			return wire.Run{}, err
		case reachable:
			sink.idle(nil)
			cmd.PrintErrln("rp-dag: waiting for the worker:", term.Printable(err.Error()))
		}
		reachable = err == nil
		// A large tree is read less often, so that following it leaves the worker free.
		_ = retry.Pause(ctx, min(max(100*time.Millisecond, 3*time.Since(began)), 5*time.Second))
		f.awaitChange(ctx, events)
	}
}

// hasEnded also holds for a damaged run, of which no end will ever show.
func hasEnded(run wire.Run) bool {
	return run.Damaged || !wire.IsOpen(run.Status) && run.Status != wire.Unknown
}

// read reports whether it has seen all of the tree after the run ended.
func (f *follower) read(ctx context.Context) (final bool, _ error) {
	settled := true
	final, f.open = f.from.Cursor == "", f.open[:0]
	for page, err := range f.client.TreePages(ctx, f.from) {
		if err != nil {
			return false, err
		}
		f.latest, f.runs[page.Execution.ID] = page, true
		final = final && hasEnded(page.Execution)
		if err := f.sink.page(page, f.changes(page.Rows)); err != nil {
			return false, err
		}
		stillRuns := func(run wire.Run) bool { return wire.IsOpen(run.Status) && run.ID != page.Execution.ID }
		settled = settled && len(f.open) == 0 && !slices.ContainsFunc(page.Executions, stillRuns)
		if settled && page.NextCursor != "" {
			f.from.Cursor = page.NextCursor
		}
	}
	return final, nil
}

// changes returns the rows that are new or differ, and notes those that are open. The close of a node
// that was shown before comes after the rows beneath it, as it did in time.
func (f *follower) changes(rows []wire.Row) (changed []wire.Row) {
	var closes []wire.Row
	release := func(depth int) {
		for n := len(closes) - 1; n >= 0 && closes[n].Depth >= depth; n-- {
			changed, closes = append(changed, closes[n]), closes[:n]
		}
	}
	for _, row := range rows {
		release(row.Depth)
		now := shownRow{state: present.RowState(&row), refused: row.Refused}
		if row.EndedAt != nil {
			now.endedAt = *row.EndedAt
		}
		if before, known := f.shown[row.Key()]; !known {
			changed = append(changed, row)
		} else if before != now {
			closes = append(closes, row)
		}
		f.shown[row.Key()], f.runs[row.ExecutionID] = now, true
		if wire.IsOpen(now.state) {
			f.open = append(f.open, row)
		}
	}
	release(0)
	return changed
}

func (f *follower) awaitChange(ctx context.Context, events <-chan wire.RunsChanged) {
	for poll := time.After(followPoll); ; {
		select {
		case event, open := <-events:
			if !open || event.More || slices.ContainsFunc(event.IDs, func(id string) bool { return f.runs[id] }) {
				return
			}
		case <-poll:
			return
		case <-ctx.Done():
			return
		}
	}
}

// jsonChanges prints {"row":…} for each change, and the run itself last.
type jsonChanges struct{ out io.Writer }

type runChange struct {
	Row       *wire.Row         `json:"row,omitempty"`
	Execution *wire.Run         `json:"execution,omitempty"`
	Failure   *wire.TreeFailure `json:"failure,omitempty"`
}

func (j jsonChanges) print(change runChange) error {
	line, err := term.JSONLine(change)
	if err == nil {
		_, err = fmt.Fprintln(j.out, line)
	}
	return err
}

func (j jsonChanges) page(_ wire.Tree, changed []wire.Row) error {
	for _, row := range changed {
		if err := j.print(runChange{Row: &row}); err != nil {
			return err
		}
	}
	return nil
}

func (jsonChanges) idle([]wire.Row) {}

func (j jsonChanges) ended(last *wire.Tree) error {
	if last == nil {
		return nil
	}
	return j.print(runChange{Execution: &last.Execution, Failure: last.Failure})
}

// A liveTree prints a line for each change. On a terminal, open nodes share one last line, which
// is rewritten, and get their own when they close.
type liveTree struct {
	treeView
	rewrites bool
}

func newLiveTree(out io.Writer, payloads bool) *liveTree {
	t := term.NewTable(out)
	// Room for most nodes that may come, so that the columns seldom move.
	t.Reserve(32, term.TextWidth(stateCell(wire.Running).Text), len("+59m59s"), len("59m59s+"))
	return &liveTree{treeView: treeView{Table: t, payloads: payloads, live: true}, rewrites: term.WantsColour(out)}
}

func (l *liveTree) page(page wire.Tree, changed []wire.Row) error {
	if l.rewrites {
		// A sub node is printed at once, since its child's rows come beneath it.
		changed = slices.DeleteFunc(changed, func(row wire.Row) bool {
			return present.RowState(&row) == wire.Running && row.Kind != wire.KindSub && row.Refused == ""
		})
	}
	if len(changed) > 0 {
		l.lastLine(term.Styled{})
	}
	return l.treeView.page(page, changed)
}

func (l *liveTree) idle(open []wire.Row) {
	var nodes []string
	for _, row := range slices.Backward(open[max(0, len(open)-10):]) {
		nodes = append(nodes, row.Node+" "+rowTook(row, l.runs[row.ExecutionID]))
	}
	var line term.Styled
	if len(nodes) > 0 || l.latest.Execution.Stalled || l.latest.Execution.Status == wire.Waiting {
		line = stateCell(present.RunState(&l.latest.Execution))
		line.Text += "  " + strings.Join(nodes, ", ")
	}
	l.lastLine(line)
}

// lastLine turns wrapping off while it writes, since a line that wrapped could not be erased.
func (l *liveTree) lastLine(line term.Styled) {
	if l.rewrites {
		line.Text = term.Printable(wire.Clip(line.Text, 500))
		_, _ = fmt.Fprint(l.Out(), "\r\x1b[K\x1b[?7l", line.Painted(), "\x1b[?7h")
	}
}

func (l *liveTree) ended(last *wire.Tree) error {
	l.lastLine(term.Styled{})
	if last == nil {
		return nil
	}
	state := runSummary(last.Execution)
	state.Text += ", " + countOf(last.TotalRows, "node")
	l.Row()
	l.Row(state)
	return l.conclude()
}
