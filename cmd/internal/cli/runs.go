package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

func newRunsCommand(a *app) *cobra.Command {
	runs := group("runs", "Find runs and see what happened in them",
		newRunsListCommand(a), newRunsShowCommand(a), newRunsEntryCommand(a), newRunsDiffCommand(a), newRunsExportCommand(a),
		newRunsEraseCommand(a), newRunsErasuresCommand(a),
		newRunsRerunCommand(a))
	runs.Example = `  rp-dag runs list --status failed --since 2h
  rp-dag runs show exec-1a04d1ad80a-1`
	return runs
}

func logSource(c *client.Client) analysis.Source {
	return analysis.Source{Tree: c.Tree, Entry: c.EntryChunk, List: c.Runs}
}

// runIDArgs takes a run's id and up to this many further arguments.
func runIDArgs(further int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usageErrorf("name a run by its id, which 'rp-dag runs list' shows")
		}
		return cobra.MaximumNArgs(1+further)(cmd, args)
	}
}

func stateCell(state string) term.Styled {
	switch state {
	case wire.Done:
		return term.Green.Of("✓ done")
	case wire.Failed:
		return term.Red.Of("✗ failed")
	case wire.Running:
		return term.Cyan.Of("● running")
	case wire.Waiting:
		return term.Cyan.Of("○ waiting")
	case wire.Cancelled:
		return term.Faint.Of("– cancelled")
	case present.Damaged:
		return term.Red.Of("! damaged")
	case present.Stalled, present.Interrupted:
		return term.Yellow.Of("! " + state)
	}
	return term.Yellow.Of("? " + cmp.Or(wire.Clip(state, 20), wire.Unknown))
}

func runTook(run wire.Run) string {
	return tookText(analysis.RunSpan(&run, time.Now()), analysis.HasSpan(&run), wire.IsOpen(run.Status))
}

func rowTook(row wire.Row, run wire.Run) string {
	return tookText(analysis.RowSpan(&row, &run, time.Now()), row.EndedAt != nil, wire.IsOpen(present.RowState(&row)))
}

// tookText ends in + while the time still grows.
func tookText(span analysis.Span, ended, open bool) string {
	switch {
	case span.Start == 0 || !ended && !open:
		return "-"
	case open:
		return spanText(span.End-span.Start) + "+"
	}
	return spanText(span.End - span.Start)
}

// runSummary is a run's state and the time that it took.
func runSummary(run wire.Run) term.Styled {
	state := stateCell(present.RunState(&run))
	if took := runTook(run); took != "-" {
		state.Text += ", " + took
	}
	return state
}
