package firing

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

var (
	waitingMetric = prometheus.NewDesc("rpdag_firings_waiting", "Firings that no runtime has finished.", nil, nil)
	oldestMetric  = prometheus.NewDesc("rpdag_firings_oldest_seconds", "Age of the oldest waiting firing of a trigger that is on.", nil, nil)
	failedMetric  = prometheus.NewDesc("rpdag_firings_failed", "Failed firings that are kept for a retry.", nil, nil)
	untakenMetric = prometheus.NewDesc("rpdag_triggers_untaken", "Durable triggers that are on, and that no runtime takes.", nil, nil)
	refusedMetric = prometheus.NewDesc("rpdag_triggers_refused", "Durable triggers whose topic or consumer NATS cannot keep.", nil, nil)
)

type counters struct {
	firings, losses prometheus.Counter
	skipped         *prometheus.CounterVec
	skippedFor      [skipCauses]prometheus.Counter
	// allSkips limits the records of skipped events over all triggers.
	allSkips *rate.Limiter
}

func newCounters() counters {
	c := counters{
		firings: prometheus.NewCounter(prometheus.CounterOpts{Name: "rpdag_firings_total", Help: "Firings made."}),
		losses: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "rpdag_event_losses_total", Help: "Times that events may have left their stream unread.",
		}),
		skipped: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "rpdag_events_skipped_total", Help: "Events that matched a durable trigger and did not fire it.",
		}, []string{"reason"}),
		allSkips: rate.NewLimiter(2000, keptRecords),
	}
	for cause, name := range skipCauseNames {
		c.skippedFor[cause] = c.skipped.WithLabelValues(name)
	}
	return c
}

// Collect is the engine's part of a prometheus.Collector.
func (e *Engine) Collect(out chan<- prometheus.Metric) {
	var waiting, failures, untaken uint64
	var oldest time.Duration
	for _, status := range e.tracking.view.Load().queues {
		waiting, failures = waiting+status.waiting, failures+status.failed
		if status.isUntaken() {
			untaken++
		}
		if !status.oldest.IsZero() {
			oldest = max(oldest, time.Since(status.oldest))
		}
	}
	for metric, value := range map[*prometheus.Desc]float64{
		waitingMetric: float64(waiting), oldestMetric: oldest.Seconds(), failedMetric: float64(failures),
		untakenMetric: float64(untaken), refusedMetric: float64(len(*e.faults.Load())),
	} {
		out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value)
	}
	out <- e.metrics.firings
	out <- e.metrics.losses
	e.metrics.skipped.Collect(out)
}
