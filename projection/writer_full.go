package projection

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
)

// removeWhileFull sends all the removals that wait behind a write which Valkey has refused for lack of
// memory. They may make the room for it. A queue item that holds only removals is done with; the
// others stay, and are sent whole later.
func (w *writer) removeWhileFull(ctx context.Context) error {
	// The batch that failed may have moved the counter.
	w.shardCounters = nil
	if err := w.check(ctx); err != nil {
		return err
	}
	for {
		sent, err := w.writeBatch(ctx, true)
		if err != nil || w.shardCounters == nil {
			return err
		}
		if err := w.settleOwners(ctx); err != nil {
			return err
		}
		var removing []*job
		err = w.view(func(s snapshot) (err error) {
			removing, err = s.readyRemovals(w.removedThrough)
			return err
		})
		if err != nil || !sent && len(removing) == 0 {
			return err
		}
		if err := w.update(func(ed *edit) error { return ed.advanceRemovals(w.removedThrough) }); err != nil {
			return err
		}
	}
}

// readyRemovals returns the jobs that free memory and can take a step, given the last queue item whose
// removals are in Valkey. Only a drop can finish: any other job has writes left on the queue.
func (s snapshot) readyRemovals(removedThrough uint64) (ready []*job, err error) {
	jobs, err := runningJobs(s.tx)
	for _, j := range jobs {
		drops := j.Kind == wire.JobDrop
		frees := drops || len(s.byName[j.id()].RetiredLocales) > 0
		if frees && j.Awaits <= removedThrough && (!j.AtEnd || drops && j.Strays == nil) {
			ready = append(ready, j)
		}
	}
	return ready, err
}

// advanceRemovals is advanceJobs while Valkey is full.
func (ed *edit) advanceRemovals(removedThrough uint64) error {
	if err := ed.beginSweep(); err != nil {
		return err
	}
	ready, err := ed.readyRemovals(removedThrough)
	if err != nil || len(ready) == 0 {
		return err
	}
	j := ready[0]
	if j.Kind == wire.JobDrop {
		j.Processed = j.Walked
	}
	if j.AtEnd {
		return ed.finishJob(j)
	}
	return ed.walk(j, new(ed.engine.page))
}
