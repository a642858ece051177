package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	defaultTriggerRefresh = 30 * time.Second
	defaultFetchTimeout   = 2 * time.Second
	firstTriggerRetry     = 100 * time.Millisecond
	lastTriggerRetry      = 5 * time.Second
	// triggerStopTimeout is how long a stopping cache goes on with the events that it holds.
	triggerStopTimeout = 5 * time.Second
)

// TriggerCacheConfig says what a TriggerCache calls. Every field may be left out.
type TriggerCacheConfig struct {
	// Handler starts a trigger's workflow. Calls for different triggers come side by side, and calls for one
	// trigger one at a time unless it has a concurrency. A durable trigger's firing is finished when the call
	// returns, however long that takes. Without a handler the cache holds the set and fires nothing.
	Handler func(Firing)
	// Handle takes the place of Handler for a handler that can fail. A durable trigger's firing then comes again
	// after a pause, five times in all. The context ends when a stopping cache has run out of time.
	Handle func(context.Context, Firing) error
	// Name is what 'rp-dag runtimes' calls this runtime: the program's file name unless set.
	Name string
	// OnRefresh is called after each fetch that succeeded, once the set is in force. It must not block.
	OnRefresh func(wire.ActiveSet)
	// OnError is told of a fetch or a subscription that failed and will be tried again, of an error from Handle, and
	// of an event that the hop limit kept from firing a trigger that is not durable. It must not block.
	OnError func(error)
	// RefreshEvery is how often the set is fetched unprompted: 30 s unless set.
	RefreshEvery time.Duration
	// FetchTimeout bounds one fetch, and so how long a silent worker can hold events back: 2 s unless set.
	FetchTimeout time.Duration
}

// A TriggerCache holds the enabled triggers for a runtime and fires them. It fetches the set on
// each announcement, after a reconnect and on a timer, and keeps its last set when a fetch fails.
// Replicas share a queue group or a consumer per trigger, so an event fires a trigger on one of them.
//
// An event that arrives after an announcement or a reconnect waits until the fetch has been tried,
// so it never fires a trigger that the announcement switched off.
type TriggerCache struct {
	client *Client
	config TriggerCacheConfig

	set        atomic.Pointer[wire.ActiveSet]
	loaded     chan struct{}
	markLoaded func()
	started    atomic.Bool

	// lookups is where an event asks Run for the current state of its trigger.
	lookups chan *triggerListener
	// active ends once a stopping cache has run out of time, or has nothing left to do.
	active     context.Context
	deactivate context.CancelFunc
	status     *runtimeStatus
	telling    sync.Mutex
	// listening counts the subscriptions and takers that may still call the handler.
	listening sync.WaitGroup

	// The rest belongs to Run's goroutine.
	listeners     map[string]*triggerListener
	announcements chan *nats.Msg
	reconnects    uint64
	// fetches numbers the fetches, so that the answer to any but the latest is dropped.
	fetches uint64
	timer   *time.Timer
	// stopping is set once no new subscription may be made.
	stopping bool
	retry    time.Duration
}

// NewTriggerCache returns a cache that does nothing until Run.
func (c *Client) NewTriggerCache(config TriggerCacheConfig) *TriggerCache {
	config.RefreshEvery = cmp.Or(max(config.RefreshEvery, 0), defaultTriggerRefresh)
	config.FetchTimeout = cmp.Or(max(config.FetchTimeout, 0), defaultFetchTimeout)
	config.Name = cmp.Or(config.Name, filepath.Base(os.Args[0]))
	if config.Handle == nil && config.Handler != nil {
		config.Handle = func(_ context.Context, f Firing) error {
			config.Handler(f)
			return nil
		}
	}
	tc := &TriggerCache{
		client: c, config: config,
		loaded: make(chan struct{}), status: newRuntimeStatus(),
		lookups: make(chan *triggerListener), listeners: map[string]*triggerListener{},
		announcements: make(chan *nats.Msg, 1024), retry: firstTriggerRetry,
	}
	tc.set.Store(&wire.ActiveSet{})
	tc.markLoaded = sync.OnceFunc(func() { close(tc.loaded) })
	return tc
}

// Loaded is closed once the first set is in force. Nothing fires before that.
func (tc *TriggerCache) Loaded() <-chan struct{} { return tc.loaded }

// Set returns the triggers in force, which the caller must not change.
func (tc *TriggerCache) Set() wire.ActiveSet { return *tc.set.Load() }

// Run keeps the set current and fires triggers. It outlasts outages of NATS and of the worker.
// When ctx ends it leaves new events to the other replicas, goes on with those that it holds for up
// to 5 s, waits for the handlers and returns nil. It fails if the connection is closed for good.
func (tc *TriggerCache) Run(ctx context.Context) error {
	if tc.started.Swap(true) {
		return errors.New("a TriggerCache runs only once")
	}
	nc := tc.client.nc
	status := nc.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer nc.RemoveStatusListener(status)
	// The connection fills the channel before it reads on, so an announcement is there by the time
	// that any later event is.
	sub, err := nc.ChanSubscribe(wire.SubjectTriggersChanged, tc.announcements)
	if err != nil {
		return fmt.Errorf("subscribe to %s: %w", wire.SubjectTriggersChanged, err)
	}
	defer func() { _ = sub.Unsubscribe() }()
	tc.timer = time.NewTimer(tc.config.RefreshEvery)
	defer tc.timer.Stop()
	tc.active, tc.deactivate = context.WithCancel(context.WithoutCancel(ctx))
	var reporting sync.WaitGroup
	reporting.Go(func() { tc.reportChanges(tc.active) })
	defer reporting.Wait()
	defer tc.stopListening()

	unprompted := make(chan triggerFetch)
	tc.refresh(ctx)
	for !nc.IsClosed() {
		select {
		case <-ctx.Done():
			return nil
		case <-tc.announcements:
			tc.answerLookups(ctx, true)
		case <-status:
			tc.answerLookups(ctx, false)
		case listener := <-tc.lookups:
			tc.answerLookups(ctx, false, listener)
		case <-tc.timer.C:
			// Nothing says that the set has changed, so events do not wait for this fetch.
			tc.fetches++
			go tc.fetchInto(ctx, tc.fetches, unprompted)
		case fetched := <-unprompted:
			if fetched.number == tc.fetches {
				tc.accept(ctx, fetched.set, fetched.err)
			}
		}
	}
	return nats.ErrConnectionClosed
}

// answerLookups gives the waiting events their triggers, after a fetch if the set may be outdated.
func (tc *TriggerCache) answerLookups(ctx context.Context, announced bool, waiting ...*triggerListener) {
	for more := true; more; {
		select {
		case listener := <-tc.lookups:
			waiting = append(waiting, listener)
		default:
			more = false
		}
	}
	for range len(tc.announcements) {
		<-tc.announcements
		announced = true
	}
	if announced || tc.client.nc.Stats().Reconnects != tc.reconnects {
		// Even a cache that is stopping must not fire from a set that it knows to be outdated.
		tc.refresh(context.WithoutCancel(ctx))
	}
	for _, listener := range waiting {
		listener.current <- listener.trigger
	}
}

func (tc *TriggerCache) refresh(ctx context.Context) {
	tc.fetches++
	tc.reconnects = tc.client.nc.Stats().Reconnects
	set, err := tc.fetch(ctx)
	tc.accept(ctx, set, err)
}

type triggerFetch struct {
	number uint64
	set    wire.ActiveSet
	err    error
}

func (tc *TriggerCache) fetchInto(ctx context.Context, number uint64, out chan<- triggerFetch) {
	set, err := tc.fetch(ctx)
	select {
	case out <- triggerFetch{number, set, err}:
	case <-tc.active.Done():
	}
}

// fetch asks again when the connection comes back, since the request or its reply may have been lost with it.
func (tc *TriggerCache) fetch(ctx context.Context) (wire.ActiveSet, error) {
	ctx, cancel := context.WithTimeout(ctx, tc.config.FetchTimeout)
	defer cancel()
	reconnected := tc.client.nc.StatusChanged(nats.CONNECTED)
	defer tc.client.nc.RemoveStatusListener(reconnected)
	for {
		answer := make(chan triggerFetch, 1)
		go func() {
			set, err := Ask(ctx, tc.client, wire.ActiveTriggersFor, wire.ActiveRequest{Runtime: tc.report()})
			answer <- triggerFetch{set: set, err: err}
		}()
		select {
		case fetched := <-answer:
			return fetched.set, fetched.err
		case <-reconnected:
		}
	}
}

// accept puts a fetched set in force, whatever its revision: a rebuilt store may count fewer changes.
func (tc *TriggerCache) accept(ctx context.Context, set wire.ActiveSet, err error) {
	if err == nil {
		err = tc.listenTo(set)
		if tc.set.Swap(&set).Revision != set.Revision {
			tc.status.noteChange()
		}
	}
	if err != nil {
		tc.timer.Reset(min(tc.retry, tc.config.RefreshEvery))
		tc.retry = min(2*tc.retry, lastTriggerRetry)
		if ctx.Err() == nil {
			tc.tellError(fmt.Errorf("refresh the triggers: %w", err))
		}
		return
	}
	tc.timer.Reset(tc.config.RefreshEvery)
	tc.retry = firstTriggerRetry
	tc.markLoaded()
	if tc.config.OnRefresh != nil {
		tc.config.OnRefresh(set)
	}
}
