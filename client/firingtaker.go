package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// pullLife is how long the server keeps a request for firings.
	pullLife = 10 * time.Second
	// A taker asks for one firing at a time, so that an idle replica gets the next. It asks for twice as many, up to
	// largestPull, only while all of a pull are handled within quickPull and are smaller than lightPull together.
	largestPull = 128
	quickPull   = 100 * time.Millisecond
	lightPull   = 1 << 20
)

// A firingTaker pulls the firings of one durable trigger, and keeps each alive until its handler has returned.
//
// It makes its own pull requests, because the JetStream library prefetches a fixed number of messages out of
// sight: those could be neither kept alive behind a slow handler, nor left to other replicas.
type firingTaker struct {
	cache    *TriggerCache
	listener *triggerListener
	// trigger is the trigger's id, and consumer the name of its JetStream consumer.
	trigger, consumer string
	sub               *nats.Subscription

	mu       sync.Mutex
	delivery wire.Delivery
	// limit is how many handlers may run at once, and workers how many goroutines call them.
	limit, workers int
	// waiting are the firings that have arrived, and handling those whose handlers run.
	waiting, handling []*nats.Msg
	pull              pull
	// largest is the largest pull that the server allows.
	largest int
	// reached is true while the consumer is known to answer, and failure says why it does not.
	reached bool
	failure error
	// leaving is set once no more firings are wanted, and unsubscribed once none can arrive.
	leaving, unsubscribed bool
	finished              chan struct{}
}

// A pull is the latest request for firings.
type pull struct {
	size, outstanding, bytes int
	// overdue is when the server should have ended it, and firstAt when its first firing came.
	overdue, firstAt time.Time
	reconnects       uint64
}

func (tc *TriggerCache) startTaker(listener *triggerListener) (_ *firingTaker, err error) {
	t := &firingTaker{
		cache: tc, listener: listener, trigger: listener.trigger.ID, consumer: listener.trigger.Consumer,
		largest: largestPull, finished: make(chan struct{}),
	}
	if t.sub, err = tc.client.nc.Subscribe(tc.client.nc.NewInbox(), t.receive); err != nil {
		return nil, fmt.Errorf("take the firings of trigger %s: %w", t.trigger, err)
	}
	// A drain waits for the server, which must not hold up a cache that has run out of time.
	forget := context.AfterFunc(tc.active, func() { _ = t.sub.Unsubscribe() })
	whenClosed(t.sub, func() {
		forget()
		t.change(func() { t.leaving, t.unsubscribed = true, true })
	})
	return t, nil
}

// configure applies a fetched set. The first call starts the pulling.
func (t *firingTaker) configure(concurrency int, delivery wire.Delivery) {
	t.change(func() {
		if t.limit == 0 {
			t.cache.listening.Go(t.watch)
		}
		t.limit, t.delivery = max(concurrency, 1), delivery
		t.forgetLostPull()
	})
}

// leave asks for no more firings. Those that have arrived are still handled, or handed back.
func (t *firingTaker) leave() {
	t.change(func() { t.leaving = true })
	if t.sub.Drain() != nil {
		t.change(func() { t.unsubscribed = true })
	}
}

// change alters the state, and then takes whichever step that allows.
func (t *firingTaker) change(alter func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	alter()
	for t.workers < min(t.limit, len(t.waiting)+len(t.handling)) {
		t.workers++
		go t.work()
	}
	switch {
	case t.unsubscribed && t.workers == 0 && t.finished != nil:
		close(t.finished)
		t.finished = nil
	case !t.leaving && t.pull.outstanding == 0 && len(t.waiting) == 0 && len(t.handling) < t.limit:
		t.sendPull()
	}
}

func (t *firingTaker) sendPull() {
	last, nc := t.pull, t.cache.client.nc
	size := last.size / 2
	if time.Since(last.firstAt) < quickPull && last.bytes < lightPull {
		size = last.size * 2
	}
	size = min(max(size, 1), t.largest)
	life, request := pullLife, fmt.Appendf(nil, `{"batch":%d,"expires":%d}`, size, pullLife)
	if !t.reached {
		// This is answered at once, so silence soon shows that a permission or the consumer is missing.
		size, life, request = 1, 0, []byte(`{"batch":1,"no_wait":true}`)
	}
	t.pull = pull{
		size: size, outstanding: size, reconnects: nc.Stats().Reconnects, overdue: time.Now().Add(life + t.cache.config.FetchTimeout),
	}
	// A request that cannot be sent becomes overdue.
	_ = nc.PublishRequest(t.subject(), t.sub.Subject, request)
}

func (t *firingTaker) subject() string {
	prefix := "$JS.API."
	if domain := t.cache.client.js.Options().Domain; domain != "" {
		prefix = "$JS." + domain + ".API."
	}
	return prefix + "CONSUMER.MSG.NEXT." + wire.StreamFirings + "." + t.consumer
}

// receive takes a firing, or the server's word that a pull has ended.
func (t *firingTaker) receive(msg *nats.Msg) {
	t.change(func() {
		if msg.Reply == "" {
			t.endPull(msg.Header.Get("Status"), msg.Header.Get("Description"))
			return
		}
		t.noteReached()
		if t.pull.firstAt.IsZero() {
			t.pull.firstAt = time.Now()
		}
		t.pull.outstanding, t.pull.bytes = max(t.pull.outstanding-1, 0), t.pull.bytes+len(msg.Data)
		t.waiting = append(t.waiting, msg)
	})
}

func (t *firingTaker) endPull(status, description string) {
	switch {
	case status == "404" || status == "408":
		t.noteReached()
		t.pull = pull{}
	case strings.Contains(description, "MaxRequestBatch") && t.pull.size > 1:
		t.largest, t.pull = t.pull.size/2, pull{}
	default:
		// The next tick of watch asks again.
		if !t.reached {
			t.noteFailure(fmt.Errorf("NATS answers %s %s", status, cmp.Or(description, "No Responders")))
		}
		t.reached, t.pull = false, pull{outstanding: 1, reconnects: t.pull.reconnects}
	}
}

func (t *firingTaker) noteReached() {
	if t.failure != nil {
		t.cache.noteFailure(t.trigger, nil)
	}
	t.reached, t.failure = true, nil
}

func (t *firingTaker) noteFailure(cause error) {
	if t.failure == nil && !t.leaving {
		t.failure = cause
		t.cache.noteFailure(t.trigger, fmt.Errorf("take the firings of trigger %s: %w", t.trigger, cause))
	}
}

// forgetLostPull gives up a request that the server no longer has, so that change sends another.
func (t *firingTaker) forgetLostPull() {
	nc := t.cache.client.nc
	switch {
	case t.pull.outstanding == 0 || !nc.IsConnected():
		return
	case t.pull.reconnects != nc.Stats().Reconnects:
	case time.Now().Before(t.pull.overdue):
		return
	case !t.reached:
		t.noteFailure(errors.New("no answer on " + t.subject() + "; may this NATS user publish there?"))
	}
	t.reached, t.pull = false, pull{}
}

// watch tells the server of the firings that are held, and looks after the pull, until the taker has finished.
func (t *firingTaker) watch() {
	t.mu.Lock()
	finished := t.finished
	period := min(max(time.Duration(t.delivery.AckWaitMs)*time.Millisecond/4, 10*time.Millisecond), time.Second)
	t.mu.Unlock()
	for tick := time.Tick(period); finished != nil; {
		select {
		case <-finished:
			return
		case <-tick:
		}
		t.change(func() {
			for _, msg := range slices.Concat(t.handling, t.waiting) {
				t.answer(msg, "+WPI")
			}
			t.forgetLostPull()
		})
	}
}

// answer needs no confirmation: a firing whose answer is lost comes again.
func (t *firingTaker) answer(msg *nats.Msg, word string) {
	_ = t.cache.client.nc.Publish(msg.Reply, []byte(word))
}

// work handles firings until none is waiting.
func (t *firingTaker) work() {
	var msg *nats.Msg
	var word string
	for {
		var pauses []int64
		t.change(func() {
			if msg != nil {
				// Under the lock, or a sign of life could follow the answer and put off a redelivery.
				t.answer(msg, word)
				t.handling = slices.DeleteFunc(t.handling, func(held *nats.Msg) bool { return held == msg })
			}
			if len(t.waiting) == 0 || t.workers > t.limit {
				t.workers, msg = t.workers-1, nil
				return
			}
			msg, t.waiting[0], t.waiting = t.waiting[0], nil, t.waiting[1:]
			t.handling, pauses = append(t.handling, msg), t.delivery.PausesMs
		})
		if msg == nil {
			return
		}
		word = t.handle(msg, pauses)
	}
}

// handle returns the answer to a firing. One whose trigger has been switched off meanwhile is handed back.
func (t *firingTaker) handle(msg *nats.Msg, pausesMs []int64) (word string) {
	t.listener.firing.Lock()
	trigger := t.cache.lookUp(t.listener)
	if trigger != nil && trigger.Concurrency > 1 {
		t.listener.firing.Unlock()
	} else {
		defer t.listener.firing.Unlock()
	}
	if trigger == nil || trigger.Consumer != t.consumer {
		return "-NAK"
	}
	firing := Firing{
		Trigger: *trigger, Event: &nats.Msg{Subject: msg.Header.Get(wire.HeaderSubject), Header: msg.Header, Data: msg.Data},
		ID: msg.Header.Get(wire.HeaderFiringID), Attempt: 1, Hops: wire.Hops(msg.Header), nc: t.cache.client.nc,
	}
	msg.Header.Del(nats.MsgIdHdr)
	if meta, err := msg.Metadata(); err == nil {
		firing.Attempt = int(meta.NumDelivered)
		// Unlike the attempt, the consumer's sequence does not start again with an operator's retry.
		firing.runID = fmt.Sprintf("%s.%d", firing.ID, meta.Sequence.Consumer)
	}
	err := t.cache.call(firing)
	if err == nil {
		return "+ACK"
	}
	if report, err := wire.Encode(wire.HandlerError{Firing: firing.ID, Error: wire.Clip(err.Error(), 500)}); err == nil {
		_ = firing.nc.Publish(wire.SubjectHandlerErrors, report)
	}
	if firing.Attempt > len(pausesMs) {
		return "-NAK"
	}
	return fmt.Sprintf(`-NAK {"delay":%d}`, time.Duration(pausesMs[firing.Attempt-1])*time.Millisecond)
}
