package projection

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/failpoint"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

const (
	// checkEvery is how often the write counter and the parked sets are looked at.
	checkEvery = 500 * time.Millisecond
	// drainPause lets a Valkey that was frozen work off an abandoned connection before newer writes come.
	drainPause = 500 * time.Millisecond
	// leftoversRetry is how often a worker that projects nothing tries to look for leftovers, until it has.
	leftoversRetry = 5 * time.Second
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
	// removedThrough is the last queue item whose removals were sent ahead while Valkey was full.
	removedThrough uint64

	// owned has the dictionaries that bear our mark. Unless marksRead is set, they are all read again.
	owned     map[wire.DictionaryID]bool
	marksRead bool
	// leftoversFound is set once Valkey's list of our dictionaries has been compared with the store.
	leftoversFound bool

	suspicions
	margin int64
	// The audit takes its next slice at auditAt, and begins its next slow pass at passAt.
	auditAt, passAt time.Time
	pass            *pass
	auditedStrays   *strayCursor

	// Where the last batch left off, so that every job, cascade and parked set has its share.
	steps                   int
	lastCascade, lastParked string
	spare                   chan *chunk
}

func (e *Engine) newWriter() *writer {
	firstPass := time.Now().Add(passRest)
	return &writer{
		Engine: e, spare: make(chan *chunk, chunksInFlight+2), owned: map[wire.DictionaryID]bool{},
		margin: firstMargin, auditAt: firstPass, passAt: firstPass,
	}
}

// Write keeps Valkey up to date until ctx ends. It outlasts every outage, and fails only when the
// store can no longer be trusted.
func (e *Engine) Write(ctx context.Context) error {
	select {
	case <-e.config.CaughtUp:
	case <-ctx.Done():
		return nil
	}
	w := e.newWriter()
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

// waitForWork returns after a change, or when the next check or slice of the audit is due.
// With nothing in Valkey to watch, it sets no timer.
func (w *writer) waitForWork(ctx context.Context) {
	var due <-chan time.Time
	if w.shardCounters != nil {
		wait := time.Until(w.checkedAt.Add(checkEvery))
		if untilAudit := time.Until(w.auditAt); untilAudit > 0 {
			wait = min(wait, untilAudit)
		}
		due = time.After(wait)
	} else if !w.leftoversFound {
		due = time.After(leftoversRetry)
	}
	select {
	case <-w.wake:
	case <-due:
	case <-ctx.Done():
	}
}

// step does a bounded amount of every kind of work, and reports whether there may be more.
func (w *writer) step(ctx context.Context) (busy bool, err error) {
	hasJobs, err := w.look(ctx)
	w.steps++
	if err == nil && hasJobs {
		err = w.update(func(ed *edit) error { return ed.advanceJobs(w.steps) })
	}
	if err != nil {
		return false, err
	}
	busy, err = w.writeBatch(ctx, false)
	if valkeyconn.IsFull(err) {
		return false, cmp.Or(w.removeWhileFull(ctx), err)
	}
	if err != nil {
		return false, err
	}
	auditing, err := w.audit(ctx)
	return busy || hasJobs || auditing, err
}

// look learns from Valkey what must be known before anything is written to it.
func (w *writer) look(ctx context.Context) (hasJobs bool, err error) {
	var usesValkey, hasCounter bool
	survey := func(s snapshot) error {
		jobs, err := runningJobs(s.tx)
		hasJobs, hasCounter = len(jobs) > 0, readCounter(s.tx).epoch != ""
		usesValkey = s.anyInValkey() || store.Counter(s.tx, countQueued) > 0 ||
			slices.ContainsFunc(jobs, func(j *job) bool { return j.Strays != nil })
		return err
	}
	if err := w.view(survey); err != nil {
		return false, err
	}
	if !w.leftoversFound {
		err := w.settleFormer(ctx)
		if err == nil {
			err = w.findLeftovers(ctx)
		}
		if err != nil && !usesValkey {
			// A worker that projects nothing need not reach Valkey, nor be allowed these keys.
			w.leftoversFound = valkeyconn.IsForbidden(err)
			return hasJobs, nil
		}
		if err := cmp.Or(err, w.view(survey)); err != nil {
			return false, err
		}
	}
	if usesValkey && (w.shardCounters == nil || time.Since(w.checkedAt) >= checkEvery) {
		if err := w.check(ctx); err != nil {
			return false, err
		}
	}
	if err := w.settleOwners(ctx); err != nil {
		return false, err
	}
	if !usesValkey && hasCounter {
		err = w.removeCounter(ctx)
	}
	return hasJobs, err
}

// check compares the write counters, and looks for evictions.
func (w *writer) check(ctx context.Context) error {
	if err := w.settleFormer(ctx); err != nil {
		return err
	}
	seen, err := w.readShardCounters(ctx)
	if err == nil && w.abandoned {
		err = retry.Pause(ctx, drainPause)
		if err == nil {
			w.abandoned = false
			seen, err = w.readShardCounters(ctx)
		}
	}
	if err != nil {
		return err
	}
	memory, err := w.readMemory(ctx)
	if err != nil {
		return err
	}
	w.noteMemory(memory)
	w.checkedAt = time.Now()
	if err := w.answerRollCall(ctx); err != nil {
		return err
	}
	if w.shardCounters != nil && slices.Equal(seen, w.shardCounters) {
		return w.retryParked(ctx)
	}
	return w.reconcile(ctx, seen)
}

// reconcile compares counters that the writer did not expect with the store's, and has every dictionary
// repaired if they disagree.
func (w *writer) reconcile(ctx context.Context, seen []shardCounter) (err error) {
	// Whatever changed the counter may have changed the marks.
	w.marksRead = false
	var lost, rewrite bool
	if seen[0].value == "" {
		// Keys that the first release wrote count as lost, so that a repair goes over them.
		if lost, err = w.removeOnEachShard(ctx, sharedCounterKey); err != nil {
			return err
		}
	}
	err = w.update(func(ed *edit) error {
		c := readCounter(ed.tx)
		lost = lost || !c.agrees(seen)
		// A loss that no batch has made good yet is still the same one.
		if rewrite = lost && w.noteLoss(!w.lost); rewrite {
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
	w.shardCounters, w.lost = seen, lost
	if rewrite {
		w.metrics.repairs.Inc()
		w.config.Log.Warn().Msg("Valkey does not hold what was written to it; rewriting every dictionary")
	}
	if !lost {
		return nil
	}
	w.removedThrough = 0
	return w.findLeftovers(ctx)
}

// removeCounter removes the write counter once nothing else of ours is in Valkey.
func (w *writer) removeCounter(ctx context.Context) error {
	_, err := w.removeOnEachShard(ctx, counterKey(w.deployment()))
	w.shardCounters, w.lost, w.pass, w.suspicions = nil, false, nil, suspicions{}
	w.publishSuspicions()
	if err != nil {
		return err
	}
	return w.update(func(ed *edit) error {
		parked, err := readAll[parkedSet](store.BucketOf(ed.tx, parkedBucket), "", noLimit)
		return errors.Join(err, ed.unpark(parked), counter{}.save(ed.tx))
	})
}

// writeBatch renders from one snapshot while Valkey takes what is ready, and then records what is done.
func (w *writer) writeBatch(ctx context.Context, onlyRemovals bool) (busy bool, err error) {
	var b *writeBatch
	err = w.view(func(s snapshot) error {
		b = w.newBatch(ctx, s)
		if onlyRemovals {
			b.onlyRemovals, b.through = true, w.removedThrough
		}
		return b.out.finish(b.plan(ctx))
	})
	if errors.Is(err, errUnchecked) || errors.Is(err, errCounterMoved) {
		w.shardCounters = nil
		return true, nil
	}
	if errors.Is(err, errUnclaimed) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	if onlyRemovals {
		busy, w.removedThrough = b.through > w.removedThrough, b.through
	}
	if b.idle() {
		return busy, nil
	}
	w.lost = false
	if len(b.cascades) > 0 {
		failpoint.Reach("projection", "mid-cascade")
	}
	b.count(w.metrics)
	return true, w.update(b.commit)
}
