package projection

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/failpoint"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

const (
	// checkEvery is how often the write counter and the parked sets are looked at.
	checkEvery = 500 * time.Millisecond
	// drainPause lets a Valkey that was frozen work off an abandoned connection before newer writes come.
	drainPause = 500 * time.Millisecond
)

// A writer is the only thing that writes dictionaries to Valkey.
type writer struct {
	*Engine
	// shardCounters is what Valkey's counter shows. It is nil until that has been compared with the store's.
	shardCounters []shardCounter
	checkedAt     time.Time
	// lost makes the next batch set the counter even if it has nothing else to write.
	lost bool
	// abandoned is set when writes may still be on their way.
	abandoned bool

	// Where the last batch left off, so that every job, cascade and parked set has its share.
	steps                   int
	lastCascade, lastParked string
	spare                   chan *chunk
}

// Write keeps Valkey up to date until ctx ends. It outlasts every outage, and fails only when the
// store can no longer be trusted.
func (e *Engine) Write(ctx context.Context) error {
	select {
	case <-e.config.CaughtUp:
	case <-ctx.Done():
		return nil
	}
	w := &writer{Engine: e, spare: make(chan *chunk, chunksInFlight+2)}
	for ctx.Err() == nil {
		var busy bool
		var fatal error
		_ = e.writing.Retry(ctx, func() (err error) {
			busy, err = w.step(ctx)
			if errors.Is(err, store.ErrUnsynced) {
				fatal, err = err, nil
			} else if err != nil {
				w.shardCounters = nil
			}
			return err
		})
		if fatal != nil {
			return fatal
		}
		if !busy {
			w.waitForWork(ctx)
		}
	}
	return nil
}

// waitForWork returns after a change, or when the next check is due.
// With nothing in Valkey to watch, it sets no timer.
func (w *writer) waitForWork(ctx context.Context) {
	var check <-chan time.Time
	if w.shardCounters != nil {
		check = time.After(time.Until(w.checkedAt.Add(checkEvery)))
	}
	select {
	case <-w.wake:
	case <-check:
	case <-ctx.Done():
	}
}

// step does a bounded amount of every kind of work, and reports whether there may be more.
func (w *writer) step(ctx context.Context) (busy bool, err error) {
	var hasJobs, usesValkey, hasCounter bool
	err = w.view(func(s snapshot) error {
		jobs, err := runningJobs(s.tx)
		hasJobs, hasCounter = len(jobs) > 0, readCounter(s.tx).epoch != ""
		usesValkey = s.anyInValkey() || store.Counter(s.tx, countQueued) > 0 ||
			slices.ContainsFunc(jobs, func(j *job) bool { return j.Strays != nil })
		return err
	})
	switch {
	case err != nil:
	case usesValkey && (w.shardCounters == nil || time.Since(w.checkedAt) >= checkEvery):
		err = w.check(ctx)
	case !usesValkey && hasCounter:
		err = w.removeCounter(ctx)
	}
	w.steps++
	if err == nil && hasJobs {
		err = w.update(func(ed *edit) error { return ed.advanceJobs(w.steps) })
	}
	if err != nil {
		return false, err
	}
	busy, err = w.writeBatch(ctx)
	return busy || hasJobs, err
}

// check compares the write counters, and has every dictionary repaired if they disagree.
func (w *writer) check(ctx context.Context) error {
	seen, err := w.readShardCounters(ctx)
	if err == nil && w.abandoned {
		err = health.Pause(ctx, drainPause)
		if err == nil {
			w.abandoned = false
			seen, err = w.readShardCounters(ctx)
		}
	}
	if err != nil {
		return err
	}
	w.checkedAt = time.Now()
	if w.shardCounters != nil && slices.Equal(seen, w.shardCounters) {
		return w.retryParked(ctx)
	}
	err = w.update(func(ed *edit) error {
		c := readCounter(ed.tx)
		w.lost = !c.agrees(seen)
		if w.lost {
			if err := ed.repairAll(); err != nil {
				return err
			}
		}
		// New numbers, since a batch that failed may have used the last ones.
		c.epoch, c.next = cmp.Or(c.epoch, rand.Text()), c.next+2
		return c.save(ed.tx)
	})
	if err != nil {
		return err
	}
	w.shardCounters = seen
	if w.lost {
		w.metrics.repairs.Inc()
		w.config.Log.Warn().Msg("Valkey does not hold what was written to it; rewriting every dictionary")
	}
	return nil
}

func (ed *edit) repairAll() error {
	for _, d := range ed.all {
		if d.EverProjected {
			if _, err := ed.startPass(d, wire.JobRepair); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeCounter removes the write counter once nothing else of ours is in Valkey.
func (w *writer) removeCounter(ctx context.Context) error {
	seen, err := w.readShardCounters(ctx)
	if err != nil {
		return err
	}
	results, err := valkeyconn.CallEach(ctx, w.config.Valkey, seen, func(b valkey.Builder, m shardCounter) valkey.Completed {
		return b.Del().Key(m.key).Build()
	})
	err = cmp.Or(err, valkeyconn.FirstError(results))
	w.shardCounters, w.lost = nil, false
	if err != nil {
		return err
	}
	return w.update(func(ed *edit) error {
		parked, err := readAll[parkedSet](store.BucketOf(ed.tx, parkedBucket), "", noLimit)
		return errors.Join(err, ed.unpark(parked), counter{}.save(ed.tx))
	})
}

// writeBatch renders from one snapshot while Valkey takes what is ready, and then records what is done.
func (w *writer) writeBatch(ctx context.Context) (busy bool, err error) {
	var b *writeBatch
	err = w.view(func(s snapshot) error {
		b = w.newBatch(ctx, s)
		return b.out.finish(b.plan(ctx))
	})
	if errors.Is(err, errUnchecked) || errors.Is(err, errCounterMoved) {
		w.shardCounters = nil
		return true, nil
	}
	if err != nil || b.idle() {
		return false, err
	}
	w.lost = false
	if len(b.cascades) > 0 {
		failpoint.Reach("projection", "mid-cascade")
	}
	b.count(w.metrics)
	return true, w.update(b.commit)
}
