package projection

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
)

// A transaction needs memory for each bbolt page that it changes. Its weight is the number of records
// and index entries that it writes. At worst each takes a page; neighbouring rows share one.
const (
	maxPages  = 3000
	maxWeight = 12_000
)

// A txSizer works out from each transaction how much weight the next may have.
type txSizer struct {
	mu       sync.Mutex
	weight   int
	learntAt time.Time
}

func (p *txSizer) learn(weight, pages int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fitsPages := maxPages * weight / max(1, pages)
	p.weight = min(fitsPages, 2*max(weight, p.weight), maxWeight)
	p.learntAt = time.Now()
}

// limit assumes the worst after a pause, when other data may be coming.
func (p *txSizer) limit() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.learntAt) > time.Second {
		p.weight = 0
	}
	return max(p.weight, maxPages)
}

// Prepare parses and validates records while the batch before is being stored.
func (e *Engine) Prepare(ctx context.Context, group []*consumer.Message, emit func(consumer.Batch) error) error {
	var parsed []*changeList
	total := 0
	for _, m := range group {
		if m.Subject == wire.RevertDictionary.Subject {
			if err := e.prepareRevert(ctx, m, e.batch(parsed, total), emit); err != nil {
				return err
			}
			parsed, total = nil, 0
			continue
		}
		list := e.parse(m)
		weight, limit := list.weight(), e.sizer.limit()
		if len(parsed) > 0 && total+weight > limit {
			if err := emit(e.batch(parsed, total)); err != nil {
				return err
			}
			parsed, total = nil, 0
		}
		// A heavy message takes several transactions. Its last part joins a batch like any whole message.
		parts := 1 + weight/(limit+1)
		for part := 1; part < parts; part++ {
			if err := emit(e.part(m, list, float64(part)/float64(parts), weight/parts)); err != nil {
				return err
			}
		}
		parsed, total = append(parsed, list), total+weight/parts
	}
	if len(parsed) == 0 {
		return nil
	}
	return emit(e.batch(parsed, total))
}

func (e *Engine) parse(m *consumer.Message) *changeList {
	if m.Subject != wire.ChangeRecords.Subject {
		return &changeList{}
	}
	list := parseChanges(m.Data)
	// Validating here keeps it out of the transaction. Apply validates again if the definition has changed by then.
	if d, err := e.latest.Load().live(list.bundle, list.dictionary); err == nil {
		list.check(d)
	}
	return list
}

func (e *Engine) apply(tx *consumer.Tx, weight int, fn func(*edit) error) error {
	err := e.edit(tx.Tx, fn)
	pages := int(new(tx.Stats()).GetNodeCount())
	tx.OnCommit(func() {
		e.sizer.learn(weight, pages)
		e.wakeWriter()
	})
	return err
}

// part applies a message's changes up to a share of them.
func (e *Engine) part(m *consumer.Message, list *changeList, share float64, weight int) consumer.Batch {
	return consumer.Batch{Apply: func(tx *consumer.Tx) error {
		return e.apply(tx, weight, func(ed *edit) error { return ed.beginChanges(m, list, share) })
	}}
}

func (e *Engine) batch(parsed []*changeList, weight int) consumer.Batch {
	return consumer.Batch{Completes: len(parsed), Apply: func(tx *consumer.Tx) error {
		return e.apply(tx, weight, func(ed *edit) error {
			return tx.Each(func(i int, m *consumer.Message) (any, error) {
				switch m.Subject {
				case wire.ChangeRecords.Subject:
					outcome, err := ed.changeRecords(m, parsed[i])
					if err == nil {
						err = rejectFailed(tx, m, parsed[i], outcome)
					}
					return outcome, err
				case wire.DefineDictionary.Subject:
					return run(m, func(req wire.DefineRequest) (wire.DefineOutcome, error) { return ed.define(m, req) })
				case wire.Backfill.Subject:
					return run(m, ed.backfill)
				case wire.DropDictionary.Subject:
					return run(m, ed.drop)
				default:
					return nil, wire.Errorf(wire.BadRequest, "%s is not a dictionary command", m.Subject)
				}
			})
		})
	}}
}

// rejectFailed lists a message for operators if some of its changes were refused.
func rejectFailed(tx *consumer.Tx, m *consumer.Message, list *changeList, outcome wire.ChangesOutcome) error {
	if outcome.FailedCount == 0 {
		return nil
	}
	reason := fmt.Sprintf("%d of %d changes to %s were refused", outcome.FailedCount, len(list.changes), list.checkedFor.id)
	return tx.Reject(m, reason, outcome.Failed, outcome.FailedCount)
}

func run[Req, Outcome any](m *consumer.Message, command func(Req) (Outcome, error)) (any, error) {
	var req Req
	if err := wire.Decode(m.Data, &req); err != nil {
		return nil, err
	}
	return command(req)
}
