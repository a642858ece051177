package worker

import (
	"cmp"
	"context"
	"time"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/triggers"
	"github.com/rp-dag/rp-dag/worker/partition"
)

// wireTriggers runs the triggers on the first partition. Its catalogue counts too, so that runtimes get
// the same one whichever worker answers.
func (w *Worker) wireTriggers() error {
	catalogue, err := query.ReadCatalogue(w.config.Getenv, w.log)
	if err != nil {
		return err
	}
	partition.HandleOnFirst(w.partitions, wire.ListAvailableWorkflows, func(context.Context, wire.Empty) (wire.Catalogue, error) {
		return catalogue, nil
	}).InLane(query.Runtimes)
	if w.config.Partition != 0 {
		w.declareTriggerAPI(nil)
		return nil
	}
	db, err := w.openStore(triggers.Format)
	if err != nil {
		return err
	}
	commands := w.newConsumer(bus.TriggerStream(), consumer.Config{Store: db, GroupBytes: triggers.GroupBytes, RememberOutcomes: true})
	service := triggers.New(triggers.Config{
		Store: db, Bus: w.bus, Log: w.log, CaughtUp: commands.CaughtUp(), Announce: w.announceTriggers, Catalogue: catalogue,
		Mask: w.config.Mask, Timing: w.config.Firings, Owner: w.lease.Err, NewConsumer: w.newEventConsumer,
	})
	w.problems.Add(service.Firings.Problems)
	w.problems.Add(service.RuntimeProblems)
	w.problems.AddLasting(5*time.Second, service.Firings.Outages)
	w.startAsOwner(service.RunFirings)
	w.bus.OnReconnect(service.Announce)
	w.startAsOwner(func(ctx context.Context) error { return commands.Run(ctx, service) })
	w.startAsOwner(func(ctx context.Context) error {
		for _, ready := range []<-chan struct{}{w.answering, commands.CaughtUp()} {
			select {
			case <-ready:
			case <-ctx.Done():
				return nil
			}
		}
		service.Announce()
		return nil
	})

	w.declareTriggerAPI(service)
	return w.metrics.Register(service)
}

// newEventConsumer completes the settings of the loop on a stream of events. Such streams come and go with the
// triggers, so the firing engine runs these loops and reports their problems.
func (w *Worker) newEventConsumer(config consumer.Config) *consumer.Consumer {
	config.Conn, config.Log, config.Domain, config.Dir = w.bus.Conn, w.log, w.config.NATS.Domain, w.config.Data
	config.Permit = func() error { return cmp.Or(w.roomFor(config.Stream, config.Store), w.lease.Err()) }
	return consumer.New(config)
}

// declareTriggerAPI lists the queries and commands. service is nil on every partition but the first.
func (w *Worker) declareTriggerAPI(service *triggers.Service) {
	partition.HandleOnFirst(w.partitions, wire.ListTriggers, service.List)
	partition.HandleOnFirst(w.partitions, wire.ActiveTriggersFor, service.Active).InLane(query.Runtimes)
	partition.HandleOnFirst(w.partitions, wire.MatchTriggers, service.Match)
	partition.HandleOnFirst(w.partitions, wire.TriggerHistory, service.History)
	partition.HandleOnFirst(w.partitions, wire.CheckCapture, service.CheckCapture)
	partition.HandleOnFirst(w.partitions, wire.ListFirings, service.ListFirings).InLane(query.Scan)
	partition.HandleOnFirst(w.partitions, wire.GetFiring, service.GetFiring)
	partition.HandleOnFirst(w.partitions, wire.ListRuntimes, service.ListRuntimes)
	query.Describe(w.table, wire.CreateTrigger)
	query.Describe(w.table, wire.UpdateTrigger)
	query.Describe(w.table, wire.DeleteTrigger)
	query.Describe(w.table, wire.FireTrigger)
	query.Describe(w.table, wire.RetryFirings)
	query.Describe(w.table, wire.DiscardFirings)
	query.Describe(w.table, wire.EraseFirings)
	query.Describe(w.table, wire.ReleaseSubject)
}

// announceTriggers never fails an edit: a runtime that misses it fetches the set within 30 s.
// Nothing is announced while a fetch would find no responder; the first announcement makes up for it.
func (w *Worker) announceTriggers(changed wire.TriggersChanged) {
	if !w.isAnswering() {
		return
	}
	if err := w.bus.Announce(wire.SubjectTriggersChanged, changed); err != nil {
		w.log.Warn().Err(err).Uint64("revision", changed.Revision).Msg("could not announce a change of the triggers")
	}
}
