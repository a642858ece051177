// Package present is what the CLI and the console say and accept alike: the states of runs and nodes,
// durations, times, and the selection of runs.
package present

import (
	"cmp"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Marks of the worker's that people read as states.
const (
	Stalled     = "stalled"
	Interrupted = "interrupted"
	Damaged     = "damaged"
)

// RunState is a run's state as people see it.
func RunState(run *wire.Run) string {
	switch {
	case run.Damaged:
		return Damaged
	case run.Stalled:
		return Stalled
	}
	return cmp.Or(run.Status, wire.Unknown)
}

// RowState is a node's state as people see it.
func RowState(row *wire.Row) string {
	switch {
	case row.Damaged:
		return Damaged
	case row.Interrupted:
		return Interrupted
	}
	return cmp.Or(row.State, wire.Unknown)
}

// Moment reads a time of the log. It is zero if none was written, or one that cannot be Unix milliseconds.
func Moment(ms int64) time.Time {
	if !wire.IsUnixMillis(ms) {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

// WakeAt reads the time until which a run or node waits. It is zero if there is none.
func WakeAt(ms *int64) time.Time {
	if ms == nil {
		return time.Time{}
	}
	return Moment(*ms)
}
