package client_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A triggerSource answers activeTriggers on a real NATS, with whatever the test has set.
type triggerSource struct {
	t      *testing.T
	server *testenv.NATS
	nc     *nats.Conn
	set    atomic.Pointer[wire.ActiveSet]
	// broken makes it refuse, and silent makes it give no answer.
	broken, silent atomic.Bool
	// ignored counts the requests that got none.
	ignored atomic.Int64

	mu    sync.Mutex
	fired []string
}

func newTriggerSource(t *testing.T, topics map[string]string) *triggerSource {
	s := &triggerSource{t: t, server: testenv.StartNATS(t)}
	s.nc = testenv.Connect(t, s.server.URL)
	s.hold(100, topics)
	_, err := s.nc.Subscribe(wire.QueryPrefix+wire.ActiveTriggers.Name, func(m *nats.Msg) {
		reply := &nats.Msg{}
		reply.Data, _ = wire.Encode(s.set.Load())
		if s.broken.Load() {
			reply.Header = nats.Header{micro.ErrorCodeHeader: {string(wire.Unavailable)}}
		}
		if s.silent.Load() {
			s.ignored.Add(1)
			return
		}
		_ = m.RespondMsg(reply)
	})
	require.NoError(t, err)
	require.NoError(t, s.nc.FlushTimeout(testenv.Patience))
	return s
}

// hold replaces the set, given as the topic of each id, without announcing it.
func (s *triggerSource) hold(revision uint64, topics map[string]string) {
	set := &wire.ActiveSet{Revision: revision}
	for id, topic := range topics {
		set.Items = append(set.Items, wire.Trigger{ID: id, Topic: topic, Enabled: true})
	}
	s.set.Store(set)
}

func (s *triggerSource) publish(subjects ...string) {
	for _, subject := range subjects {
		require.NoError(s.t, s.nc.Publish(subject, nil))
	}
}

func (s *triggerSource) record(f client.Firing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fired = append(s.fired, f.Trigger.ID+" "+f.Event.Subject)
}

func (s *triggerSource) firings() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.fired)
}

func (s *triggerSource) awaitFiring(firing string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error {
		if !slices.Contains(s.firings(), firing) {
			return fmt.Errorf("%q has not fired", firing)
		}
		return nil
	})
}

// A runningCache is one replica. Its stop returns once it has handled all that was published.
type runningCache struct {
	*client.TriggerCache
	nc   *nats.Conn
	stop func()
}

func (s *triggerSource) replica(config client.TriggerCacheConfig) runningCache {
	nc := testenv.Connect(s.t, s.server.URL)
	c, err := client.New(nc)
	require.NoError(s.t, err)
	if config.Handler == nil {
		config.Handler = s.record
	}
	config.FetchTimeout = cmp.Or(config.FetchTimeout, testenv.Patience)
	cache, done := c.NewTriggerCache(config), make(chan error, 1)
	ctx, cancel := context.WithCancel(context.Background())
	go func() { done <- cache.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		flushed := s.nc.FlushTimeout(testenv.Patience)
		cancel()
		require.NoError(s.t, errors.Join(flushed, testenv.Receive(s.t, done)))
	})
	s.t.Cleanup(stop)
	testenv.Receive(s.t, cache.Loaded())
	return runningCache{cache, nc, stop}
}

func (r runningCache) awaitRevision(t *testing.T, revision uint64) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if now := r.Set().Revision; now != revision {
			return fmt.Errorf("at revision %d, not %d", now, revision)
		}
		return nil
	})
}

func TestAnEventRightAfterAnAnnouncementObeysIt(t *testing.T) {
	t.Parallel()
	s := newTriggerSource(t, nil)
	cache := s.replica(client.TriggerCacheConfig{})
	var want []string
	// The revisions fall, as after a rebuild.
	for revision := uint64(98); revision > 0; revision -= 2 {
		on := "order." + strconv.FormatUint(revision, 10)
		s.hold(revision, map[string]string{"a": "order.*"})
		s.publish(wire.SubjectTriggersChanged)
		cache.awaitRevision(t, revision)
		s.publish(on)
		s.awaitFiring("a " + on)
		want = append(want, "a "+on)

		s.hold(revision-1, nil)
		s.publish(wire.SubjectTriggersChanged, "order.late")
		cache.awaitRevision(t, revision-1)
	}
	cache.stop()
	require.Equal(t, want, s.firings())
}

func TestReplicasFireEachEventOnceWhileTheTopicChanges(t *testing.T) {
	t.Parallel()
	s := newTriggerSource(t, map[string]string{"a": "order.>"})
	replicas := []runningCache{s.replica(client.TriggerCacheConfig{}), s.replica(client.TriggerCacheConfig{})}
	var want []string
	deadline := time.Now().Add(testenv.Patience)
	for round := range 30 {
		s.hold(uint64(round), map[string]string{"a": []string{"order.paid.*", "order.*.*", "order.>"}[round%3]})
		s.publish(wire.SubjectTriggersChanged)
		for replicas[0].Set().Revision != uint64(round) || replicas[1].Set().Revision != uint64(round) {
			require.True(t, time.Now().Before(deadline), "the replicas do not reach revision %d", round)
			subject := "order.paid." + strconv.Itoa(len(want))
			s.publish(subject)
			require.NoError(t, s.nc.FlushTimeout(testenv.Patience))
			want = append(want, "a "+subject)
		}
	}
	for _, replica := range replicas {
		replica.stop()
	}
	require.Equal(t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(s.firings())))
}

func TestAnOldTopicFiresNothingAndIsLeft(t *testing.T) {
	t.Parallel()
	s := newTriggerSource(t, map[string]string{"a": "old"})
	cache := s.replica(client.TriggerCacheConfig{})
	subscriptions := cache.nc.NumSubscriptions()
	s.hold(101, map[string]string{"a": "new"})
	s.publish(wire.SubjectTriggersChanged, "old")
	cache.awaitRevision(t, 101)
	s.publish("old", "new")
	testenv.Eventually(t, func() error {
		if now := cache.nc.NumSubscriptions(); now != subscriptions {
			return fmt.Errorf("%d subscriptions, not %d", now, subscriptions)
		}
		return nil
	})
	cache.stop()
	require.Equal(t, []string{"a new"}, s.firings())
}

func TestASlowHandlerHoldsUpOnlyItsOwnTrigger(t *testing.T) {
	t.Parallel()
	s := newTriggerSource(t, map[string]string{"slow": "slow.*", "quick": "quick.*"})
	held, release := context.WithCancel(t.Context())
	defer release()
	cache := s.replica(client.TriggerCacheConfig{Handler: func(f client.Firing) {
		if s.record(f); f.Trigger.ID == "slow" {
			<-held.Done()
		}
	}})
	s.publish("slow.1", "slow.2")
	s.awaitFiring("slow slow.1")
	s.publish("quick.1")
	s.awaitFiring("quick quick.1")

	s.hold(101, map[string]string{"quick": "quick.*"})
	s.publish(wire.SubjectTriggersChanged)
	cache.awaitRevision(t, 101)
	release()
	cache.stop()
	require.Equal(t, []string{"slow slow.1", "quick quick.1"}, s.firings(), "the event that waited is dropped with its trigger")
}

func TestAFailedFetchKeepsTheSetAndIsTriedAgain(t *testing.T) {
	t.Parallel()
	s := newTriggerSource(t, map[string]string{"a": "order.*"})
	var failure atomic.Pointer[error]
	cache := s.replica(client.TriggerCacheConfig{RefreshEvery: time.Hour, OnError: func(err error) { failure.Store(&err) }})
	s.broken.Store(true)
	s.hold(101, nil)
	s.publish(wire.SubjectTriggersChanged, "order.1")
	s.awaitFiring("a order.1")
	require.ErrorContains(t, *failure.Load(), "refresh the triggers")

	s.broken.Store(false)
	cache.awaitRevision(t, 101)
}

func TestTheSetIsFetchedWithoutAnAnnouncement(t *testing.T) {
	t.Parallel()
	s := newTriggerSource(t, nil)
	onTimer := s.replica(client.TriggerCacheConfig{RefreshEvery: 20 * time.Millisecond})
	onReconnect := s.replica(client.TriggerCacheConfig{RefreshEvery: time.Hour})
	s.hold(101, nil)
	onTimer.awaitRevision(t, 101)
	require.EqualValues(t, 100, onReconnect.Set().Revision)
	require.NoError(t, onReconnect.nc.ForceReconnect())
	onReconnect.awaitRevision(t, 101)
}

func TestTheTriggerCacheEndsWithItsConnection(t *testing.T) {
	t.Parallel()
	s := newTriggerSource(t, map[string]string{"a": "order.*"})
	nc := testenv.Connect(t, s.server.URL)
	c, err := client.New(nc)
	require.NoError(t, err)
	cache := c.NewTriggerCache(client.TriggerCacheConfig{Handler: s.record, OnRefresh: func(wire.ActiveSet) { go nc.Close() }})
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	require.ErrorIs(t, cache.Run(ctx), nats.ErrConnectionClosed)
}

func TestASilentWorkerHoldsEventsBackOnlyForTheFetchTimeout(t *testing.T) {
	t.Parallel()
	s := newTriggerSource(t, map[string]string{"a": "order.*"})
	s.replica(client.TriggerCacheConfig{FetchTimeout: 200 * time.Millisecond})
	s.silent.Store(true)
	s.publish(wire.SubjectTriggersChanged, "order.1")
	s.awaitFiring("a order.1")
}

func TestAFetchThatIsLostWithTheConnectionIsNotWaitedOut(t *testing.T) {
	t.Parallel()
	s := newTriggerSource(t, nil)
	s.hold(0, nil) // A new revision would be reported with a request of its own.
	cache := s.replica(client.TriggerCacheConfig{FetchTimeout: 2 * testenv.Patience})
	s.silent.Store(true)
	s.hold(101, nil)
	s.publish(wire.SubjectTriggersChanged)
	require.Eventually(t, func() bool { return s.ignored.Load() > 0 }, testenv.Patience, time.Millisecond)
	s.silent.Store(false)
	// ForceReconnect would fail the request at once, which a broken connection does not.
	id, err := cache.nc.GetClientID()
	require.NoError(t, err)
	require.NoError(t, s.server.Server.DisconnectClientByID(id))
	cache.awaitRevision(t, 101)
}
