package partition

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/worker/lease"
)

const (
	// subjectJoined tells the workers to look at the leases now and not at their next survey.
	subjectJoined = subjectPrefix + "joined"
	surveyEvery   = 2 * time.Second
	surveyTimeout = 2 * time.Second
)

// A layout is the partitions that make up the log: those that the worker's own count names, and every
// other that has ever had an owner. So a count that is too small hides no run.
type layout struct {
	count int
	// members is in rising order.
	members []int
	owners  map[int]lease.Record
	// disagreement names the workers that were started with another count, or is empty.
	disagreement string
}

func newLayout(self, count int, owners map[int]lease.Record) *layout {
	l := &layout{count: count, owners: owners}
	for n := range count {
		l.members = append(l.members, n)
	}
	var others []string
	for _, n := range slices.Sorted(maps.Keys(owners)) {
		if n >= count {
			l.members = append(l.members, n)
		}
		if n != self && owners[n].Partitions != count {
			others = append(others, fmt.Sprintf("partition %d with --partitions %d", n, owners[n].Partitions))
		}
	}
	if len(others) > 0 {
		l.disagreement = fmt.Sprintf("the workers disagree on the partition count: partition %d was started with --partitions %d, but %s",
			self, count, strings.Join(others, ", "))
	}
	return l
}

// spanCounter is one more than the highest partition that the leases named when they were last read.
const spanCounter = "partition.span"

// rememberedLayout stands in until the leases have been read.
func rememberedLayout(config Config) *layout {
	l := newLayout(config.Partition, config.Partitions, nil)
	// A store that cannot be read fails the queries too.
	_ = config.Store.View(func(tx *bolt.Tx) error {
		for n := l.count; n < int(store.Counter(tx, spanCounter)); n++ {
			l.members = append(l.members, n)
		}
		return nil
	})
	return l
}

// remember saves what rememberedLayout needs, if that has changed.
func (g *Group) remember(l *layout) error {
	var span, saved uint64
	for n := range l.owners {
		span = max(span, uint64(n+1))
	}
	err := g.config.Store.View(func(tx *bolt.Tx) error {
		saved = store.Counter(tx, spanCounter)
		return nil
	})
	if err != nil || max(span, 1) == max(saved, 1) {
		return err
	}
	return g.config.Store.Update(func(tx *bolt.Tx) error { return store.SetCounter(tx, spanCounter, span) })
}

// silent is the error for a partition that does not answer.
func (l *layout) silent(n int) error {
	owner, owned := l.owners[n]
	switch {
	case !owned:
		return wire.Errorf(wire.Unavailable, "partition %d does not answer; start a worker with --partitions %d --partition %[1]d",
			n, max(l.count, n+1))
	case n >= l.count:
		return wire.Errorf(wire.Unavailable,
			"partition %d does not answer; it lies beyond this worker's --partitions %d, but has had a worker on %s and may hold runs; "+
				"start that worker, or give its runs up with: nats stream purge %s --subject %s",
			n, l.count, owner.Host, lease.StreamName, lease.RecordSubject(n))
	}
	return wire.Errorf(wire.Unavailable, "partition %d does not answer; its worker was last on %s", n, owner.Host)
}

// current returns the latest layout. HTTP may ask before Run has looked at the leases.
func (g *Group) current() *layout {
	g.firstSurvey.Do(func() {
		if l, err := g.survey(context.Background()); err == nil {
			g.layout.Store(l)
		}
	})
	return g.layout.Load()
}

func (g *Group) several() bool { return len(g.current().members) > 1 }

func (g *Group) survey(ctx context.Context) (*layout, error) {
	if err := g.config.Bus.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	owners, err := lease.All(ctx, g.config.Bus.JetStream)
	if err != nil {
		return nil, err
	}
	return newLayout(g.config.Partition, g.config.Partitions, owners), nil
}

// greet tells the others of this worker, and returns a channel that signals when another does so.
func (g *Group) greet() (joined <-chan *nats.Msg, stop func(), err error) {
	signal := make(chan *nats.Msg, 1)
	sub, err := g.config.Bus.Conn.Subscribe(subjectJoined, func(msg *nats.Msg) {
		select {
		case signal <- msg:
		default:
		}
	})
	if err != nil {
		return nil, nil, err
	}
	if g.config.Partitions > 1 {
		// If this is lost, the others learn of it at their next survey.
		_ = g.config.Bus.Conn.Publish(subjectJoined, nil)
	}
	return signal, func() { _ = sub.Unsubscribe() }, nil
}

// watch keeps the layout current until ctx ends, and calls known each time that it is.
func (g *Group) watch(ctx context.Context, joined <-chan *nats.Msg, known func()) {
	g.current()
	// The lease reports the same faults, so these are not logged.
	surveying := health.NewMonitor(zerolog.Nop(), "")
	for said := ""; ; {
		err := surveying.Retry(ctx, func() error {
			l, err := g.survey(ctx)
			if err == nil {
				// If the store fails, it reports that itself, and the next survey tries again.
				_ = g.remember(l)
				g.layout.Store(l)
			}
			return err
		})
		if err != nil {
			return
		}
		if l := g.layout.Load(); l.disagreement != said {
			said = l.disagreement
			g.logAgreement(l)
		}
		known()
		select {
		case <-ctx.Done():
			return
		case <-joined:
		case <-time.After(surveyEvery):
		}
	}
}

func (g *Group) logAgreement(l *layout) {
	if l.disagreement == "" {
		g.config.Log.Info().Int("partitions", l.count).Msg("the workers agree on the partition count again")
		return
	}
	g.config.Log.Warn().Ints("answeringFor", l.members).Msg(l.disagreement + "; give them all the same count")
}

func (g *Group) registerMetrics() {
	gauge := func(name, help string, read func(*layout) int) {
		promauto.With(g.config.Metrics).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help},
			func() float64 { return float64(read(g.layout.Load())) })
	}
	gauge("rpdag_partitions", "Partitions that this worker answers for.", func(l *layout) int { return len(l.members) })
	gauge("rpdag_partition_count_disagrees", "1 while another worker has another --partitions.",
		func(l *layout) int { return min(1, len(l.disagreement)) })
}
