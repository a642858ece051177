// Package commit is the log's feed. It reads the keys that announcements name from Valkey, stores
// their entries, and after the fsync deletes the closed ones from Valkey.
package commit

import (
	"context"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// GroupBytes is the size of announcements worth one transaction: about 7,000 keys.
const GroupBytes = 320 << 10

// batchBytes bounds the entries of one transaction, but for a single larger one.
const batchBytes = 4 << 20

// Config is what a Feed needs.
type Config struct {
	Log *runlog.Log
	// Valkey is asked before each round trip.
	Valkey func() (valkey.Client, error)
	// Bounded is a client for the same server that refuses replies over cache.ReplyBytes.
	Bounded func() (valkey.Client, error)
	// CloseBounded ends that client's connections. Bounded may be asked again afterwards.
	CloseBounded func()
	// KeepCache leaves stored entries in Valkey.
	KeepCache bool
	// Stored is told of each transaction after its fsync, and must not block.
	Stored  func(runlog.Stored)
	Metrics prometheus.Registerer
}

// A Feed commits announcements. Committing one again does no harm.
type Feed struct {
	config   Config
	entries  prometheus.Counter
	watching watching
	// usualSize is the mean size of the values that were asked for lately.
	usualSize atomic.Int64
	// refusesDelIfEq is set for servers older than Valkey 9. Only clearing uses it.
	refusesDelIfEq bool
}

// New returns a Feed for a consumer.
func New(config Config) *Feed {
	f := &Feed{config: config, entries: promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "rpdag_log_entries_total",
		Help: "Entries read from Valkey and stored, rewrites included.",
	})}
	f.usualSize.Store(copiedBytes)
	return f
}

// Prepare reads each distinct key of the group once, and emits a batch whenever it holds enough.
func (f *Feed) Prepare(ctx context.Context, group []*consumer.Message, emit func(consumer.Batch) error) error {
	items, announcements := parseGroup(group)
	var emitted, held int
	flush := func(upTo int) error {
		done := 0
		for done < len(announcements) && announcements[done].end <= upTo {
			done++
		}
		b := &batch{feed: f, all: items, items: items[emitted:upTo], announcements: announcements[:done]}
		b.startChecking(held)
		announcements, emitted, held = announcements[done:], upTo, 0
		return emit(consumer.Batch{Completes: done, Apply: b.apply, After: b.clear})
	}
	for next := 0; next < len(items); {
		if held >= batchBytes {
			if err := flush(next); err != nil {
				return err
			}
		}
		n, size, err := f.read(ctx, items[next:])
		if err != nil {
			for _, it := range items[emitted:] {
				it.watch.drop()
			}
			f.stopWatching()
			return err
		}
		next, held = next+n, held+size
	}
	return flush(len(items))
}
