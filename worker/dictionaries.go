package worker

import (
	"context"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/projection"
	"github.com/rp-dag/rp-dag/worker/partition"
)

// wireDictionaries runs the dictionaries on the first partition.
func (w *Worker) wireDictionaries() error {
	if w.config.Partition != 0 {
		w.declareDictionaryAPI(nil)
		return nil
	}
	db, err := w.openStore(projection.Format)
	if err != nil {
		return err
	}
	commands := w.newCheckpointedConsumer(bus.DictStream(), consumer.Config{Store: db, GroupBytes: projection.GroupBytes, RememberOutcomes: true})
	engine := projection.New(projection.Config{
		Store: db, Valkey: w.valkey, Deployment: w.lease, CaughtUp: commands.CaughtUp(), Log: w.log,
		// A listener that misses an event has projectionStatus.
		Announce: func(job wire.Job) { _ = w.bus.Announce(wire.SubjectBackfillEvents, job) },
	})
	w.startAsOwner(func(ctx context.Context) error { return commands.Run(ctx, engine) })
	w.startAsOwner(engine.Write)
	w.problems.Add(engine.Problems)

	w.declareDictionaryAPI(engine)
	if err := w.wireSources(engine.Sources); err != nil {
		return err
	}
	return w.metrics.Register(engine.Metrics())
}

// declareDictionaryAPI lists the queries and commands. engine is nil on every partition but the first.
func (w *Worker) declareDictionaryAPI(engine *projection.Engine) {
	partition.HandleOnFirst(w.partitions, wire.ListDictionaries, engine.Dictionaries)
	partition.HandleOnFirst(w.partitions, wire.ListRecords, engine.Records)
	partition.HandleOnFirst(w.partitions, wire.GetRecord, engine.Record)
	partition.HandleOnFirst(w.partitions, wire.ListDeletedRecords, engine.Deleted)
	partition.HandleOnFirst(w.partitions, wire.FindMisfits, engine.Misfits).InLane(query.Scan)
	partition.HandleOnFirst(w.partitions, wire.DictionaryHistory, engine.History)
	partition.HandleOnFirst(w.partitions, wire.RecordHistory, engine.RecordHistory)
	partition.HandleOnFirst(w.partitions, wire.PreviewRevert, engine.PreviewRevert).InLane(query.Scan)
	partition.HandleOnFirst(w.partitions, wire.ListMisses, engine.Misses)
	partition.HandleOnFirst(w.partitions, wire.GetProjectionStatus, engine.Status)
	partition.HandleOnFirst(w.partitions, wire.VerifyDictionary, engine.Verify)
	query.Describe(w.table, wire.DefineDictionary)
	query.Describe(w.table, wire.ChangeRecords)
	query.Describe(w.table, wire.RevertDictionary)
	query.Describe(w.table, wire.Backfill)
	query.Describe(w.table, wire.DropDictionary)
}
