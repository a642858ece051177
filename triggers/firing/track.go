package firing

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A tracker follows what runtimes do with the firings.
type tracker struct {
	view atomic.Pointer[overview]
	reports

	// These belong to track's goroutine. earlier are the consumers as the round before found them.
	earlier map[string]*jetstream.ConsumerInfo
	saved   progress
	// listedAt is when all consumers were last listed, and listedCount how many the stream had then.
	listedAt    time.Time
	listedCount int
}

// An overview is what the latest round found. It is never changed.
type overview struct {
	queues map[string]queueStatus
	// inStream counts the firings in DAG_FIRINGS, and halfFull says that they take over half of its bound.
	inStream uint64
	halfFull bool
	// draining has the queues of triggers that are durable no more, and have firings left.
	draining map[string]bool
}

type queueStatus struct {
	trigger string
	// waiting is inStream and those that are due.
	inStream, waiting, failed uint64
	// oldest is the time of the oldest firing in the stream, unless the trigger is off.
	oldest time.Time
	// untakenSince is set while the trigger is on and no runtime asks for its firings.
	untakenSince time.Time
}

// crowded reports whether a queue has taken so much of the stream that its further firings stay in the store. The
// room that is left is then the other triggers'.
func (o *overview) crowded(queue string) bool {
	return o.halfFull && o.queues[queue].inStream*10 >= o.inStream
}

// track collects failed firings, removes the queues of deleted triggers, and notes how far the others have got.
func (e *Engine) track(ctx context.Context) (time.Duration, error) {
	t, epoch := &e.tracking, e.queue.epoch.Load()
	if err := t.subscribe(e.config.Bus.Conn); err != nil {
		return 0, err
	}
	s, err := e.survey(ctx, "*")
	if err != nil {
		return 0, err
	}
	if s.consumers, err = t.lookAtConsumers(ctx, s); err != nil {
		return 0, err
	}
	firsts, err := e.collectFailures(ctx, s)
	if err != nil {
		return 0, err
	}
	// The rules are read after the survey, so a queue that they lack is not just a new one.
	current, err := e.currentRules()
	if err != nil {
		return 0, err
	}
	view, err := e.overviewOf(s, firsts, current)
	if err != nil {
		return 0, err
	}
	if before := t.view.Swap(view); !maps.Equal(before.draining, view.draining) {
		e.arrangeNow.send()
		e.config.Announce()
	}
	t.earlier = s.consumers
	if err := e.saveProgress(epoch, s, firsts); err != nil {
		return 0, err
	}
	return time.Second, e.removeDeleted(ctx, s, view, current)
}

// lookAtConsumers gives fresh news of the consumers that have firings. A list of all keeps NATS busy for long enough
// to delay events, so the others are as an earlier round found them, unless that was long ago or is in doubt.
func (t *tracker) lookAtConsumers(ctx context.Context, s *survey) (map[string]*jetstream.ConsumerInfo, error) {
	count := s.info.State.Consumers
	listEvery := max(5*time.Second, time.Duration(count)*5*time.Millisecond)
	for _, status := range t.view.Load().queues {
		if !status.untakenSince.IsZero() {
			listEvery = time.Duration(count) * 2 * time.Millisecond
		}
	}
	if count != t.listedCount || time.Since(t.listedAt) >= listEvery || len(s.counts) > count/2 {
		all, err := listConsumers(ctx, s.stream)
		if err == nil {
			t.listedAt, t.listedCount = time.Now(), count
		}
		return all, err
	}
	known := maps.Clone(t.earlier)
	for queue := range s.counts {
		c, err := bounded(ctx, func(ctx context.Context) (jetstream.Consumer, error) { return s.stream.Consumer(ctx, queue) })
		switch {
		case errors.Is(err, jetstream.ErrConsumerNotFound):
			delete(known, queue)
		case err != nil:
			return nil, err
		case known != nil:
			known[queue] = c.CachedInfo()
		}
	}
	return known, nil
}

func (e *Engine) overviewOf(s *survey, firsts map[string]*jetstream.RawStreamMsg, current *rules) (*overview, error) {
	state, limit := s.info.State, s.info.Config.MaxBytes
	view := &overview{
		queues: map[string]queueStatus{}, draining: map[string]bool{},
		inStream: state.Msgs, halfFull: limit > 0 && state.Bytes > uint64(limit)/2,
	}
	for queue, count := range s.counts {
		view.queues[queue] = queueStatus{inStream: count, waiting: count}
	}
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		c := store.BucketOf(tx, openBucket).KeyCursor()
		for key, _ := c.First(); key != nil; key, _ = c.Next() {
			p, queue, _ := splitOpenKey(key)
			status := view.queues[queue]
			if p == due {
				status.waiting++
			} else {
				status.failed++
			}
			view.queues[queue] = status
		}
		return nil
	})
	before := e.tracking.view.Load()
	for _, r := range current.all {
		t, status := r.current(), view.queues[r.queue]
		if !t.Durable && status.waiting+status.failed == 0 {
			continue
		}
		status.trigger = t.ID
		if !t.Durable && status.waiting > 0 {
			view.draining[r.queue] = true
		}
		if first := firsts[r.queue]; first != nil && t.Enabled {
			status.oldest = first.Time
		}
		if t.Enabled && (t.Durable || status.waiting > 0) && !e.isTaken(s.consumers[r.queue], before.queues[r.queue]) {
			status.untakenSince = before.queues[r.queue].untakenSince
			if status.untakenSince.IsZero() {
				status.untakenSince = time.Now()
			}
		}
		view.queues[r.queue] = status
	}
	return view, err
}

// isTaken reports whether a runtime waits for a consumer's firings, has just taken one, or may be busy with one.
func (e *Engine) isTaken(now *jetstream.ConsumerInfo, before queueStatus) bool {
	if now == nil {
		return false
	}
	earlier := e.tracking.earlier[now.Name]
	if now == earlier {
		return before.untakenSince.IsZero()
	}
	return now.NumWaiting > 0 || earlier != nil && now.Delivered.Consumer > earlier.Delivered.Consumer ||
		now.NumAckPending > 0 && e.config.RuntimeTakesFirings()
}

func (e *Engine) saveProgress(epoch uint64, s *survey, firsts map[string]*jetstream.RawStreamMsg) error {
	now := progress{Last: s.info.State.LastSeq, Floors: map[string]uint64{}}
	for queue, first := range firsts {
		now.Floors[queue] = first.Sequence - 1
	}
	if now.equal(e.tracking.saved) {
		return nil
	}
	return e.config.Store.Update(func(tx *bolt.Tx) error {
		if epoch != e.queue.epoch.Load() {
			return nil
		}
		tx.OnCommit(func() { e.tracking.saved = now })
		return putJSON(tx, stateBucket, progressKey, now)
	})
}

func (e *Engine) removeDeleted(ctx context.Context, s *survey, view *overview, current *rules) error {
	if !current.whole {
		return nil
	}
	for queue, status := range view.queues {
		if current.byQueue[queue] == nil && status.waiting+status.failed > 0 {
			if err := e.dropFirings(ctx, s, queue); err != nil {
				return err
			}
		}
	}
	for queue := range s.consumers {
		if current.byQueue[queue] != nil {
			continue
		}
		err := e.config.Store.Update(func(tx *bolt.Tx) error { return store.BucketOf(tx, schedulesBucket).Delete([]byte(queue)) })
		if err == nil {
			err = within(ctx, func(ctx context.Context) error { return s.stream.DeleteConsumer(ctx, queue) })
		}
		if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return err
		}
	}
	return nil
}

const reasonDeleted = "the trigger was deleted"

// dropFirings marks the records before it purges the queue, or they would look done.
func (e *Engine) dropFirings(ctx context.Context, s *survey, queue string) error {
	p, err := e.exactProgress(ctx, queue)
	if err != nil {
		return err
	}
	err = e.rewriteRecords(func(r *record) bool {
		if r.queue != queue || !r.isOpen() && (r.phase != queued || p.finished(r)) {
			return false
		}
		r.skip(reasonDeleted)
		return true
	})
	if err != nil {
		return err
	}
	return within(ctx, func(ctx context.Context) error {
		return s.stream.Purge(ctx, jetstream.WithPurgeSubject(queueSubject(queue)))
	})
}

// Annotate adds to a listed trigger how its firings stand.
func (e *Engine) Annotate(t *wire.Trigger) {
	if !e.used.Load() {
		return
	}
	status := e.tracking.view.Load().queues[QueueName(*t)]
	t.Waiting, t.Failed, t.Problem = status.waiting, status.failed, (*e.faults.Load())[t.ID]
	if t.Problem == "" && t.Enabled && status.isUntaken() {
		t.Problem = "no runtime takes its firings"
	}
}

// IsDraining reports whether a trigger that is durable no more has firings left.
func (e *Engine) IsDraining(t wire.Trigger) bool {
	draining := e.tracking.view.Load().draining
	return len(draining) > 0 && draining[QueueName(t)]
}
