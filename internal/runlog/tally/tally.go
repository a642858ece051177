// Package tally counts runs as they close: by workflow, and the failed ones by failure group. The counts
// are written in the transaction that stores the close, and stay when retention removes the run.
//
// Of a run's text only its workflow's name is kept. A failure group is a hash, and its node and error
// are read from one of its runs for each query. So nothing that is masked, erased or removed lingers here.
package tally

import (
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// maxNameBytes bounds a workflow's name in a row or a metric.
const maxNameBytes = 200

func workflowTable(s *runlog.Snapshot) table { return table{s.WorkflowCounts(), wire.OtherWorkflows} }

func failureTable(s *runlog.Snapshot) table { return table{s.FailureCounts(), otherGroup.key()} }

// Count is a Log's AfterPut.
func Count(w *runlog.Writer, stored *runlog.Stored) error {
	if len(stored.Closed) == 0 && len(stored.FailedAgain) == 0 {
		return nil
	}
	byWorkflow, g := changes{}, newGrouper(w)
	for _, run := range stored.Closed {
		at := countedAt(run)
		byWorkflow.row(at, workflowName(string(run.Workflow))).observe(run)
		if string(run.Status) == wire.Failed {
			g.add(run.ID, at)
		}
	}
	for _, again := range stored.FailedAgain {
		g.reconsider(again)
	}
	g.reconsiderParents()
	if err := workflowTable(w.Snapshot).apply(byWorkflow); err != nil {
		return err
	}
	return failureTable(w.Snapshot).apply(g.changes)
}

// countedAt is when the run ended, by its own account if that can be true. Otherwise it is when the
// close was stored, so that a wrong clock neither hides the run nor makes rows without bound.
func countedAt(run *runlog.Summary) int64 {
	earliest := run.WrittenAt - (wire.TrendDays * days.length).Milliseconds()
	if run.EndedAt < earliest {
		return run.WrittenAt
	}
	return min(run.EndedAt, run.WrittenAt)
}

func (r *row) observe(run *runlog.Summary) {
	r.Total++
	switch string(run.Status) {
	case wire.Done:
		r.Done++
	case wire.Failed:
		r.Failed++
	case wire.Cancelled:
		r.Cancelled++
	}
	if ms, known := run.Duration(); known {
		r.Durations.Observe(ms)
	}
}

// workflowName is valid UTF-8 of a bounded length. Long names that begin alike stay apart.
func workflowName(workflow string) string {
	name := strings.ToValidUTF8(workflow, "\uFFFD")
	if len(name) <= maxNameBytes {
		return name
	}
	const suffixBytes = len("…") + 8
	return fmt.Sprintf("%s%08x", wire.Clip(name, maxNameBytes-suffixBytes), crc32.ChecksumIEEE([]byte(name)))
}
