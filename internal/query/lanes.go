package query

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A Lane bounds the work in flight for one kind of query, whether it comes over NATS, over HTTP or from
// the console. Lanes share no capacity, so a flood of one kind delays no other.
type Lane int

// A query is Ordinary unless it is declared otherwise.
const (
	Ordinary Lane = iota
	// Cheap queries take about the same short time however much is stored.
	Cheap
	// Runtimes is for what runtimes need in order to start runs.
	Runtimes
	// Scan queries read something of every run.
	Scan
	// Search queries read entries until their time is up.
	Search
)

// laneLimits says how many queries of each lane run at once, and how long another waits for its turn.
// NATS does not tell when a caller has left, so the wait also bounds how stale a request can be.
var laneLimits = [...]struct {
	name    string
	running int64
	maxWait time.Duration
}{
	Ordinary: {"ordinary", 16, 5 * time.Second},
	Cheap:    {"cheap", 32, 5 * time.Second},
	Runtimes: {"runtimes", 32, 5 * time.Second},
	Scan:     {"scan", 8, time.Second},
	Search:   {"search", 8, time.Second},
}

const (
	// A lane holds the requests that run or wait within laneBytes. Each counts as at least requestBytes,
	// which makes room for 1,024 small ones.
	laneBytes    = 32 << 20
	requestBytes = 32 << 10
)

// A gate admits the queries of one lane, in the order of their arrival.
type gate struct {
	lane          Lane
	room, running *semaphore.Weighted
	refused       prometheus.Counter
}

func newGates(metrics prometheus.Registerer) []gate {
	refused := promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "rpdag_queries_refused_total",
		Help: "Queries that were refused because too many of their kind were under way.",
	}, []string{"lane"})
	gates := make([]gate, len(laneLimits))
	for lane, limits := range laneLimits {
		gates[lane] = gate{
			lane: Lane(lane), refused: refused.WithLabelValues(limits.name),
			room: semaphore.NewWeighted(laneBytes), running: semaphore.NewWeighted(limits.running),
		}
	}
	return gates
}

// run calls work once it is its turn. It returns without doing so if the lane stays full or ctx ends.
func (g gate) run(ctx context.Context, size int, work func() error) error {
	weight := int64(min(max(size, requestBytes), laneBytes))
	if !g.room.TryAcquire(weight) {
		return g.refuse()
	}
	defer g.room.Release(weight)
	if err := g.awaitTurn(ctx); err != nil {
		return err
	}
	defer g.running.Release(1)
	return work()
}

func (g gate) awaitTurn(ctx context.Context) error {
	if ctx.Err() == nil && g.running.TryAcquire(1) {
		return nil
	}
	waiting, cancel := context.WithTimeout(ctx, laneLimits[g.lane].maxWait)
	defer cancel()
	err := g.running.Acquire(waiting, 1)
	if err != nil && ctx.Err() == nil {
		return g.refuse()
	}
	return err
}

func (g gate) refuse() error {
	g.refused.Inc()
	return wire.Errorf(wire.Unavailable,
		"the worker is busy: too many queries are under way in its %s lane; try again shortly", laneLimits[g.lane].name)
}

// Declared is a query that has been added to one table or more.
type Declared[Req any] []*Entry

// InLane puts all the query's requests in one lane.
func (d Declared[Req]) InLane(lane Lane) { d.InLaneOf(func(Req) Lane { return lane }) }

// InLaneOf puts each request in the lane that choose gives it.
func (d Declared[Req]) InLaneOf(choose func(Req) Lane) {
	for _, e := range d {
		e.lane = func(req any) Lane { return choose(*req.(*Req)) }
	}
}
