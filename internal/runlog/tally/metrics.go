package tally

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

const (
	// otherStatus stands for a closing status of the runtime's own.
	otherStatus = "other"
	// idleAfter is how long a workflow has had no run when it gives up its series to another.
	idleAfter = time.Hour
	// maxCandidates bounds the names that are remembered for having come once.
	maxCandidates = 10_000
)

// durationBounds are in seconds. Workflows take anything from milliseconds to days.
var durationBounds = []float64{0.01, 0.05, 0.25, 1, 2.5, 10, 30, 60, 300, 900, 3600, 6 * 3600, 24 * 3600}

// Metrics counts closed runs for Prometheus, under a bounded number of workflow names.
//
// The first half of the places goes to any name. A name gets one of the rest only when it comes a second
// time, so a runtime that gives every run a name of its own leaves room for the workflows that repeat.
type Metrics struct {
	runs      *prometheus.CounterVec
	durations *prometheus.HistogramVec
	maxNames  int

	mu         sync.Mutex
	named      map[string]*series
	other      *series
	candidates map[string]bool
	// sweptAt is when idle names were last looked for, in Unix milliseconds.
	sweptAt int64
}

type series struct {
	byStatus  map[string]prometheus.Counter
	durations prometheus.Observer
	// usedAt is in Unix milliseconds.
	usedAt int64
}

// NewMetrics registers the metrics. Beyond maxNames workflows, runs count under wire.OtherWorkflows.
func NewMetrics(registry prometheus.Registerer, maxNames int) *Metrics {
	m := &Metrics{
		runs: promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
			Name: "rpdag_runs_total",
			Help: "Runs that have closed, child runs included, each counted once.",
		}, []string{"workflow", "status"}),
		durations: promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{
			Name:    "rpdag_run_duration_seconds",
			Help:    "Time from a closed run's startedAt to its endedAt.",
			Buckets: durationBounds,
		}, []string{"workflow"}),
		maxNames: maxNames, named: map[string]*series{}, candidates: map[string]bool{},
	}
	m.other = m.newSeries(wire.OtherWorkflows, 0)
	return m
}

// newSeries starts every status at zero: Prometheus sees no increase in the first value of a series.
func (m *Metrics) newSeries(name string, now int64) *series {
	s := &series{byStatus: map[string]prometheus.Counter{}, durations: m.durations.WithLabelValues(name), usedAt: now}
	for _, status := range []string{wire.Done, wire.Failed, wire.Cancelled, otherStatus} {
		s.byStatus[status] = m.runs.WithLabelValues(name, status)
	}
	return s
}

// Expect starts the series of the workflows that have run in the last 30 days, so that an alert sees
// their first failure after a restart.
func (m *Metrics) Expect(ctx context.Context, r Reader) error {
	trend, err := r.Trend(ctx, wire.TrendRequest{
		TimeRange: wire.TimeRange{Step: wire.StepDay}, Limit: new(min(m.maxNames/2, wire.MaxLimit)),
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, w := range trend.Workflows {
		m.seriesOf(w.Workflow, r.Log.Now().UnixMilli())
	}
	return err
}

// A closedRun outlives its transaction.
type closedRun struct {
	workflow, status string
	durationMs       int64
	hasDuration      bool
}

// AfterPut counts the runs that a transaction closes, once it is committed.
func (m *Metrics) AfterPut(w *runlog.Writer, stored *runlog.Stored) {
	if len(stored.Closed) == 0 {
		return
	}
	closed, now := make([]closedRun, len(stored.Closed)), w.Now.UnixMilli()
	for i, run := range stored.Closed {
		ms, known := run.Duration()
		closed[i] = closedRun{workflowName(string(run.Workflow)), string(run.Status), max(ms, 0), known}
	}
	w.OnCommit(func() { m.observe(closed, now) })
}

func (m *Metrics) observe(closed []closedRun, now int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, run := range closed {
		s := m.seriesOf(run.workflow, now)
		s.usedAt = now
		counter, known := s.byStatus[run.status]
		if !known {
			counter = s.byStatus[otherStatus]
		}
		counter.Inc()
		if run.hasDuration {
			s.durations.Observe(float64(run.durationMs) / 1000)
		}
	}
}

func (m *Metrics) seriesOf(name string, now int64) *series {
	if s := m.named[name]; s != nil {
		return s
	}
	if name == wire.OtherWorkflows || !m.admits(name, now) {
		return m.other
	}
	m.named[name] = m.newSeries(name, now)
	return m.named[name]
}

func (m *Metrics) admits(name string, now int64) bool {
	if len(m.named) < (m.maxNames+1)/2 {
		return true
	}
	if !m.candidates[name] {
		if len(m.candidates) == maxCandidates {
			clear(m.candidates)
		}
		m.candidates[name] = true
		return false
	}
	if len(m.named) >= m.maxNames && now-m.sweptAt >= time.Minute.Milliseconds() {
		m.dropIdle(now)
	}
	return len(m.named) < m.maxNames
}

func (m *Metrics) dropIdle(now int64) {
	m.sweptAt = now
	for name, s := range m.named {
		if now-s.usedAt < idleAfter.Milliseconds() {
			continue
		}
		delete(m.named, name)
		m.durations.DeleteLabelValues(name)
		for status := range s.byStatus {
			m.runs.DeleteLabelValues(name, status)
		}
	}
}
