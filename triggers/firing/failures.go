package firing

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	exhaustedSubject = "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES." + wire.StreamFirings + ".*"
	// maxReports bounds each kind of report that is held in memory.
	maxReports = 5000
	// failuresAtOnce is how many failed firings one round moves to the store.
	failuresAtOnce = 2000
)

// reports holds what NATS and runtimes have said of failures. Any of it may be lost: it only makes a failure show
// sooner, and with its cause.
type reports struct {
	subscriptions []*nats.Subscription

	mu        sync.Mutex
	exhausted []exhaustion
	// errors has the latest error of each firing's handler. When it is full it replaces olderErrors.
	errors, olderErrors map[string]string
}

// An exhaustion is NATS's word that it will deliver a firing no more.
type exhaustion struct {
	Queue    string `json:"consumer"`
	Sequence uint64 `json:"stream_seq"`
}

func (r *reports) subscribe(nc *nats.Conn) error {
	for _, subject := range []string{exhaustedSubject, wire.SubjectHandlerErrors}[len(r.subscriptions):] {
		sub, err := nc.Subscribe(subject, r.receive)
		if err != nil {
			return err
		}
		r.subscriptions = append(r.subscriptions, sub)
	}
	return nil
}

func (r *reports) unsubscribe() {
	for _, sub := range r.subscriptions {
		_ = sub.Unsubscribe()
	}
}

func (r *reports) receive(msg *nats.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if msg.Subject != wire.SubjectHandlerErrors {
		var e exhaustion
		if json.Unmarshal(msg.Data, &e) == nil && e.Sequence > 0 && len(r.exhausted) < maxReports {
			r.exhausted = append(r.exhausted, e)
		}
		return
	}
	var failure wire.HandlerError
	if json.Unmarshal(msg.Data, &failure) != nil {
		return
	}
	if r.errors == nil || len(r.errors) >= maxReports {
		r.errors, r.olderErrors = map[string]string{}, r.errors
	}
	r.errors[wire.Clip(failure.Firing, 64)] = wire.Clip(failure.Error, 500)
}

// handlerError is the latest error of a firing's handler, or "" if none is known.
func (e *Engine) handlerError(id string) string { return e.config.Mask.Message(e.tracking.errorOf(id)) }

func (r *reports) errorOf(id string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if text := r.errors[id]; text != "" {
		return text
	}
	return r.olderErrors[id]
}

func (r *reports) takeExhausted() (taken []exhaustion) {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken, r.exhausted = r.exhausted, nil
	return taken
}

// collectFailures moves the firings that NATS has given up on from the stream to the store, and returns the first
// that is left in each queue, without its body.
//
// Such a firing stays in the stream while its consumer's floor of acknowledgements moves past it. So does one that
// was acknowledged, for a moment, which is why the floor of the round before is the one that counts.
func (e *Engine) collectFailures(ctx context.Context, s *survey) (map[string]*jetstream.RawStreamMsg, error) {
	c := collector{engine: e, survey: s, found: map[uint64]*jetstream.RawStreamMsg{}}
	for _, report := range e.tracking.takeExhausted() {
		if s.counts[report.Queue] == 0 {
			continue
		}
		msg, err := s.next(ctx, report.Queue, report.Sequence-1)
		if msg != nil && msg.Sequence == report.Sequence {
			err = c.add(ctx, msg)
		}
		if err != nil {
			return nil, err
		}
	}
	firsts := map[string]*jetstream.RawStreamMsg{}
	for queue := range s.counts {
		var floor uint64
		if earlier, now := e.tracking.earlier[queue], s.consumers[queue]; earlier != nil && now != nil {
			floor = min(earlier.AckFloor.Stream, now.AckFloor.Stream)
		}
		msg, err := s.next(ctx, queue, 0)
		for msg != nil && msg.Sequence <= floor && c.total < failuresAtOnce {
			if err := c.add(ctx, msg); err != nil {
				return nil, err
			}
			msg, err = s.next(ctx, queue, msg.Sequence)
		}
		if err != nil {
			return nil, err
		}
		if msg != nil {
			firsts[queue] = &jetstream.RawStreamMsg{Sequence: msg.Sequence, Time: msg.Time}
		}
	}
	return firsts, c.flush(ctx)
}

// A collector gathers failed firings, so that many share a transaction.
type collector struct {
	engine        *Engine
	survey        *survey
	found         map[uint64]*jetstream.RawStreamMsg
	total, weight int
}

func (c *collector) add(ctx context.Context, msg *jetstream.RawStreamMsg) error {
	c.found[msg.Sequence] = msg
	c.total, c.weight = c.total+1, c.weight+len(msg.Data)
	if c.weight < batchBytes {
		return nil
	}
	return c.flush(ctx)
}

func (c *collector) flush(ctx context.Context) error {
	if len(c.found) == 0 {
		return nil
	}
	e := c.engine
	err := e.config.Store.Update(func(tx *bolt.Tx) error {
		for _, msg := range c.found {
			if err := e.markFailed(tx, msg); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for sequence, msg := range c.found {
		err := within(ctx, func(ctx context.Context) error { return c.survey.stream.DeleteMsg(ctx, sequence) })
		// One that is still there is found again, and deleted then.
		if err != nil && !errors.Is(err, jetstream.ErrMsgDeleteUnsuccessful) {
			return err
		}
		if queue := queueOfSubject(msg.Subject); c.survey.counts[queue] > 0 {
			c.survey.counts[queue]--
		}
	}
	clear(c.found)
	c.weight = 0
	return nil
}

func (e *Engine) markFailed(tx *bolt.Tx, msg *jetstream.RawStreamMsg) error {
	id := msg.Header.Get(wire.HeaderFiringID)
	r, _ := getRecord(tx, id)
	if r == nil {
		r = recordOfMessage(msg)
	}
	// A message with another sequence is a repeat, and the record follows the other copy.
	if !wire.IsName(id) || r.phase != queued || r.sequence != msg.Sequence {
		return nil
	}
	if r.reason == reasonErased {
		r.phase = skipped
		return e.putRecords(tx, r)
	}
	r.phase, r.reason = failed, fmt.Sprintf("it was delivered %d times and never acknowledged", maxDeliveries)
	if cause := e.handlerError(id); cause != "" {
		r.reason = fmt.Sprintf("it failed %d times, last with: %s", maxDeliveries, cause)
	}
	return e.putRecords(tx, r)
}

// recordOfMessage stands in for a record that is damaged, or was in a store that has been lost.
func recordOfMessage(msg *jetstream.RawStreamMsg) *record {
	header := withoutNATSHeaders(msg.Header)
	r := &record{
		id: header.Get(wire.HeaderFiringID), phase: queued, sequence: msg.Sequence,
		trigger: header.Get(wire.HeaderTrigger), queue: queueOfSubject(msg.Subject),
		event: event{subject: header.Get(wire.HeaderSubject), header: header, body: msg.Data, size: len(msg.Data)},
	}
	if hops := wire.Hops(header); hops > 0 {
		header.Set(wire.HeaderHops, fmt.Sprint(hops-1))
	}
	return r
}
