package firing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/triggers/topics"
)

// capture is the engine's state about the streams that it reads.
type capture struct {
	running *errgroup.Group
	loss    atomic.Pointer[loss]

	mu sync.Mutex
	// readers is changed only by arrange's goroutine.
	readers map[string]*reader
	// released has the subjects that are left to a user's stream, and until when.
	released map[string]time.Time
}

func (c *capture) releasedNow() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.released, func(_ string, until time.Time) bool { return time.Now().After(until) })
	return slices.Sorted(maps.Keys(c.released))
}

// eventStream declares DAG_EVENTS. It sends no acknowledgement, so a request on a captured subject gets no answer
// but the real one. Events that have been read are purged, so its bounds only matter while the worker is away.
func eventStream(subjects []string) jetstream.StreamConfig {
	if len(subjects) == 0 {
		// NATS gives this to a stream without subjects.
		subjects = []string{wire.StreamEvents}
	}
	return jetstream.StreamConfig{
		Name: wire.StreamEvents, Description: "rp-dag: events of durable triggers that no other stream holds",
		Subjects: subjects, NoAck: true, MaxAge: 7 * 24 * time.Hour, MaxBytes: 1 << 30,
	}
}

func (e *Engine) listStreams(ctx context.Context) (map[string]*jetstream.StreamInfo, error) {
	return bounded(ctx, func(ctx context.Context) (map[string]*jetstream.StreamInfo, error) {
		streams := map[string]*jetstream.StreamInfo{}
		list := e.config.Bus.JetStream.ListStreams(ctx)
		for info := range list.Info() {
			streams[info.Config.Name] = info
		}
		if err := list.Err(); err != nil {
			return nil, fmt.Errorf("list the streams: %w", err)
		}
		return streams, nil
	})
}

// stream returns a stream with its present state.
func (e *Engine) stream(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := bounded(ctx, func(ctx context.Context) (jetstream.Stream, error) { return e.config.Bus.JetStream.Stream(ctx, name) })
	if err != nil {
		return nil, err
	}
	return stream, bus.CheckLeader(stream.CachedInfo())
}

// arrangeCapture returns once every topic that can be kept is kept, and is read.
func (e *Engine) arrangeCapture(ctx context.Context, current *rules, faults map[string]string) error {
	var known []string
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		known = keysOf(tx, sourcesBucket)
		return nil
	})
	wanted := current.currentTopics()
	if err != nil || len(known)+len(wanted) == 0 && !e.handover.isActive() {
		return err
	}
	streams, err := e.listStreams(ctx)
	if err != nil {
		return err
	}
	if err := e.forgetVanished(ctx, known, streams); err != nil {
		return err
	}
	if e.handover.isActive() {
		// A new stream stores nothing until it has a leader, so it has not taken over yet.
		maps.DeleteFunc(streams, func(name string, info *jetstream.StreamInfo) bool {
			return !slices.Contains(known, name) && bus.CheckLeader(info) != nil && time.Since(info.Created) < releaseTime
		})
	}
	p := newPlan(wanted, streams, e.capture.releasedNow())
	if err := e.hearReleased(p); err != nil {
		return err
	}
	if err := e.captureOwn(ctx, p.own.Patterns(), streams); err != nil {
		return err
	}
	// needed has each stream that holds a topic, and since when a trigger has wanted that.
	needed := map[string]time.Time{}
	for _, r := range current.durable {
		t := r.current()
		stream := p.streamOf[t.Topic]
		if reason := p.refused[t.Topic]; reason != "" && !p.unstored.Has(t.Topic) {
			faults[t.ID] = fmt.Sprintf("the events on %s cannot be kept: %s", t.Topic, reason)
		}
		if since, seen := needed[stream]; stream != "" && (!seen || t.ActiveSince.Before(since)) {
			needed[stream] = t.ActiveSince
		}
	}
	sources, err := e.updateSources(current.latestEdit, needed, streams)
	if err != nil {
		return err
	}
	// A stream with interest retention takes a topic over only once it has its reader.
	err = e.arrangeReaders(ctx, sources, needed, streams)
	return errors.Join(err, e.fireHeard(ctx, p, current))
}

// forgetVanished drops the sources whose streams are gone. A cluster also leaves out of its list a stream that is
// only out of reach, so each is asked for by name.
func (e *Engine) forgetVanished(ctx context.Context, known []string, streams map[string]*jetstream.StreamInfo) error {
	for _, name := range known {
		if streams[name] != nil {
			continue
		}
		stream, err := e.stream(ctx, name)
		if err == nil {
			streams[name] = stream.CachedInfo()
			continue
		}
		if !errors.Is(err, jetstream.ErrStreamNotFound) {
			return fmt.Errorf("stream %s: %w", name, err)
		}
		e.stopReader(name)
		err = e.config.Store.Update(func(tx *bolt.Tx) error {
			cause := fmt.Sprintf("the stream %s was deleted, and events that it held or would have stored may have fired nothing", name)
			return errors.Join(e.noteLoss(tx, cause), store.BucketOf(tx, sourcesBucket).Delete([]byte(name)))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// captureOwn gives DAG_EVENTS exactly these subjects, and enters it in streams if it is new.
func (e *Engine) captureOwn(ctx context.Context, subjects []string, streams map[string]*jetstream.StreamInfo) error {
	declared, existing := eventStream(subjects), streams[wire.StreamEvents]
	if existing == nil && len(subjects) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*apiTimeout)
	defer cancel()
	if existing == nil {
		stream, err := e.config.Bus.EnsureStream(ctx, declared)
		if err != nil {
			return err
		}
		existing = stream.CachedInfo()
		streams[wire.StreamEvents] = existing
	}
	replicas := max(existing.Config.Replicas, e.config.Bus.Replicas())
	if slices.Equal(existing.Config.Subjects, declared.Subjects) && existing.Config.Replicas == replicas {
		return nil
	}
	return e.config.Bus.EditStream(ctx, declared, func(tuned *jetstream.StreamConfig) {
		tuned.Subjects, tuned.Replicas = declared.Subjects, replicas
	})
}

// updateSources adds a source for each needed stream that has none, and fences the latest edit in all.
func (e *Engine) updateSources(
	latestEdit time.Time, needed map[string]time.Time, streams map[string]*jetstream.StreamInfo,
) (sources map[string]source, err error) {
	var changed bool
	update := func(tx *bolt.Tx) error {
		sources = map[string]source{}
		for _, name := range slices.AppendSeq(keysOf(tx, sourcesBucket), maps.Keys(needed)) {
			last := streams[name].State.LastSeq
			s, found := getJSON[source](tx, sourcesBucket, name)
			if !found && name != wire.StreamEvents {
				s = source{From: needed[name], Tail: last, Floor: needed[name]}
			}
			changed = s.update(latestEdit, last) || !found || changed
			sources[name] = s
			if !tx.Writable() {
				continue
			}
			if err := putJSON(tx, sourcesBucket, name, s); err != nil {
				return err
			}
		}
		return nil
	}
	// Most rounds change nothing, and should cost no sync of the disk.
	if err := e.config.Store.View(update); err != nil || !changed {
		return sources, err
	}
	err = e.config.Store.Update(update)
	return sources, err
}

// arrangeReaders gives each source a reader that covers all topics, and retires the user's streams that hold none
// and have been read up to the edit which made that so.
func (e *Engine) arrangeReaders(
	ctx context.Context, sources map[string]source, needed map[string]time.Time, streams map[string]*jetstream.StreamInfo,
) (err error) {
	current, err := e.currentRules()
	if err != nil {
		return err
	}
	for name, s := range sources {
		_, isNeeded := needed[name]
		if !isNeeded && name != wire.StreamEvents && len(s.Fences) == 0 {
			err = errors.Join(err, e.retire(ctx, name))
			continue
		}
		r := e.capture.readers[name]
		if r == nil || r.outdated.Load() || !r.covers(current) {
			e.stopReader(name)
			r = e.startReader(ctx, name, s, filterFor(name, current))
		}
		if e.config.Bus.Overran(name) {
			cause := fmt.Sprintf("messages came faster than the stream %s could store them, and NATS dropped some", name)
			err = errors.Join(err, e.recordLoss(cause))
		}
		info := streams[name]
		if info.Config.Retention == jetstream.InterestPolicy {
			// Such a stream keeps an event only for a consumer that was there before it.
			err = errors.Join(err, r.awaitConsumer(ctx))
		}
		if r.loop.Err() == nil {
			r.tidy(ctx, info, s.Position)
		}
	}
	return err
}

// filterFor is nil for DAG_EVENTS, which is read whole. A user's stream is asked for every topic, also those that
// it does not hold, so that nothing is passed over when it gains a subject.
func filterFor(stream string, current *rules) *topics.Cover {
	if stream == wire.StreamEvents {
		return nil
	}
	filter := &topics.Cover{}
	for _, topic := range current.topics {
		filter.Add(topic)
	}
	return filter
}

func (e *Engine) retire(ctx context.Context, name string) error {
	e.stopReader(name)
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	if err := consumer.RemoveFromEvents(ctx, e.config.Bus.JetStream, name); err != nil {
		return err
	}
	return e.config.Store.Update(func(tx *bolt.Tx) error { return store.BucketOf(tx, sourcesBucket).Delete([]byte(name)) })
}

// Refusals says which of some further topics could not be kept.
func (e *Engine) Refusals(ctx context.Context, further []string) (refused []wire.TopicFault, err error) {
	current, err := e.currentRules()
	if err != nil || len(further) == 0 {
		return nil, err
	}
	// The caller has a timeout of its own, and should hear the cause within it.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	streams, err := e.listStreams(ctx)
	if err != nil {
		return nil, wire.Errorf(wire.Unavailable, "%v", e.config.Bus.Explain(err))
	}
	p := newPlan(append(current.currentTopics(), further...), streams, e.capture.releasedNow())
	for _, topic := range further {
		if reason := p.refused[topic]; reason != "" {
			refused = append(refused, wire.TopicFault{Topic: topic, Reason: reason})
			delete(p.refused, topic)
		}
	}
	return refused, nil
}
