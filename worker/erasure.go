package worker

import (
	"context"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/erasure"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/worker/partition"
)

// wireErasure starts the background work of erasures and serves their queries. The log's consumer takes its Feed.
func (w *Worker) wireErasure(log *runlog.Log, erased func(ids []string)) *erasure.Eraser {
	eraser := erasure.New(erasure.Config{
		Log: log, Partition: w.config.Partition, Valkey: w.valkey, Publish: w.publish, MaxMessage: w.bus.MaxReply,
		Erased: erased, Logger: w.log, Metrics: w.metrics,
	})
	w.startAsOwner(eraser.Run)
	// At a start this may fail for a moment, together with everything else.
	w.problems.AddLasting(5*time.Second, eraser.Problems)
	query.Describe(w.table, wire.EraseRuns)
	partition.Handle(w.partitions, wire.PreviewErasure, eraser.Preview, w.partitions.MergeErasurePreview)
	partition.Handle(w.partitions, wire.ListErasures, eraser.List, w.partitions.MergeErasures)
	return eraser
}

// publish returns once a stream has the message.
func (w *Worker) publish(ctx context.Context, subject string, body []byte) error {
	if err := w.bus.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := w.bus.JetStream.Publish(ctx, subject, body)
	return w.bus.Explain(err)
}
