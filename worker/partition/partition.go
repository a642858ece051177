// Package partition lets any worker answer any query for the whole of a partitioned log.
//
// Each query is declared once, with Handle or HandleOnFirst, which say how it is merged or routed.
// A merged query asks each partition for its own part, this one by a function call and the others over
// NATS. While a worker knows of no other partition, that costs it one atomic load.
package partition

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog/logread"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Config says which partition the worker owns.
type Config struct {
	Bus                   *bus.Bus
	Partition, Partitions int
	// Store keeps the number of partitions for a start at which NATS cannot tell it.
	Store   *store.DB
	Log     zerolog.Logger
	Metrics prometheus.Registerer
}

// A Group is all partitions, as one worker sees them.
type Group struct {
	config Config
	// table answers for all partitions, and local for this one alone. Each has lanes of its own: a merge
	// keeps its turn while it waits for other workers, whose parts must not queue behind their own merges.
	table, local *query.Table
	reader       *logread.Reader

	firstSurvey sync.Once
	layout      atomic.Pointer[layout]
}

// New returns the Group of a worker whose queries are served from the table.
func New(table *query.Table, config Config) *Group {
	g := &Group{config: config, table: table, local: query.NewTable(config.Log, nil)}
	g.layout.Store(rememberedLayout(config))
	g.registerMetrics()
	return g
}

// Handle serves a query to which every partition has a part. own gives this partition's part, and is
// the whole answer while there is no other. whole, one of the Group's Merge and Find methods, answers
// for all partitions with a *Reply or query.Encoded.
func Handle[Req, Reply any](
	g *Group, q wire.Query[Req, Reply],
	own func(context.Context, Req) (Reply, error), whole func(context.Context, Req) (any, error),
) query.Declared[Req] {
	local := query.Handle(g.local, q, own)
	merged := query.HandleEncoded(g.table, q, func(ctx context.Context, req Req) (any, error) {
		if g.several() {
			return whole(ctx, req)
		}
		reply, err := own(ctx, req)
		return &reply, err
	})
	return append(local, merged...)
}

// HandleOnFirst serves a query that partition 0 answers alone. Other partitions pass it on and never
// call answer, which may therefore be a method of a nil pointer there.
func HandleOnFirst[Req, Reply any](
	g *Group, q wire.Query[Req, Reply], answer func(context.Context, Req) (Reply, error),
) query.Declared[Req] {
	if g.config.Partition == 0 {
		return append(query.Handle(g.local, q, answer), query.Handle(g.table, q, answer)...)
	}
	return query.HandleEncoded(g.table, q, func(ctx context.Context, req Req) (any, error) {
		return g.call(ctx, 0, q.Name, req)
	})
}

// Run answers the other workers and keeps track of them for as long as serve runs. It calls serve once
// it knows which partitions there are, unless ctx ends first.
func (g *Group) Run(ctx context.Context, serve func() error) error {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	answering, err := g.answerPeers(ctx)
	if err != nil {
		return err
	}
	defer answering.close()
	changed, unsubscribe, err := g.greet()
	if err != nil {
		return err
	}
	defer unsubscribe()
	known := make(chan struct{})
	running.Go(func() { g.watch(ctx, changed, sync.OnceFunc(func() { close(known) })) })
	select {
	case <-known:
		return serve()
	case <-ctx.Done():
		return nil
	}
}
