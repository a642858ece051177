package firing

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/consumer"
)

const (
	// handoverPause is the time between two rounds of arrange during a handover. An event that comes after the
	// user's stream is made, and before the next round sees that, is both heard and stored, and fires twice.
	handoverPause = 20 * time.Millisecond
	// maxHeard bounds the events that wait for the next round.
	maxHeard = 65536
	// heardOrigin takes the place of a stream's name in the origin of a firing whose event no stream stored.
	heardOrigin = "heard during a release, event"
)

// A handover subscribes to released topics while they are in no stream. Streams may not overlap, so DAG_EVENTS must
// give a subject up before a user's stream can take it. It belongs to arrange's goroutine.
type handover struct {
	subscriptions map[string]*nats.Subscription
	heard         chan *nats.Msg
	// count numbers the heard events.
	count uint64
	// reconnects is the connection's count when no event was known to be missed.
	reconnects uint64
	// earlier is the plan that the round before put in force, or nil.
	earlier *plan
}

func (h *handover) isActive() bool { return len(h.subscriptions) > 0 }

// hearReleased returns once NATS has a subscription for each of a plan's released topics.
func (e *Engine) hearReleased(p *plan) error {
	h, nc := &e.handover, e.config.Bus.Conn
	for _, pattern := range p.unstored.Patterns() {
		if h.subscriptions[pattern] != nil {
			continue
		}
		if !h.isActive() {
			h.subscriptions, h.heard = map[string]*nats.Subscription{}, make(chan *nats.Msg, maxHeard)
			h.reconnects = nc.Stats().Reconnects
		}
		before := nc.LastError()
		sub, err := nc.ChanSubscribe(pattern, h.heard)
		if err != nil {
			return err
		}
		h.subscriptions[pattern] = sub
		if err := nc.FlushTimeout(apiTimeout); err != nil {
			return err
		}
		if refusal := nc.LastError(); !errors.Is(refusal, before) && errors.Is(refusal, nats.ErrPermissionViolation) {
			if err := e.noteHandoverLoss("NATS does not let the worker subscribe to " + pattern); err != nil {
				return err
			}
		}
	}
	return nil
}

// fireHeard ends the subscriptions that a plan in force does not need, and fires the events that have been heard.
func (e *Engine) fireHeard(ctx context.Context, p *plan, current *rules) (err error) {
	h, nc := &e.handover, e.config.Bus.Conn
	earlier := h.earlier
	h.earlier = p
	if !h.isActive() {
		return nil
	}
	// This brings in the events that NATS sent before a stream had their subjects.
	interrupted := nc.FlushTimeout(apiTimeout) != nil || nc.Stats().Reconnects != h.reconnects
	if interrupted || len(h.heard) == maxHeard {
		h.reconnects = nc.Stats().Reconnects
		err = e.noteHandoverLoss("the worker lost its connection or fell behind")
	}
	needed := p.unstored.Patterns()
	for pattern, sub := range h.subscriptions {
		if _, found := slices.BinarySearch(needed, pattern); !found {
			_ = sub.Unsubscribe() // It fails only for a subscription that has ended.
			delete(h.subscriptions, pattern)
		}
	}
	b := batcher{engine: e, emit: func(batch consumer.Batch) error {
		return e.config.Store.Update(func(tx *bolt.Tx) error { return batch.Apply(&consumer.Tx{Tx: tx}) })
	}}
	for range len(h.heard) {
		msg := <-h.heard
		// A topic may lie only partly in what was released.
		if earlier != nil && earlier.stores(msg.Subject) && p.stores(msg.Subject) {
			continue
		}
		h.count++
		m := &consumer.Message{Subject: msg.Subject, Header: msg.Header, Data: msg.Data, Sequence: h.count, Time: time.Now()}
		err = errors.Join(err, b.addEvent(ctx, heardOrigin, m, current.matching(m.Subject, endOfTime, nil)))
	}
	if len(b.records) == 0 {
		return err
	}
	return errors.Join(err, b.flush(ctx))
}

// abandonHandover is for a worker that stops. Its next start captures the released topics again.
func (e *Engine) abandonHandover() {
	if e.handover.isActive() {
		// A store that fails has reported that.
		_ = e.noteHandoverLoss("the worker stopped")
	}
}

func (e *Engine) noteHandoverLoss(why string) error {
	return e.recordLoss("events on a released subject may have fired nothing: " + why)
}
