package worker

import (
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/logread"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// wireLogReads answers the queries on the execution log.
func (w *Worker) wireLogReads(log *runlog.Log) {
	reader := logread.New(log, w.bus.MaxReply)
	w.logReader = reader
	query.Handle(w.table, wire.ListExecutions, reader.List)
	query.Handle(w.table, wire.ExecutionTree, reader.Tree)
	query.Handle(w.table, wire.GetEntry, reader.Entry)
	query.Handle(w.table, wire.GetStats, reader.Stats)
	query.Handle(w.table, wire.GetWorkflowStats, reader.WorkflowStats)
}
