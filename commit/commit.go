// Package commit is the log's feed. It reads the keys that announcements name from Valkey, stores
// their entries, and after the fsync deletes the packs and the closed entries from Valkey.
package commit

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rp-dag/rp-dag/commit/source"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// GroupBytes is the size of announcements worth one transaction: about 7,000 keys.
const GroupBytes = 320 << 10

// Config is what a Feed needs.
type Config struct {
	Log    *runlog.Log
	Source *source.Source
	// KeepCache leaves stored entries in Valkey.
	KeepCache bool
	// Stored is told of each transaction after its fsync, and must not block.
	Stored  func(runlog.Stored)
	Metrics prometheus.Registerer
}

// A Feed commits announcements. Committing one again does no harm.
type Feed struct {
	config  Config
	entries prometheus.Counter
}

// New returns a Feed for a consumer.
func New(config Config) *Feed {
	return &Feed{config: config, entries: promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "rpdag_log_entries_total",
		Help: "Entries read from Valkey and stored, rewrites included.",
	})}
}

// Prepare reads each distinct key of the group once, and emits a batch whenever it holds enough.
func (f *Feed) Prepare(ctx context.Context, group []*consumer.Message, emit func(consumer.Batch) error) error {
	items, announcements := parseGroup(group)
	values := make([]source.Value, len(items))
	for i := range items {
		values[i] = source.Value{Key: items[i].name, Pack: items[i].pack != nil, Reason: items[i].reason}
	}
	emitted := 0
	return f.config.Source.Read(ctx, values, func(read *source.Batch) error {
		upTo, done := emitted+len(read.Values), 0
		for done < len(announcements) && announcements[done].end <= upTo {
			done++
		}
		b := &batch{feed: f, all: items, items: items[emitted:upTo], announcements: announcements[:done], read: read}
		b.announcedAt, b.repeats = group[len(group)-1].Time, group[0].Repeat
		b.startChecking()
		announcements, emitted = announcements[done:], upTo
		return emit(consumer.Batch{Completes: done, Apply: b.apply, After: read.Clear})
	})
}
