package client

import (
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

// A triggerListener receives the events or firings of one trigger for as long as that stays enabled.
type triggerListener struct {
	// firing makes the handler's calls take turns, also while an old and a new topic are both heard.
	firing sync.Mutex
	// current answers the one event that holds firing with the trigger, or with nil if it is off.
	current chan *wire.Trigger

	// These belong to Run's goroutine.
	trigger *wire.Trigger
	topic   string
	// The last of subs is the subscription to topic. Earlier ones are to former topics, and end shortly.
	subs []*nats.Subscription
	// taker is nil unless the trigger has firings to take.
	taker *firingTaker
}

// topicOverlap is how long an old topic is still subscribed to. The server drops an event that it
// routed to the old subscription alone if that ends before the delivery.
const topicOverlap = time.Second

func (l *triggerListener) end(how func(*nats.Subscription) error) {
	for _, sub := range l.subs {
		// It fails only for a subscription that has ended.
		_ = how(sub)
	}
}

func (l *triggerListener) stopTaking() {
	if l.taker != nil {
		l.taker.leave()
		l.taker = nil
	}
}

// whenClosed calls closed once, when a subscription has ended and has made its last call.
func whenClosed(sub *nats.Subscription, closed func()) {
	once := sync.OnceFunc(closed)
	sub.SetClosedHandler(func(string) { once() })
	if !sub.IsValid() {
		once()
	}
}

// listenTo changes the subscriptions and takers to fit a set, and returns once the server has the new subscriptions.
func (tc *TriggerCache) listenTo(set wire.ActiveSet) (err error) {
	if tc.config.Handle == nil {
		return nil
	}
	next := make(map[string]*triggerListener, len(set.Items)+len(set.Durable))
	// A trigger that is draining is among the items too, where it lacks its consumer.
	for _, t := range slices.Concat(set.Items, set.Durable, set.Draining) {
		listener := tc.listeners[t.ID]
		if listener == nil {
			listener = &triggerListener{current: make(chan *wire.Trigger, 1)}
		}
		next[t.ID], listener.trigger = listener, &t
	}
	for id, listener := range tc.listeners {
		if next[id] == nil {
			listener.trigger = nil
			listener.end((*nats.Subscription).Unsubscribe)
			listener.stopTaking()
			tc.noteFailure(id, nil)
		}
	}
	tc.listeners = next
	if tc.stopping {
		return nil
	}
	var unheard []*triggerListener
	for id, listener := range next {
		switch t := listener.trigger; {
		case t.Durable && len(listener.subs) > 0:
			// The events that have arrived may be from before the worker kept them.
			listener.end((*nats.Subscription).Drain)
			listener.topic, listener.subs = "", nil
			tc.noteFailure(id, nil)
		case !t.Durable && listener.topic != t.Topic:
			unheard = append(unheard, listener)
		}
		err = errors.Join(err, tc.takeFirings(listener, set.Delivery))
	}
	return errors.Join(err, tc.subscribeAll(unheard))
}

func (tc *TriggerCache) takeFirings(listener *triggerListener, delivery wire.Delivery) (err error) {
	t := listener.trigger
	if listener.taker != nil && listener.taker.consumer != t.Consumer {
		listener.stopTaking()
		tc.noteFailure(t.ID, nil)
	}
	if listener.taker == nil && t.Consumer != "" {
		listener.taker, err = tc.startTaker(listener)
	}
	if listener.taker != nil {
		listener.taker.configure(t.Concurrency, delivery)
	}
	return err
}

// subscribeAll notes the subscriptions that NATS does not permit, and leaves them for the next fetch to try again.
// The connection remembers only the last refusal, so after one each subscription is made again by itself.
func (tc *TriggerCache) subscribeAll(listeners []*triggerListener) (err error) {
	if len(listeners) == 0 {
		return nil
	}
	nc := tc.client.nc
	earlier := nc.LastError()
	for _, listener := range listeners {
		err = errors.Join(err, tc.subscribe(listener))
	}
	if err != nil {
		return err
	}
	if err := nc.FlushTimeout(tc.config.FetchTimeout); err != nil {
		return err
	}
	refusal := nc.LastError()
	refused := !errors.Is(refusal, earlier) && errors.Is(refusal, nats.ErrPermissionViolation)
	for _, listener := range listeners {
		t := listener.trigger
		switch {
		case refused && len(listeners) > 1:
			err = errors.Join(err, tc.subscribeAll([]*triggerListener{listener}))
		case refused && strings.Contains(refusal.Error(), "Subscription to"):
			listener.topic = ""
			tc.noteFailure(t.ID, fmt.Errorf("subscribe to %s for trigger %s: NATS does not permit it", t.Topic, t.ID))
		default:
			tc.noteFailure(t.ID, nil)
		}
	}
	return err
}

// subscribe joins the new topic before it leaves the old. Both are in one queue group, so the
// server delivers an event that matches both exactly once.
func (tc *TriggerCache) subscribe(listener *triggerListener) error {
	t := listener.trigger
	sub, err := tc.client.nc.QueueSubscribe(t.Topic, wire.TriggerQueue(t.ID), func(event *nats.Msg) { tc.fire(listener, event) })
	if err != nil {
		return fmt.Errorf("subscribe to %s for trigger %s: %w", t.Topic, t.ID, err)
	}
	tc.listening.Add(1)
	whenClosed(sub, tc.listening.Done)
	if n := len(listener.subs); n > 0 {
		old := listener.subs[n-1]
		time.AfterFunc(topicOverlap, func() { _ = old.Drain() })
	}
	listener.subs = slices.DeleteFunc(listener.subs, func(s *nats.Subscription) bool { return !s.IsValid() })
	listener.topic, listener.subs = t.Topic, append(listener.subs, sub)
	return nil
}

// fire judges an event by the trigger as it is when the handler is free, so that switching a
// trigger off also stops the events that wait behind a slow handler.
func (tc *TriggerCache) fire(listener *triggerListener, event *nats.Msg) {
	listener.firing.Lock()
	defer listener.firing.Unlock()
	t := tc.lookUp(listener)
	// A trigger that has gained a condition leaves its events to the worker, which alone can judge them.
	if t == nil || t.When != "" || !wire.TopicMatches(t.Topic, event.Subject) {
		return
	}
	hops := wire.Hops(event.Header)
	if hops >= wire.MaxHops {
		tc.tellError(fmt.Errorf("an event on %s has made %d hops and does not fire trigger %s: do triggers fire each other in a loop?",
			event.Subject, hops, t.ID))
		return
	}
	_ = tc.call(Firing{Trigger: *t, Event: event, Attempt: 1, Hops: hops + 1, nc: tc.client.nc})
}

// lookUp returns a listener's trigger as it is now, or nil if that is off or the cache has stopped. The caller
// holds listener.firing.
func (tc *TriggerCache) lookUp(listener *triggerListener) *wire.Trigger {
	select {
	case tc.lookups <- listener:
		return <-listener.current
	case <-tc.active.Done():
		return nil
	}
}

func (tc *TriggerCache) call(f Firing) error {
	err := tc.config.Handle(tc.active, f)
	if err != nil {
		tc.tellError(fmt.Errorf("the handler of trigger %s: %w", f.Trigger.ID, err))
	}
	return err
}

// stopListening leaves every queue group and fires the events and firings that have arrived.
func (tc *TriggerCache) stopListening() {
	tc.stopping = true
	for _, listener := range tc.listeners {
		listener.end((*nats.Subscription).Drain)
		listener.stopTaking()
	}
	quiet := make(chan struct{})
	go func() {
		tc.listening.Wait()
		close(quiet)
	}()
	defer func() {
		tc.deactivate()
		for _, listener := range tc.listeners {
			listener.end((*nats.Subscription).Unsubscribe)
		}
		<-quiet
		// The program may exit next, and a firing whose acknowledgement is still here would come again.
		if tc.client.nc.IsConnected() {
			_ = tc.client.nc.FlushTimeout(tc.config.FetchTimeout)
		}
	}()
	for overdue := time.After(triggerStopTimeout); ; {
		select {
		case listener := <-tc.lookups:
			tc.answerLookups(context.Background(), false, listener)
		case <-quiet:
			return
		case <-overdue:
			return
		}
	}
}
