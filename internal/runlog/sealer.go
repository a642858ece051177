package runlog

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/internal/store"
)

// SealAfter is how long a closed run is left alone before it is sealed, so that its late entries have come.
const SealAfter = 3 * time.Second

// While retention removes runs at a pace that would empty the log within turnover, only those that outlast that
// time are sealed. Sealing the others would be wasted, and would delay a busy intake.
const (
	turnover = 30 * time.Second
	// fewRemovals in a round are no sign of a pace.
	fewRemovals = 100
)

const (
	sealEvery = time.Second
	// overwriteEvery lets holes gather, since retention takes a slab's runs one by one.
	overwriteEvery = time.Minute
	// A round takes small steps, and pauses as long as each took, so that live traffic hardly notices it. One
	// that is not done after hurryAfter has a backlog, and goes on in large steps without pauses.
	hurryAfter = 2 * time.Second
	// busyPause is how many times longer than a step took the Sealer pauses while intake is behind.
	busyPause = 49
)

// A Sealer moves the entries of closed runs into slabs and indexes them, in the background. In a calm log it
// gives the room that this and retention have freed back to the file system. A log needs at most one.
type Sealer struct {
	Log *Log
	// Paused is true while there is no room to write, and Busy while intake is behind.
	Paused func() bool
	Busy   func(context.Context) bool
	// Report is told how each round ended.
	Report func(error)

	// removals is how many runs the log had ever removed at lookedAt.
	removals uint64
	lookedAt time.Time
}

// age says how old a run must be to be sealed in this round.
func (s *Sealer) age() time.Duration {
	age := SealAfter
	// The step meets the same error, and reports it.
	_ = s.Log.View(func(now *Snapshot) error {
		removals := now.bucket(removedBucket).Sequence()
		lately, within := float64(removals-s.removals), now.Now.Sub(s.lookedAt)
		if lately > fewRemovals && lately*turnover.Seconds() > float64(now.RunCount())*within.Seconds() {
			age = turnover
		}
		s.removals, s.lookedAt = removals, now.Now
		return nil
	})
	return age
}

// Run seals until ctx ends.
func (s *Sealer) Run(ctx context.Context) error {
	overwritten := time.Now()
	for retry.Pause(ctx, sealEvery) == nil {
		age := s.age()
		err := s.repeat(ctx, s.round(ctx, age))
		if err == nil && time.Since(overwritten) >= overwriteEvery {
			err, overwritten = s.repeat(ctx, s.Log.overwriteSteps()), time.Now()
		}
		if err == nil && age == SealAfter && !s.Busy(ctx) {
			err = s.Log.DB.ReturnFreePages(ctx)
		}
		if errors.Is(err, store.ErrUnsynced) {
			return err
		}
		s.Report(err)
	}
	return nil
}

// A sealStep is one transaction's worth of work. It reports whether it found any.
type sealStep func() (worked bool, err error)

// round seals the runs that are older than age now. Those that come of age meanwhile wait for the next round,
// since each few would cost a segment and its merges.
func (s *Sealer) round(ctx context.Context, age time.Duration) sealStep {
	began := time.Now()
	return func() (worked bool, err error) {
		elapsed := time.Since(began)
		if elapsed > hurryAfter {
			return s.Log.sealStep(age+elapsed, largeBatchBytes)
		}
		worked, err = s.Log.sealStep(age+elapsed, smallBatchBytes)
		if worked {
			took := time.Since(began) - elapsed
			_ = retry.Pause(ctx, took)
		}
		return worked, err
	}
}

func (s *Sealer) repeat(ctx context.Context, step sealStep) error {
	for ctx.Err() == nil && !s.Paused() {
		start := time.Now()
		worked, err := step()
		if err != nil || !worked {
			return err
		}
		if took := time.Since(start); s.Busy(ctx) {
			s.yield(ctx, busyPause*took)
		}
	}
	return nil
}

// yield leaves the machine to intake for so long, or until that has caught up.
func (s *Sealer) yield(ctx context.Context, d time.Duration) {
	for until := time.Now().Add(d); time.Now().Before(until) && s.Busy(ctx); {
		if retry.Pause(ctx, min(sealEvery, time.Until(until))) != nil {
			return
		}
	}
}

func (step sealStep) untilDone() error {
	for {
		worked, err := step()
		if err != nil || !worked {
			return err
		}
	}
}

// SealAll seals every closed run now, however young. It is for a log that has no Sealer.
func (l *Log) SealAll() error {
	return sealStep(func() (bool, error) { return l.sealStep(0, largeBatchBytes) }).untilDone()
}

func (l *Log) overwriteSteps() sealStep {
	var last uint64
	return func() (worked bool, err error) {
		last, err = l.overwriteHoles(last)
		return last != 0, err
	}
}

// sealStep does the slow part of its work on a snapshot, so that intake waits only while the result is stored.
// That is dropped if an erasure or a purge has come between.
func (l *Log) sealStep(after time.Duration, batchBytes int64) (worked bool, err error) {
	var put func(*Writer)
	var version uint64
	err = l.View(func(s *Snapshot) error {
		put, version = s.prepareStep(after, batchBytes), s.bucket(sealingBucket).Sequence()
		return nil
	})
	if l.indexDamaged.Swap(false) {
		return true, l.Update((*Writer).dropIndex)
	}
	if err != nil || put == nil {
		return false, err
	}
	return true, l.Update(func(w *Writer) {
		if w.bucket(sealingBucket).Sequence() == version {
			put(w)
		}
	})
}

// prepareStep returns what drops an index of another mask, or merges segments, or seals a batch of runs. It is
// nil if there is nothing to do.
func (s *Snapshot) prepareStep(after time.Duration, batchBytes int64) func(*Writer) {
	index := s.storedIndex()
	if index.through != 0 && index.mask != s.mask.String() {
		return (*Writer).dropIndex
	}
	if due := index.dueForMerge(); due != nil {
		return prepareMerge(due)
	}
	if batch := s.prepareSeal(index.through, after, batchBytes); batch != nil {
		return func(w *Writer) { w.putBatch(batch) }
	}
	return nil
}

func prepareMerge(segments []*Segment) func(*Writer) {
	merged, first := merge(segments), segments[0].through
	merged.postings.finish()
	return func(w *Writer) {
		outside := func(g *Segment) bool { return g.through < first || g.through > merged.through }
		if index := w.storedIndex(); !index.damaged {
			w.replaceSegments(slices.DeleteFunc(index.Segments, outside), merged)
		}
	}
}

// purgeSealed leaves nothing in slabs and segments of the runs that were removed before it was called.
func (l *Log) purgeSealed() error {
	if err := l.Update((*Writer).outdateSealer); err != nil {
		return err
	}
	if err := l.overwriteSteps().untilDone(); err != nil {
		return err
	}
	// The segments up to done have been rewritten. Retention may have struck runs from them again since.
	var done uint64
	return sealStep(func() (worked bool, err error) {
		err = l.Update(func(w *Writer) {
			index := w.storedIndex()
			i := slices.IndexFunc(index.Segments, func(g *Segment) bool { return g.through > done && g.liveCount < g.size })
			if i >= 0 {
				w.outdateSealer()
				w.dropDead(index.Segments[i])
				done, worked = index.Segments[i].through, true
			}
			if index.damaged {
				w.dropIndex()
			}
		})
		return worked, err
	}).untilDone()
}
