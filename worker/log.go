package worker

import (
	"cmp"
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/commit"
	"github.com/rp-dag/rp-dag/commit/source"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/runlog/logread"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/retention"
	"github.com/rp-dag/rp-dag/worker/partition"
	"github.com/rp-dag/rp-dag/worker/recovery"
)

// wireLog connects the log's stream, feed, retention and queries.
func (w *Worker) wireLog(db *store.DB) {
	log := &runlog.Log{DB: db, StallAfter: w.config.StallAfter, Now: time.Now, Mask: w.config.Mask, KeepCache: w.config.KeepCache}
	intake := w.newConsumer(bus.LogStream(w.config.Partition), consumer.Config{Store: db, GroupBytes: commit.GroupBytes, RepeatUnsettled: true})
	keeper := w.newKeeper(log, intake)
	// Listeners also poll, so a lost event only delays them.
	events := commit.NewEvents(func(e wire.RunsChanged) { _ = w.bus.Announce(wire.SubjectRunEvents, e) })
	eraser := w.wireErasure(log, events.Changed)
	feed := commit.New(commit.Config{
		Log: log, KeepCache: w.config.KeepCache, Metrics: w.metrics,
		Source: source.New(source.Config{Client: w.valkey, Bounded: w.cache.Bounded, CloseBounded: w.cache.CloseBounded}),
		Stored: func(stored runlog.Stored) {
			keeper.Saw(stored.NewRuns)
			events.Changed(stored.IDs)
			if stored.Erased > 0 {
				eraser.WakeSweep()
			}
		},
	})
	w.startAsOwner(func(ctx context.Context) error { return intake.Run(ctx, eraser.Feed(feed)) })
	w.startAsOwner(keeper.Run)
	w.startAsOwner(w.newSealer(log, intake).Run)
	w.startAsOwner(events.Run)
	w.startAsOwner(func(ctx context.Context) error {
		return recovery.ServeInventory(ctx, w.bus.Conn, w.config.Partition, log)
	})

	command := wire.CommitLog
	command.Subject = wire.LogSubject(w.config.Partition)
	query.Describe(w.table, command)
	intakeForms := func(context.Context, wire.Empty) (wire.LogIntake, error) { return wire.LogIntake{Packs: true}, nil }
	partition.Handle(w.partitions, wire.GetLogIntake, intakeForms, w.partitions.MergeLogIntake).InLane(query.Runtimes)
	w.wireLogReads(log)
	w.wireClosedRuns(log, intake)
	w.registerLogGauges(log)
}

func (w *Worker) newKeeper(log *runlog.Log, intake *consumer.Consumer) *retention.Keeper {
	diskFull := func() bool { return w.roomFor(wire.StreamLog, log.DB) != nil }
	keeper := retention.New(retention.Config{
		Limits: w.config.Retention, Log: log, Logger: w.log, Metrics: w.metrics,
		DiskFull: diskFull, Repeating: intake.Repeating,
		// A fault in another feed does not keep the log from listening.
		Listening: func() bool {
			return cmp.Or(intake.Err(), w.bus.Err(), health.Unready(w.cache.Problems()), w.lease.Err()) == nil && !diskFull()
		},
		StreamEnd: func(ctx context.Context) (uint64, bool) {
			status := intake.Status(ctx)
			return status.Sequence + status.Backlog, status.Error == ""
		},
	})
	w.problems.Add(keeper.Problems)
	return keeper
}

// behindMs is how long an announcement must have waited for sealing to give way to intake.
const behindMs = 200

func (w *Worker) newSealer(log *runlog.Log, intake *consumer.Consumer) *runlog.Sealer {
	monitor := health.NewMonitor(w.log, "sealing")
	w.problems.Add(func() []wire.Problem {
		return monitor.Problem(wire.Problem{
			Part: wire.PartLog, Code: "sealing_failing",
			Remedy: "Mend the cause. Until then new runs take twice the room, and are found by reading them.",
		})
	})
	return &runlog.Sealer{
		Log: log, Report: monitor.Report,
		Paused: func() bool { return w.roomFor(wire.StreamLog, log.DB) != nil },
		Busy:   func(ctx context.Context) bool { return intake.Status(ctx).BacklogAgeMs > behindMs },
	}
}

func (w *Worker) wireLogReads(log *runlog.Log) {
	reader := logread.New(log, w.bus.MaxReply)
	group := w.partitions
	group.HandleList(reader)
	partition.Handle(group, wire.ExecutionTree, reader.Tree, group.FindTree)
	partition.Handle(group, wire.GetEntry, reader.Entry, group.FindEntry)
	partition.Handle(group, wire.GetStats, reader.Stats, group.MergeStats).InLane(query.Scan)
	partition.Handle(group, wire.GetWorkflowStats, reader.WorkflowStats, group.MergeWorkflowStats).InLane(query.Scan)
}

func (w *Worker) registerLogGauges(log *runlog.Log) {
	gauge := func(name, help string, read func(*runlog.Snapshot) int64) {
		promauto.With(w.metrics).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() (value float64) {
			_ = log.View(func(s *runlog.Snapshot) error {
				value = float64(read(s))
				return nil
			})
			return value
		})
	}
	gauge("rpdag_log_runs", "Runs in the store.", func(s *runlog.Snapshot) int64 { return int64(s.RunCount()) })
	gauge("rpdag_log_live_bytes", "Size of the stored entries before compression.", (*runlog.Snapshot).LiveBytes)
	gauge("rpdag_log_sealed_runs", "Runs that are in the index. Queries read the others.", func(s *runlog.Snapshot) int64 {
		return int64(s.Index().Runs())
	})
	gauge("rpdag_log_stalled_runs", "Open runs that have been silent for --stall-after.", func(s *runlog.Snapshot) int64 {
		return int64(s.StalledCount())
	})
}
