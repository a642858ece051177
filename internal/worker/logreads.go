package worker

import "github.com/rp-dag/rp-dag/internal/runlog"

// wireLogReads answers the queries on the execution log.
func (w *Worker) wireLogReads(*runlog.Log) {}
