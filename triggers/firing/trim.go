package firing

import (
	"context"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// So many records of done firings are kept, and as many of skipped events, each kind within keptBytes.
	keptRecords, keptBytes = 20_000, 64 << 20
	// keptPerTrigger of each kind are kept beyond that, so that a busy trigger does not wipe out a rare one's.
	keptPerTrigger = 20
)

// A trimmer removes the oldest records of what is over. One that waits or has failed is never removed.
type trimmer struct {
	engine *Engine
	// weight is that of the records which the last pass left, and progress what it went by.
	weight   int64
	progress progress
	passedAt time.Time
}

// step makes a pass, which reads every record, only when a good share of them is new, or else seldom.
func (t *trimmer) step(ctx context.Context) (time.Duration, error) {
	e := t.engine
	var now progress
	epoch := e.queue.epoch.Load()
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		now, _ = getJSON[progress](tx, stateBucket, progressKey)
		return nil
	})
	grown := e.untrimmed.Load() > max(4<<20, t.weight/4)
	changed := e.untrimmed.Load() > 0 || !now.equal(t.progress)
	if err != nil || !grown && (!changed || time.Since(t.passedAt) < time.Minute) {
		return time.Second, err
	}
	e.untrimmed.Store(0)
	p := &trimPass{progress: now, epoch: epoch, more: true}
	for p.more && ctx.Err() == nil {
		if err := e.trimSome(p); err != nil {
			return 0, err
		}
	}
	t.weight, t.progress, t.passedAt = p.left, now, time.Now()
	return time.Second, nil
}

// A trimPass goes from the newest record to the oldest, in many transactions.
type trimPass struct {
	progress progress
	epoch    uint64
	// before is the id that it has got to, and more says that it has not reached the end.
	before          string
	more            bool
	finished, skips tally
	// left is the weight of the records that it has kept.
	left int64
}

// A tally counts the kept records of one kind.
type tally struct {
	records, bytes int
	byQueue        map[string]int
}

func (e *Engine) trimSome(p *trimPass) error {
	var surplus []string
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		surplus = p.nextSurplus(tx, e.rulesAt(tx, endOfTime))
		return nil
	})
	if err != nil || len(surplus) == 0 {
		return err
	}
	return e.config.Store.Update(func(tx *bolt.Tx) error {
		if p.epoch != e.queue.epoch.Load() {
			// The sequences have been given out again, so the progress no longer says what is done.
			p.more = false
			return nil
		}
		records := store.BucketOf(tx, recordsBucket)
		for _, id := range surplus {
			if err := records.Delete([]byte(id)); err != nil {
				return err
			}
		}
		return nil
	})
}

// nextSurplus returns the ids of the next records to remove.
func (p *trimPass) nextSurplus(tx *bolt.Tx, current *rules) (surplus []string) {
	const atOnce = 10_000
	for r := range rowsBefore(tx, p.before) {
		kind := &p.finished
		if r.phase == skipped {
			kind = &p.skips
		}
		unfinished := r.isOpen() || r.phase == queued && !p.progress.finished(&r.record)
		if unfinished || kind.keeps(r, current) {
			p.left += int64(len(r.value))
			continue
		}
		surplus = append(surplus, string(r.key))
		if len(surplus) == atOnce {
			p.before = string(r.key)
			return surplus
		}
	}
	p.more = false
	return surplus
}

// keeps counts a record in, if there is room for it.
func (t *tally) keeps(r *row, current *rules) bool {
	recent := t.records < keptRecords && t.bytes < keptBytes
	rare := t.byQueue[r.queue] < keptPerTrigger && t.bytes < 2*keptBytes && current.byQueue[r.queue] != nil
	if !recent && !rare {
		return false
	}
	if t.byQueue == nil {
		t.byQueue = map[string]int{}
	}
	t.byQueue[r.queue]++
	t.records, t.bytes = t.records+1, t.bytes+len(r.value)
	return true
}
