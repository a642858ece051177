package projection

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
)

// batchWeight bounds the records and index entries of one transaction, each of which may dirty a
// page of its own. A heavier message is a transaction by itself.
const batchWeight = 12_000

// Prepare parses and validates records while the batch before is being stored.
func (e *Engine) Prepare(_ context.Context, group []*consumer.Message, emit func(consumer.Batch) error) error {
	var parsed []*changeList
	weight := 0
	for i, m := range group {
		var changes *changeList
		if m.Subject == wire.ChangeRecords.Subject {
			changes = parseChanges(m.Data)
			// Only a guess at the definition: Apply checks again if another is in force by then.
			if d, err := e.latest.Load().live(changes.bundle, changes.dictionary); err == nil {
				changes.check(d)
			}
			weight += changes.weight()
		}
		if parsed = append(parsed, changes); weight < batchWeight && i < len(group)-1 {
			continue
		}
		if err := emit(e.batch(parsed)); err != nil {
			return err
		}
		parsed, weight = nil, 0
	}
	return nil
}

func (e *Engine) batch(parsed []*changeList) consumer.Batch {
	return consumer.Batch{Completes: len(parsed), Apply: func(tx *consumer.Tx) error {
		tx.OnCommit(e.wakeWriter)
		return e.edit(tx.Tx, func(ed *edit) error {
			return tx.Each(func(i int, m *consumer.Message) (any, error) {
				switch m.Subject {
				case wire.ChangeRecords.Subject:
					return ed.changeRecords(tx, m, parsed[i])
				case wire.DefineDictionary.Subject:
					return run(m, ed.define)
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

func run[Req, Outcome any](m *consumer.Message, command func(Req) (Outcome, error)) (any, error) {
	var req Req
	if err := wire.Decode(m.Data, &req); err != nil {
		return nil, err
	}
	return command(req)
}
