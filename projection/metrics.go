package projection

import (
	"github.com/prometheus/client_golang/prometheus"
)

const metricPrefix = "rpdag_projection_"

// metrics labels its series with a dictionary's name. Those of one name in several bundles add up.
type metrics struct {
	engine *Engine

	resolved, missed, invalidated, skipped *prometheus.CounterVec
	resolving                              prometheus.Histogram
	repairs, mended                        prometheus.Counter
	lag, dirty, parked, bytes              *prometheus.Desc
}

func newMetrics(e *Engine) *metrics {
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(metricPrefix+name, help, labels, nil)
	}
	return &metrics{
		engine:      e,
		resolved:    counters("fk_resolved_total", "References whose target was found when their record was written.", "dict", "fk_field"),
		missed:      counters("fk_resolve_miss_total", "References whose target was absent, ambiguous or out of scope.", "dict", "fk_field"),
		invalidated: counters("cascade_invalidation_total", "Records rewritten because a label in another dictionary changed.", "trigger_dict"),
		skipped:     counters("records_skipped_total", "Changes that were stale or refused.", "dict"),
		resolving: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: metricPrefix + "fk_resolve_duration_seconds", Help: "Time to find the labels of one record.",
			Buckets: prometheus.ExponentialBuckets(1e-6, 4, 9),
		}),
		repairs: prometheus.NewCounter(prometheus.CounterOpts{
			Name: metricPrefix + "self_repairs_total", Help: "Times that Valkey was found to have lost data.",
		}),
		mended: prometheus.NewCounter(prometheus.CounterOpts{
			Name: metricPrefix + "drift_mended_total", Help: "Records and strays that the background check found to differ, and mended.",
		}),
		lag:    gauge("lag_seconds", "Age of the oldest change or cascade that Valkey does not reflect."),
		dirty:  gauge("dirty", "Changes, cascades, job records and parked sets that wait."),
		parked: gauge("parked_keys", "Sets, records and foreign dictionaries that cannot be written until a cause is gone."),
		bytes:  gauge("bytes", "Size of a dictionary's rendered records in Valkey.", "dict"),
	}
}

func (m *metrics) events() []prometheus.Collector {
	return []prometheus.Collector{m.resolved, m.missed, m.invalidated, m.skipped, m.resolving, m.repairs, m.mended}
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, c := range m.events() {
		c.Describe(out)
	}
	for _, desc := range []*prometheus.Desc{m.lag, m.dirty, m.parked, m.bytes} {
		out <- desc
	}
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	err := m.engine.view(func(s snapshot) error {
		status, err := m.engine.backlog(s)
		gauge(m.lag, s.lag().Seconds())
		gauge(m.dirty, float64(status.Dirty))
		gauge(m.parked, float64(status.ParkedCount))
		bytes := map[string]int64{}
		for _, d := range s.all {
			if !d.dropped() {
				bytes[d.id.Dictionary] += readTally(s.tx, d.Table).bytes
				m.startAtZero(d)
			}
		}
		for name, size := range bytes {
			gauge(m.bytes, float64(size), name)
		}
		return err
	})
	if err != nil {
		m.engine.config.Log.Warn().Err(err).Msg("cannot read the projection metrics")
	}
	for _, c := range m.events() {
		c.Collect(out)
	}
}

// startAtZero makes a dictionary's series exist before their first event, which a rate would miss.
func (m *metrics) startAtZero(d *dictionary) {
	m.skipped.WithLabelValues(d.id.Dictionary)
	for _, ref := range d.schema.References {
		if ref.ResolveLabel && d.projected() {
			m.resolved.WithLabelValues(d.id.Dictionary, ref.Path)
			m.missed.WithLabelValues(d.id.Dictionary, ref.Path)
			m.invalidated.WithLabelValues(ref.Dictionary)
		}
	}
}
