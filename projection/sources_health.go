package projection

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// maxSlotBytes is as much as PostgreSQL's default max_wal_size lets the WAL grow by itself.
	maxSlotBytes = 1 << 30
	// maxSourceLagMs allows for the snapshot of a large table.
	maxSourceLagMs = 5 * 60_000
)

// Problems gives each source's, and those that all sources of a sync share only once.
func (s *Sources) Problems() (problems []wire.Problem) {
	told := map[string]bool{}
	for _, status := range s.Statuses() {
		for _, p := range sourceProblems(status) {
			if !told[p.Code+p.Cause] {
				told[p.Code+p.Cause], p.Part = true, wire.PartDictionaries
				problems = append(problems, p)
			}
		}
	}
	return problems
}

func sourceProblems(s wire.SourceStatus) (problems []wire.Problem) {
	const startOrRemove = "Start 'rp-dag dict sync', or end it for good with --remove."
	switch {
	case !s.Running && s.Mode != wire.SyncOnce:
		cause := "the sync of " + s.Origin + " has stopped"
		if s.Slot != "" {
			cause += ", and its slot keeps PostgreSQL from removing WAL; " +
				"a published table that loses its primary key meanwhile refuses updates"
		}
		problems = append(problems, wire.Problem{Code: "source_stopped", Cause: cause, Remedy: startOrRemove})
	case s.Error != "":
		problems = append(problems, wire.Problem{
			Code: "source_failing", Cause: fmt.Sprintf("%s is not kept in step: %s", s.DictionaryID, s.Error),
			Remedy: "Mend the cause. A running sync tries again by itself.",
		})
	case s.Mode == wire.SyncFollow && s.LagMs > maxSourceLagMs:
		problems = append(problems, wire.Problem{
			Code: "source_behind", Cause: fmt.Sprintf("%s is %d minutes behind PostgreSQL", s.DictionaryID, s.LagMs/60_000),
			Remedy: "Give each table of its source a match on indexed columns, or wait for a large change to pass.",
		})
	}
	if s.WALBytes > maxSlotBytes {
		problems = append(problems, wire.Problem{
			Code: "source_holds_wal", Cause: fmt.Sprintf("the slot %s holds %s of WAL", s.Slot, humanize.IBytes(uint64(s.WALBytes))),
			Remedy: "End any long transaction in PostgreSQL. " + startOrRemove,
		})
	}
	if s.RefusedCount > 0 {
		problems = append(problems, wire.Problem{
			Code: "source_rows_refused", Cause: fmt.Sprintf("%s refuses %s of its source", s.DictionaryID, english.Plural(s.RefusedCount, "row", "")),
			Waiting: uint64(s.RefusedCount), Unit: "row", Remedy: "Mend the rows that 'rp-dag dict status' lists, or the definition.",
		})
	}
	if s.WithheldDeletes > 0 {
		problems = append(problems, wire.Problem{
			Code: "source_deletes_withheld", Cause: fmt.Sprintf("%s keeps records that its source lacks", s.DictionaryID),
			Waiting: uint64(s.WithheldDeletes), Unit: "deletion",
			Remedy: fmt.Sprintf("If the source is right, start the sync with --allow-delete %d.", s.WithheldDeletes),
		})
	}
	return problems
}

var (
	sourceLagMetric = prometheus.NewDesc("rpdag_source_lag_seconds",
		"Age of the oldest change in PostgreSQL that a dictionary may lack.", []string{"dictionary"}, nil)
	sourceWALMetric = prometheus.NewDesc("rpdag_source_wal_bytes",
		"WAL that a sync's replication slot keeps PostgreSQL from removing, when last reported.", []string{"slot"}, nil)
)

// Describe implements prometheus.Collector.
func (s *Sources) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- sourceLagMetric
	descriptions <- sourceWALMetric
}

// Collect implements prometheus.Collector.
func (s *Sources) Collect(metrics chan<- prometheus.Metric) {
	held := map[string]int64{}
	for _, status := range s.Statuses() {
		metrics <- prometheus.MustNewConstMetric(sourceLagMetric, prometheus.GaugeValue, float64(status.LagMs)/1000, status.String())
		if status.Slot != "" {
			held[status.Slot] = max(held[status.Slot], status.WALBytes)
		}
	}
	for slot, bytes := range held {
		metrics <- prometheus.MustNewConstMetric(sourceWALMetric, prometheus.GaugeValue, float64(bytes), slot)
	}
}
