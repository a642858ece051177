package firing

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

// dispatch publishes some of the firings that are due: those of schedules, commands and ordered triggers, and any
// that DAG_FIRINGS could not take or has lost.
func (e *Engine) dispatch(ctx context.Context) (time.Duration, error) {
	var records, unreadable []*record
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		records, unreadable = e.dueRecords(tx)
		return nil
	})
	if err != nil || len(records)+len(unreadable) == 0 {
		return time.Second, err
	}
	epoch, refusal := e.publish(ctx, records)
	records = slices.DeleteFunc(records, func(r *record) bool { return r.phase == due })
	if len(records)+len(unreadable) == 0 {
		return time.Second, refusal
	}
	err = e.config.Store.Update(func(tx *bolt.Tx) error {
		for _, r := range unreadable {
			if err := unlist(tx, r.queue, r.id); err != nil {
				return err
			}
		}
		// One whose trigger was deleted meanwhile stays dropped.
		stillDue := slices.DeleteFunc(records, func(r *record) bool {
			stored, _ := getRecord(tx, r.id)
			return stored == nil || stored.phase != due
		})
		return e.putPublished(tx, epoch, stillDue)
	})
	return 0, errors.Join(err, refusal)
}

// dueRecords takes the oldest due firings of each queue that is not crowded. Of an unreadable one it gives only the
// id and the queue.
func (e *Engine) dueRecords(tx *bolt.Tx) (records, unreadable []*record) {
	view, c := e.tracking.view.Load(), store.BucketOf(tx, openBucket).KeyCursor()
	current := e.rulesAt(tx, endOfTime)
	var weight int
	for key, _ := c.Seek([]byte{byte(due)}); key != nil && weight < batchBytes; {
		p, queue, _ := splitOpenKey(key)
		if p != due {
			break
		}
		ordered, most := current.byQueue[queue].isOrdered(), publishWindow
		if ordered {
			most = orderedAtOnce
		}
		var taken int
		for id := range openIDs(tx, due, queue) {
			if view.crowded(queue) || taken == most || weight >= batchBytes {
				break
			}
			taken++
			r, _ := getRecord(tx, id)
			if r == nil {
				unreadable = append(unreadable, &record{id: id, queue: queue})
				continue
			}
			r.body, r.ordered = bytes.Clone(r.body), ordered
			records, weight = append(records, r), weight+r.weight()
		}
		key, _ = c.Seek(append(openPrefix(due, queue), 0xff))
	}
	return records, unreadable
}
