package triggers

import (
	"github.com/prometheus/client_golang/prometheus"
)

var (
	countMetric    = prometheus.NewDesc("rpdag_triggers", "Stored triggers, by whether they are enabled.", []string{"enabled"}, nil)
	unknownMetric  = prometheus.NewDesc("rpdag_triggers_unknown_script", "Enabled triggers whose script the catalogue lacks.", nil, nil)
	runtimesMetric = prometheus.NewDesc("rpdag_runtimes", "Runtimes that say who they are when they fetch the triggers.", nil, nil)
	revisionMetric = prometheus.NewDesc("rpdag_triggers_revision", "Changes to the set of triggers.", nil, nil)
)

// Describe is part of prometheus.Collector.
func (s *Service) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, out) }

// Collect is part of prometheus.Collector.
func (s *Service) Collect(out chan<- prometheus.Metric) {
	now := s.current.Load()
	var enabled, unknown int
	for _, t := range now.triggers {
		if t.Enabled {
			enabled++
			if s.isUnknown(t.Script) {
				unknown++
			}
		}
	}
	out <- prometheus.MustNewConstMetric(countMetric, prometheus.GaugeValue, float64(enabled), "true")
	out <- prometheus.MustNewConstMetric(countMetric, prometheus.GaugeValue, float64(len(now.triggers)-enabled), "false")
	out <- prometheus.MustNewConstMetric(unknownMetric, prometheus.GaugeValue, float64(unknown))
	out <- prometheus.MustNewConstMetric(revisionMetric, prometheus.GaugeValue, float64(now.revision))
	out <- prometheus.MustNewConstMetric(runtimesMetric, prometheus.GaugeValue, float64(len(s.runtimes.connected())))
	s.Firings.Collect(out)
}
