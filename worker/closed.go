package worker

import (
	"context"
	"time"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
	"github.com/rp-dag/rp-dag/internal/runlog/logread"
	"github.com/rp-dag/rp-dag/internal/runlog/tally"
	"github.com/rp-dag/rp-dag/otlp"
	"github.com/rp-dag/rp-dag/worker/partition"
)

// wireClosedRuns connects what follows a run's close: its counts, its metrics and its trace.
func (w *Worker) wireClosedRuns(log *runlog.Log, intake *consumer.Consumer) {
	counts, metrics := tally.Reader{Log: log}, tally.NewMetrics(w.metrics, w.config.MetricWorkflows)
	// If the counts cannot be read, the store reports it, and each series starts with its first run.
	_ = metrics.Expect(context.Background(), counts)
	partition.Handle(w.partitions, wire.GetTrend, counts.Trend, w.partitions.MergeTrend).InLane(query.Scan)
	partition.Handle(w.partitions, wire.ListFailures, counts.Failures, w.partitions.MergeFailures).InLane(query.Scan)

	trees := logread.New(log, func() int { return tracePageBytes })
	exporter := otlp.New(otlp.Config{
		Client: w.traces, Payloads: w.config.OTLPPayloads, Log: log, Logger: w.log, Metrics: w.metrics,
		Source:      analysis.Source{Tree: trees.Tree, Entry: trees.Entry},
		AwaitIntake: func(ctx context.Context) { awaitIntake(ctx, intake) },
	})
	w.problems.Add(exporter.Problems)
	w.startAsOwner(exporter.Run)

	log.AfterPut = func(writer *runlog.Writer, stored *runlog.Stored) error {
		metrics.AfterPut(writer, stored)
		exporter.AfterPut(writer, stored)
		return tally.Count(writer, stored)
	}
}

// tracePageBytes is how much of a tree the exporter reads at a time.
const tracePageBytes = 1 << 20

// awaitIntake returns once all that the stream holds now is stored. If the stream cannot be asked,
// nothing more will be for a while, so it does not wait.
func awaitIntake(ctx context.Context, intake *consumer.Consumer) {
	status := intake.Status(ctx)
	end := status.Sequence + status.Backlog
	for status.Backlog > 0 && status.Sequence < end && retry.Pause(ctx, 100*time.Millisecond) == nil {
		status = intake.Status(ctx)
	}
}
