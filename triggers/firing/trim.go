package firing

import (
	"context"
	"slices"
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
	grown := e.untrimmed.Load() > max(4<<20, t.weight/4)
	var surplus []string
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		now, _ := getJSON[progress](tx, stateBucket, progressKey)
		changed := e.untrimmed.Load() > 0 || !now.equal(t.progress)
		if grown || changed && time.Since(t.passedAt) > time.Minute {
			e.untrimmed.Store(0)
			t.progress, t.passedAt = now, time.Now()
			surplus, t.weight = surplusRecords(tx, now, e.rulesAt(tx, endOfTime))
		}
		return nil
	})
	for ids := range slices.Chunk(surplus, 10_000) {
		if err != nil || ctx.Err() != nil {
			break
		}
		err = e.config.Store.Update(func(tx *bolt.Tx) error {
			records := store.BucketOf(tx, recordsBucket)
			for _, id := range ids {
				if err := records.Delete([]byte(id)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return time.Second, err
}

// surplusRecords returns the ids of the records to remove, and the weight of the others.
func surplusRecords(tx *bolt.Tx, p progress, current *rules) (surplus []string, left int64) {
	type tally struct {
		records, bytes int
		byQueue        map[string]int
	}
	finished, skips := &tally{byQueue: map[string]int{}}, &tally{byQueue: map[string]int{}}
	for r := range recordsBefore(tx, "") {
		weight, kind := r.weight(), finished
		if r.phase == skipped {
			kind = skips
		} else if r.isOpen() || r.phase == queued && !p.finished(r) {
			left += int64(weight)
			continue
		}
		recent := kind.records < keptRecords && kind.bytes < keptBytes
		rare := kind.byQueue[r.queue] < keptPerTrigger && kind.bytes < 2*keptBytes && current.byQueue[r.queue] != nil
		if !recent && !rare {
			surplus = append(surplus, r.id)
			continue
		}
		kind.byQueue[r.queue]++
		kind.records, kind.bytes, left = kind.records+1, kind.bytes+weight, left+int64(weight)
	}
	return surplus, left
}
