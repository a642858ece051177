package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/rp-dag/rp-dag/client/wire"
)

func (w *Worker) registerMetrics() error {
	return errors.Join(
		w.metrics.Register(collectors.NewGoCollector()),
		w.metrics.Register(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})),
		w.metrics.Register(statusCollector{w}),
	)
}

// statusCollector shows the status query as metrics, so that the two never disagree.
type statusCollector struct{ worker *Worker }

// Describe sends nothing: describing by collecting would ask NATS while the worker starts.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	status, err := c.worker.status(context.Background(), wire.Empty{})
	if err != nil {
		return
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	emit := func(kind prometheus.ValueType, name, help string, labels prometheus.Labels, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), kind, value)
	}
	emit(gauge, "rpdag_build_info", "The worker's version.", prometheus.Labels{"version": status.Version}, 1)
	emit(gauge, "rpdag_ready", "1 while the worker should get traffic.", nil, oneIf(status.Ready))
	emit(gauge, "rpdag_problems", "Problems that the worker has.", nil, float64(len(status.Problems)))
	for _, p := range oneOfEachKind(status.Problems) {
		of := prometheus.Labels{"part": p.Part, "code": p.Code}
		emit(gauge, "rpdag_problem_age_seconds", "How long a problem has lasted.", of, time.Since(p.Since).Seconds())
		emit(gauge, "rpdag_problem_waiting", "How much work a problem holds up.", of, float64(p.Waiting))
	}
	for _, d := range status.Dependencies {
		emit(gauge, "rpdag_dependency_up", "1 while a dependency works.", prometheus.Labels{"dependency": d.Name}, oneIf(d.OK))
	}
	for _, s := range status.Streams {
		of := prometheus.Labels{"stream": s.Name}
		emit(gauge, "rpdag_stream_sequence", "The last message that is fully handled.", of, float64(s.Sequence))
		emit(gauge, "rpdag_stream_bytes", "Size of the messages that the stream holds.", of, float64(s.Bytes))
		emit(gauge, "rpdag_backlog_messages", "Messages that wait in the stream.", of, float64(s.Backlog))
		emit(gauge, "rpdag_backlog_age_seconds", "Age of the oldest message that waits.", of, float64(s.BacklogAgeMs)/1000)
		emit(counter, "rpdag_rejects_total", "Messages refused in whole or in part.", of, float64(s.Rejected))
		emit(counter, "rpdag_stream_trimmed_messages_total", "Messages that left the stream unseen.", of, float64(s.Trimmed))
		emit(counter, "rpdag_stream_rewinds_total", "Times that the stream lost its newest messages.", of, float64(s.Rewound))
		emit(counter, "rpdag_stream_recreations_total", "Times that the stream was made anew.", of, float64(s.Recreated))
	}
	for reason, n := range status.FailedKeys {
		emit(counter, "rpdag_log_failed_keys_total", "Log keys that were not committed.", prometheus.Labels{"reason": reason}, float64(n))
	}
	for _, s := range status.Stores {
		emit(gauge, "rpdag_store_bytes", "Size of a store file.", prometheus.Labels{"store": s.Name}, float64(s.Bytes))
		emit(gauge, "rpdag_store_free_bytes", "The part of a store file that is free for reuse.", prometheus.Labels{"store": s.Name}, float64(s.FreeBytes))
	}
	emit(gauge, "rpdag_disk_free_bytes", "Free space on the disk of the data folder.", nil, float64(status.Disk.FreeBytes))
	emit(gauge, "rpdag_disk_total_bytes", "Size of the disk of the data folder.", nil, float64(status.Disk.TotalBytes))
	emit(gauge, "rpdag_disk_reserve_bytes", "Free space below which intake pauses.", nil, float64(status.Disk.ReserveBytes))
}

// oneOfEachKind joins the problems that would be one series: the oldest start, and all that waits.
func oneOfEachKind(problems []wire.Problem) (joined []wire.Problem) {
	for _, p := range problems {
		at := slices.IndexFunc(joined, func(q wire.Problem) bool { return q.Part == p.Part && q.Code == p.Code })
		if at < 0 {
			joined = append(joined, p)
			continue
		}
		joined[at].Waiting += p.Waiting
		if p.Since.Before(joined[at].Since) {
			joined[at].Since = p.Since
		}
	}
	return joined
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
