package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

func logCommands(a *app) []*cobra.Command {
	runs := group("runs", "Find runs and see what happened in them",
		newRunsListCommand(a), newRunsShowCommand(a), newRunsEntryCommand(a))
	runs.Example = `  rp-dag runs list --status failed --since 2h
  rp-dag runs show exec-1a04d1ad80a-1`
	return []*cobra.Command{newDemoCommand(), runs, newStatsCommand(a), newStatusCommand(a), newRejectsCommand(a), newVersionCommand(a)}
}

// logReader returns a client that waits --timeout for each page.
func (a *app) logReader() (*client.Client, error) {
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	return c.WithQueryTimeout(a.timeout), nil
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

// Marks of the worker's that people read as states.
const (
	stateStalled     = "stalled"
	stateInterrupted = "interrupted"
)

func runState(run wire.Run) string {
	if run.Stalled {
		return stateStalled
	}
	return run.Status
}

func rowState(row wire.Row) string {
	if row.Interrupted {
		return stateInterrupted
	}
	return row.State
}

func stateCell(state string) styled {
	switch state {
	case wire.Done:
		return styleGreen.of("✓ done")
	case wire.Failed:
		return styleRed.of("✗ failed")
	case wire.Running:
		return styleCyan.of("● running")
	case stateStalled, stateInterrupted:
		return styleYellow.of("! " + state)
	}
	return styleYellow.of("? " + wire.Clip(state, 20))
}

// endOf is when a run or node ended, or now if it goes on. It is false if nobody knows.
func endOf(state string, startedAt int64, endedAt *int64) (int64, bool) {
	if endedAt != nil {
		return *endedAt, startedAt != 0
	}
	return max(startedAt, time.Now().UnixMilli()), startedAt != 0 && (state == wire.Running || state == stateStalled)
}

// tookText ends in + while the time still grows.
func tookText(state string, startedAt int64, endedAt *int64) string {
	end, known := endOf(state, startedAt, endedAt)
	switch {
	case !known:
		return "-"
	case endedAt == nil:
		return spanText(end-startedAt) + "+"
	}
	return spanText(end - startedAt)
}
