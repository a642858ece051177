// Package otlp sends each finished tree to an OpenTelemetry collector as a trace.
//
// Intake only notes the id of the tree's root, in a bounded set. The tree is read later, through the
// queries that everyone reads it with, so a collector that is down or slow holds up nothing but traces.
// The set is in memory, and is worked out again after a restart from a position that the log's store keeps.
package otlp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

const (
	// announceLag is how long a runtime is given to announce the rest of a tree whose close has been read.
	announceLag = 500 * time.Millisecond
	// outagePause is the wait before trees are read again that the collector was not there to take.
	outagePause = 3 * time.Second
	// stopGrace is how long a worker that stops goes on sending.
	stopGrace = 3 * time.Second
)

// Why a trace was dropped.
const (
	queueFull  = "queue_full"
	removed    = "removed"
	unreadable = "unreadable"
	notTaken   = "not_taken"
)

// Config is what an Exporter needs.
type Config struct {
	// Client is nil if there is nowhere to send to. The Exporter then only has its metrics.
	Client otlptrace.Client
	// Payloads includes params, input and result.
	Payloads bool
	Log      *runlog.Log
	// Source reads the trees of Log, masked.
	Source analysis.Source
	// AwaitIntake returns once all that the log's stream held at the call is stored, or ctx ends.
	AwaitIntake func(context.Context)
	Logger      zerolog.Logger
	Metrics     prometheus.Registerer
}

// An Exporter sends traces.
type Exporter struct {
	config  Config
	queue   *queue
	sending retry.Loop
	sent    prometheus.Counter
	dropped *prometheus.CounterVec

	// queuedThrough is the Order of the last write whose trees have been queued.
	queuedThrough atomic.Uint64
	// position is what positionCounter holds, and orderAtStart the last write of the worker's earlier runs.
	position, orderAtStart uint64
}

// New returns an Exporter that sends nothing until Run. Call it before the intake starts.
func New(config Config) *Exporter {
	metrics := promauto.With(config.Metrics)
	e := &Exporter{
		config: config, queue: newQueue(),
		sent: metrics.NewCounter(prometheus.CounterOpts{
			Name: "rpdag_otlp_sent_traces_total", Help: "Finished trees that the collector has taken.",
		}),
		dropped: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "rpdag_otlp_dropped_traces_total", Help: "Finished trees that did not reach the collector whole.",
		}, []string{"reason"}),
	}
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "rpdag_otlp_queued_traces", Help: "Trees that wait to be sent.",
	}, func() float64 { return float64(e.queue.len()) })
	for _, reason := range []string{queueFull, removed, unreadable, notTaken} {
		e.dropped.WithLabelValues(reason)
	}
	e.sending.Tell = func(outage retry.Outage) {
		if outage.Err != nil {
			config.Logger.Warn().Err(outage.Err).Msg("the OTLP collector does not take traces")
		} else {
			config.Logger.Info().Msg("the OTLP collector takes traces again")
		}
	}
	e.findPosition()
	return e
}

// AfterPut queues the trees that a transaction may have finished, once it is committed. It never waits.
func (e *Exporter) AfterPut(w *runlog.Writer, stored *runlog.Stored) {
	if e.config.Client == nil {
		return
	}
	var roots []string
	for _, closed := range stored.Closed {
		// A later run of the transaction may have joined it to another tree.
		tree := w.StoredTree(w.Run(closed.ID))
		if tree == nil || len(tree.Root()) == 0 {
			continue
		}
		if tree.OpenRuns == 0 || string(tree.Root()) == string(closed.ID) {
			roots = append(roots, string(tree.Root()))
		}
	}
	order := w.LastOrder()
	w.OnCommit(func() {
		e.drop(queueFull, e.queue.add(roots))
		e.queuedThrough.Store(order)
	})
}

func (e *Exporter) drop(reason string, traces int) {
	e.dropped.WithLabelValues(reason).Add(float64(traces))
}

// Problems has one while the latest request to the collector has failed.
func (e *Exporter) Problems() []wire.Problem {
	return health.If(e.sending.Err(), wire.Problem{
		Part: wire.PartLog, Code: "otlp_failing", Since: e.sending.Outage().Since,
		Waiting: uint64(e.queue.len()), Unit: "trace",
		Remedy: "mend the collector, --otlp-endpoint or the OTEL_EXPORTER_OTLP_* variables; the log itself is not held up",
	})
}

// Run sends until ctx ends, and then what it can in a few seconds more.
func (e *Exporter) Run(ctx context.Context) error {
	if e.config.Client == nil {
		e.savePosition(0)
		return nil
	}
	sending, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, stop) })
	if err := e.config.Client.Start(sending); err != nil {
		return fmt.Errorf("the OTEL_EXPORTER_OTLP_* variables do not fit the endpoint: %w", err)
	}
	defer func() { _ = e.config.Client.Stop(sending) }()
	e.resume()

	// A worker that is behind reads a run's close when its start is announced. So a tree is whole only
	// when the intake has passed what the stream held a moment after the tree's last write.
	for e.queue.await(ctx) {
		written := e.queuedThrough.Load()
		_ = retry.Pause(ctx, announceLag)
		e.config.AwaitIntake(ctx)
		if !e.sendFinished(sending, written) {
			_ = retry.Pause(ctx, outagePause)
		}
	}
	if !e.sendFinished(sending, e.queuedThrough.Load()) {
		e.config.Logger.Warn().Int("traces", e.queue.len()).Msg("stopped with traces to send after the next start")
	}
	return nil
}

// sendFinished sends the trees that are finished as of a write, and moves the position past that. It reports false
// if some are left, because the collector is down or the log cannot be read.
func (e *Exporter) sendFinished(ctx context.Context, written uint64) bool {
	roots, err := e.finishedRoots(written)
	if err != nil || !e.send(ctx, roots) {
		return false
	}
	e.savePosition(written + 1)
	return true
}

// finishedRoots returns the queued roots whose trees have no run still going, and no write after this one.
func (e *Exporter) finishedRoots(written uint64) (finished []string, err error) {
	err = e.config.Log.View(func(s *runlog.Snapshot) error {
		for _, id := range e.queue.roots() {
			run := s.Run([]byte(id))
			tree := s.StoredTree(run)
			switch {
			case tree != nil && string(tree.Root()) != id:
				// Its parent has come since, and is queued when it closes.
				e.queue.remove(id)
			case tree == nil, tree.Order <= written && (tree.OpenRuns == 0 || tree.State == runlog.Stalled):
				finished = append(finished, id)
			}
		}
		return nil
	})
	return finished, err
}

// send reports false if it has left some of the trees in the queue.
func (e *Exporter) send(ctx context.Context, roots []string) bool {
	b := newBatch(func(b *batch) error { return e.upload(ctx, b) })
	for _, id := range roots {
		e.queue.remove(id)
		err := e.config.Source.Trace(ctx, id, analysis.Tracing{
			Now: time.Now(), Payloads: e.config.Payloads, JoinCaller: true, Begin: b.begin, Span: b.add,
		})
		switch {
		case errors.Is(err, errOutage), ctx.Err() != nil:
			e.drop(queueFull, e.queue.add(append(b.roots, id)))
			return false
		case err == nil:
			b.roots = append(b.roots, id)
		case errors.Is(err, errNotTaken):
			e.drop(notTaken, 1)
		case wire.HasCode(err, wire.NotFound):
			e.drop(removed, 1)
		default:
			e.drop(unreadable, 1)
		}
	}
	return !errors.Is(b.flush(), errOutage)
}

var (
	errNotTaken = errors.New("the collector refused the spans")
	errOutage   = errors.New("the collector was not there to take the spans")
)

// upload keeps only ids through an outage, and no spans, so that a tree which is erased meanwhile is not sent.
func (e *Exporter) upload(ctx context.Context, b *batch) error {
	err := e.config.Client.UploadTraces(ctx, b.resources)
	if err == nil {
		e.sending.Report(nil)
		e.sent.Add(float64(len(b.roots)))
		return nil
	}
	// The error holds the collector's whole answer.
	e.sending.Report(errors.New(wire.Clip(strings.ToValidUTF8(err.Error(), ""), 500)))
	if ctx.Err() != nil || isOutage(err) {
		e.drop(queueFull, e.queue.add(b.roots))
		return errOutage
	}
	e.drop(notTaken, len(b.roots))
	return errNotTaken
}
