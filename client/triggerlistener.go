package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A triggerListener receives the events of one trigger for as long as that stays enabled.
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

// listenTo changes the subscriptions to fit the triggers, and returns once the server has the new ones.
func (tc *TriggerCache) listenTo(triggers []wire.Trigger) (err error) {
	if tc.config.Handler == nil {
		return nil
	}
	var subscribed bool
	next := make(map[string]*triggerListener, len(triggers))
	for _, t := range triggers {
		listener := tc.listeners[t.ID]
		if listener == nil {
			listener = &triggerListener{current: make(chan *wire.Trigger, 1)}
		}
		next[t.ID], listener.trigger = listener, &t
		if !tc.stopping && listener.topic != t.Topic {
			err, subscribed = errors.Join(err, tc.subscribe(listener)), true
		}
	}
	for id, listener := range tc.listeners {
		if next[id] == nil {
			listener.trigger = nil
			listener.end((*nats.Subscription).Unsubscribe)
		}
	}
	tc.listeners = next
	if subscribed && err == nil {
		err = tc.client.nc.FlushTimeout(tc.config.FetchTimeout)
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
	done := sync.OnceFunc(tc.listening.Done)
	sub.SetClosedHandler(func(string) { done() })
	if !sub.IsValid() {
		done()
	}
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
	select {
	case tc.lookups <- listener:
	case <-tc.stopped:
		return
	}
	if t := <-listener.current; t != nil && wire.TopicMatches(t.Topic, event.Subject) {
		tc.config.Handler(Firing{Trigger: *t, Event: event})
	}
}

// stopListening leaves every queue group and fires the events that have arrived.
func (tc *TriggerCache) stopListening() {
	tc.stopping = true
	for _, listener := range tc.listeners {
		listener.end((*nats.Subscription).Drain)
	}
	quiet := make(chan struct{})
	go func() {
		tc.listening.Wait()
		close(quiet)
	}()
	defer func() {
		close(tc.stopped)
		for _, listener := range tc.listeners {
			listener.end((*nats.Subscription).Unsubscribe)
		}
		<-quiet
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
