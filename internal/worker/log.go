package worker

import (
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

func (w *Worker) wireLog(*store.DB) { w.wireLogReads(&runlog.Log{}) }
