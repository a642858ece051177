package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A triggerListener receives the events of one trigger for as long as that stays enabled.
type triggerListener struct {
	// firing makes the handler's calls take turns, also while an old and a new topic are both heard.
	firing sync.Mutex
	// turn answers the one event that holds firing with the trigger, or with nil if it is off.
	turn chan *wire.Trigger

	// These belong to Run's goroutine.
	trigger *wire.Trigger
	sub     *nats.Subscription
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
			listener = &triggerListener{turn: make(chan *wire.Trigger, 1)}
		}
		next[t.ID], listener.trigger = listener, &t
		if !tc.stopping && (listener.sub == nil || listener.sub.Subject != t.Topic) {
			err, subscribed = errors.Join(err, tc.subscribe(listener)), true
		}
	}
	for id, listener := range tc.listeners {
		if next[id] == nil {
			listener.trigger = nil
			_ = listener.sub.Unsubscribe()
		}
	}
	tc.listeners = next
	if subscribed && err == nil {
		err = tc.client.nc.FlushTimeout(triggerFetchTimeout)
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
	_ = listener.sub.Drain()
	listener.sub = sub
	return nil
}

// fire judges an event by the trigger as it is when the event's turn comes, so that switching a
// trigger off also stops the events that wait behind a slow handler.
func (tc *TriggerCache) fire(listener *triggerListener, event *nats.Msg) {
	listener.firing.Lock()
	defer listener.firing.Unlock()
	select {
	case tc.turns <- listener:
	case <-tc.stopped:
		return
	}
	if t := <-listener.turn; t != nil && wire.TopicMatches(t.Topic, event.Subject) {
		tc.config.Handler(Firing{Trigger: *t, Event: event})
	}
}

// stopListening leaves every queue group and gives the events that have arrived their turns.
func (tc *TriggerCache) stopListening() {
	tc.stopping = true
	for _, listener := range tc.listeners {
		_ = listener.sub.Drain()
	}
	quiet := make(chan struct{})
	go func() {
		tc.listening.Wait()
		close(quiet)
	}()
	defer func() {
		close(tc.stopped)
		for _, listener := range tc.listeners {
			_ = listener.sub.Unsubscribe()
		}
		<-quiet
	}()
	for overdue := time.After(triggerStopTimeout); ; {
		select {
		case listener := <-tc.turns:
			tc.giveTurns(context.Background(), false, listener)
		case <-quiet:
			return
		case <-overdue:
			return
		}
	}
}
