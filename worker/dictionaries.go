package worker

import (
	"context"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/projection"
)

// wireDictionaries runs the dictionaries on the first partition.
func (w *Worker) wireDictionaries() error {
	if w.config.Partition != 0 {
		return nil
	}
	db, err := w.openStore(projection.Format)
	if err != nil {
		return err
	}
	commands := w.newConsumer(bus.DictStream(), consumer.Config{Store: db, GroupBytes: projection.GroupBytes, RememberOutcomes: true})
	engine := projection.New(projection.Config{
		Store: db, Valkey: w.valkey, CaughtUp: commands.CaughtUp(), Log: w.log,
		// A listener that misses an event has projectionStatus.
		Announce: func(job wire.Job) { _ = w.bus.Announce(wire.SubjectBackfillEvents, job) },
	})
	w.startAsOwner(func(ctx context.Context) error { return commands.Run(ctx, engine) })
	w.startAsOwner(engine.Write)

	query.Handle(w.table, wire.ListDictionaries, engine.Dictionaries)
	query.Handle(w.table, wire.ListRecords, engine.Records)
	query.Handle(w.table, wire.GetRecord, engine.Record)
	query.Handle(w.table, wire.ListMisses, engine.Misses)
	query.Handle(w.table, wire.GetProjectionStatus, engine.Status)
	query.Handle(w.table, wire.VerifyDictionary, engine.Verify)
	query.Describe(w.table, wire.DefineDictionary)
	query.Describe(w.table, wire.ChangeRecords)
	query.Describe(w.table, wire.Backfill)
	query.Describe(w.table, wire.DropDictionary)
	return w.metrics.Register(engine.Metrics())
}
