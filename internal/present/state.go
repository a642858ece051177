// Package present is what the CLI and the console say and accept alike: the states of runs and nodes,
// durations, times, and the selection of runs.
package present

import (
	"cmp"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Marks of the worker's that people read as states.
const (
	Stalled     = "stalled"
	Interrupted = "interrupted"
)

// RunState is a run's state as people see it.
func RunState(run *wire.Run) string {
	if run.Stalled {
		return Stalled
	}
	return cmp.Or(run.Status, wire.Unknown)
}

// RowState is a node's state as people see it.
func RowState(row *wire.Row) string {
	if row.Interrupted {
		return Interrupted
	}
	return cmp.Or(row.State, wire.Unknown)
}
