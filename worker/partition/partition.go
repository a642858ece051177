// Package partition lets any worker answer any query for the whole of a partitioned log.
//
// It wraps the query table. A wrapped query asks each partition for its own part, this one by a
// function call and the others over NATS, and merges the parts. While a worker knows of no other
// partition, the wrapper costs it one atomic load.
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
)

// Config says which partition the worker owns.
type Config struct {
	Bus                   *bus.Bus
	Partition, Partitions int
	Reader                *logread.Reader
	Log                   zerolog.Logger
	Metrics               prometheus.Registerer
}

// A Group is all partitions, as one worker sees them.
type Group struct {
	config Config
	// local answers for this partition alone.
	local *query.Table

	firstSurvey sync.Once
	layout      atomic.Pointer[layout]
}

// Wrap makes a finished table answer for all partitions.
func Wrap(t *query.Table, config Config) *Group {
	g := &Group{config: config, local: t.Copy()}
	g.layout.Store(newLayout(config.Partition, config.Partitions, nil))
	g.registerMetrics()
	query.Handle(g.local, listPlaces, config.Reader.Places)
	query.Wrap(g.local, runsAt, nil, func(_ context.Context, req logread.RunsRequest) (any, error) {
		lines, err := config.Reader.RunsAt(req)
		return query.Encoded(lines), err
	})

	query.Wrap(t, wire.ListExecutions, g.several, g.list)
	query.Wrap(t, wire.ExecutionTree, g.several, g.tree)
	query.Wrap(t, wire.GetEntry, g.several, g.entry)
	query.Wrap(t, wire.GetStats, g.several, g.stats)
	query.Wrap(t, wire.GetWorkflowStats, g.several, g.workflowStats)
	query.Wrap(t, wire.ListRejects, g.several, g.rejects)
	query.Wrap(t, wire.GetStatus, g.several, g.status)
	if config.Partition != 0 {
		g.borrowFromFirst(t)
	}
	return g
}

// borrowFromFirst adds what only partition 0 has. Its catalogue counts too, so that runtimes get the
// same one whichever worker answers.
func (g *Group) borrowFromFirst(t *query.Table) {
	forward(g, t, wire.ListAvailableWorkflows)

	forward(g, t, wire.ListTriggers)
	forward(g, t, wire.ActiveTriggers)
	forward(g, t, wire.MatchTriggers)
	forward(g, t, wire.TriggerHistory)
	query.Describe(t, wire.CreateTrigger)
	query.Describe(t, wire.UpdateTrigger)
	query.Describe(t, wire.DeleteTrigger)

	forward(g, t, wire.ListDictionaries)
	forward(g, t, wire.ListRecords)
	forward(g, t, wire.GetRecord)
	forward(g, t, wire.ListMisses)
	forward(g, t, wire.GetProjectionStatus)
	forward(g, t, wire.VerifyDictionary)
	query.Describe(t, wire.DefineDictionary)
	query.Describe(t, wire.ChangeRecords)
	query.Describe(t, wire.Backfill)
	query.Describe(t, wire.DropDictionary)
}

func forward[Req, Reply any](g *Group, t *query.Table, q wire.Query[Req, Reply]) {
	query.Wrap(t, q, g.several, func(ctx context.Context, req Req) (any, error) { return g.call(ctx, 0, q.Name, req) })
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
