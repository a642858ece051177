package partition

import (
	"cmp"
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

// FindEntry answers from the partition that has the entry.
func (g *Group) FindEntry(ctx context.Context, req wire.EntryRequest) (any, error) {
	found := lookUp(ctx, g, wire.GetEntry, req)
	return found.reply, found.err
}

// FindTree answers from the partition that has the run.
func (g *Group) FindTree(ctx context.Context, req wire.TreeRequest) (any, error) {
	found := lookUp(ctx, g, wire.ExecutionTree, req)
	if req.At != nil && wire.HasCode(found.err, wire.NotFound) {
		// It may be the row that is absent and not the run. Only the run's partition can say so.
		ofRun := lookUp(ctx, g, wire.ExecutionTree, wire.TreeRequest{ID: req.ID, Limit: 1})
		if ofRun.err == nil {
			_, err := ask(ctx, g, ofRun.partition, wire.ExecutionTree, req)
			return nil, cmp.Or(err, found.err)
		}
	}
	return found.reply, found.err
}

// A finding is one partition's answer to a look-up.
type finding struct {
	partition int
	reply     any
	err       error
}

// settles reports whether the other partitions' answers no longer matter.
func (f finding) settles() bool { return f.err == nil || wire.HasCode(f.err, wire.BadRequest) }

// lookUp returns the answer of the partition that has a run. A tree lies in one partition, so that answer
// is whole even while another is silent. But the run is not_found only if every partition says so.
func lookUp[Req, Reply any](ctx context.Context, g *Group, q wire.Query[Req, Reply], req Req) finding {
	reply, err := query.Ask(ctx, g.local, q, req)
	best := finding{g.config.Partition, &reply, err}
	if best.settles() {
		return best
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	members := g.current().members
	findings := make(chan finding, len(members))
	for _, n := range members {
		if n != g.config.Partition {
			go func() {
				reply, err := g.call(ctx, n, q.Name, req)
				findings <- finding{n, reply, err}
			}()
		}
	}
	for range len(members) - 1 {
		next := <-findings
		if next.settles() {
			return next
		}
		if wire.HasCode(best.err, wire.NotFound) {
			best = next
		}
	}
	return best
}
