package worker

import (
	"context"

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
	service, err := triggers.Open(triggers.Config{
		Store: db, CaughtUp: commands.CaughtUp(), Connected: w.bus.Conn.IsConnected, Announce: w.announceTriggers, Catalogue: catalogue,
	})
	if err != nil {
		return err
	}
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

// declareTriggerAPI lists the queries and commands. service is nil on every partition but the first.
func (w *Worker) declareTriggerAPI(service *triggers.Service) {
	partition.HandleOnFirst(w.partitions, wire.ListTriggers, service.List)
	partition.HandleOnFirst(w.partitions, wire.ActiveTriggers, service.Active).InLane(query.Runtimes)
	partition.HandleOnFirst(w.partitions, wire.MatchTriggers, service.Match)
	partition.HandleOnFirst(w.partitions, wire.TriggerHistory, service.History)
	query.Describe(w.table, wire.CreateTrigger)
	query.Describe(w.table, wire.UpdateTrigger)
	query.Describe(w.table, wire.DeleteTrigger)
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
