package firing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/failpoint"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/triggers/condition"
	"github.com/rp-dag/rp-dag/triggers/topics"
)

const (
	// groupBytes bounds the events of one group, and batchBytes the records of one transaction.
	groupBytes, batchBytes = 2 << 20, 4 << 20
	// lagging is how old an event must be when it is read for the reader to count as behind.
	lagging = 5 * time.Second
)

// A reader is the feed of one stream of events.
type reader struct {
	engine *Engine
	stream string
	// filter is nil if the whole stream is read.
	filter *topics.Cover
	loop   *consumer.Consumer

	stop    context.CancelFunc
	stopped chan struct{}
	// outdated says that a trigger has a topic which the filter lacks. The reader then only waits to be replaced.
	outdated atomic.Bool
	behind   atomic.Bool
	// covered are the last rules whose topics the filter was found to cover.
	covered atomic.Pointer[rules]
	// editsKnown is a time before which every trigger command has been applied. Only Prepare uses it.
	editsKnown time.Time
}

func (e *Engine) startReader(ctx context.Context, stream string, s source, filter *topics.Cover) *reader {
	r := &reader{engine: e, stream: stream, filter: filter, stopped: make(chan struct{})}
	events := &consumer.Events{From: s.From, Tail: s.Tail, Ledger: r}
	if filter != nil {
		events.Subjects = filter.Patterns()
	}
	r.loop = e.config.NewConsumer(consumer.Config{
		Stream: stream, Store: e.config.Store, GroupBytes: groupBytes, Events: events,
		EnsureStream: func(ctx context.Context) (jetstream.Stream, error) { return e.stream(ctx, stream) },
	})
	ctx, r.stop = context.WithCancel(ctx)
	e.capture.running.Go(func() error {
		defer close(r.stopped)
		return r.loop.Run(ctx, r)
	})
	e.capture.mu.Lock()
	defer e.capture.mu.Unlock()
	e.capture.readers[stream] = r
	return r
}

func (e *Engine) stopReader(stream string) {
	e.capture.mu.Lock()
	r := e.capture.readers[stream]
	delete(e.capture.readers, stream)
	e.capture.mu.Unlock()
	if r != nil {
		r.stop()
		<-r.stopped
	}
}

// covers reports whether the filter lets through the events of all triggers.
func (r *reader) covers(current *rules) bool {
	if r.filter == nil || r.covered.Load() == current {
		return true
	}
	for _, topic := range current.topics {
		if !r.filter.Has(topic) {
			return false
		}
	}
	r.covered.Store(current)
	return true
}

func (r *reader) awaitConsumer(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	for {
		err := r.loop.Err()
		if err == nil || retry.Pause(ctx, 2*time.Millisecond) != nil {
			return err
		}
	}
}

// tidy purges from DAG_EVENTS what has been read. In a user's stream it looks for events that have expired ahead of
// a reader that is behind, which the filter hides from the loop. Neither is urgent, so errors are left to the next call.
func (r *reader) tidy(ctx context.Context, info *jetstream.StreamInfo, read store.Position) {
	first := info.State.FirstSeq
	switch {
	case read.StreamCreated != info.Created.UnixNano():
	case r.filter == nil && info.State.Msgs > 0 && read.Sequence >= first && read.Sequence <= info.State.LastSeq:
		_ = within(ctx, func(ctx context.Context) error {
			stream, err := r.engine.stream(ctx, r.stream)
			if err != nil {
				return err
			}
			return stream.Purge(ctx, jetstream.WithPurgeSequence(read.Sequence+1))
		})
	case r.filter != nil && first > read.Sequence+1 && r.behind.Swap(false) && info.Config.Retention == jetstream.LimitsPolicy:
		_ = r.engine.config.Store.Update(func(tx *bolt.Tx) error { return r.Missed(tx, first-read.Sequence-1) })
	}
}

// Position is part of consumer.Ledger.
func (r *reader) Position(tx *bolt.Tx) (store.Position, error) {
	s, found := getJSON[source](tx, sourcesBucket, r.stream)
	if !found {
		r.outdated.Store(true)
		return s.Position, store.Damagef("the position in the stream %s is damaged", r.stream)
	}
	return s.Position, nil
}

// SetPosition is part of consumer.Ledger.
func (r *reader) SetPosition(tx *bolt.Tx, p store.Position) error {
	s, _ := getJSON[source](tx, sourcesBucket, r.stream)
	s.Position = p
	return putJSON(tx, sourcesBucket, r.stream, s)
}

// Missed is part of consumer.Ledger.
func (r *reader) Missed(tx *bolt.Tx, n uint64) error {
	cause := fmt.Sprintf("%d events expired from the stream %s unread, and fired nothing", n, r.stream)
	if r.filter != nil {
		cause = fmt.Sprintf("up to %d messages expired from the stream %s unread, and any events among them fired nothing", n, r.stream)
	}
	return r.engine.noteLoss(tx, cause)
}

// Replaced is part of consumer.Ledger.
func (r *reader) Replaced(tx *bolt.Tx) error {
	return r.engine.noteLoss(tx, fmt.Sprintf("the stream %s was rewound or made anew, and events that it lost may have fired nothing", r.stream))
}

// Prepare judges a group of events and publishes their firings. It leaves only their records to the transaction,
// so no runtime waits for that.
func (r *reader) Prepare(ctx context.Context, group []*consumer.Message, emit func(consumer.Batch) error) (err error) {
	e, newest := r.engine, group[len(group)-1]
	if r.outdated.Load() {
		return nil
	}
	if !newest.Time.Before(r.editsKnown) {
		if r.editsKnown, err = e.awaitCommands(ctx); err != nil {
			return err
		}
	}
	var s source
	var current *rules
	err = e.config.Store.View(func(tx *bolt.Tx) error {
		s, _ = getJSON[source](tx, sourcesBucket, r.stream)
		current = e.rulesAt(tx, s.Floor)
		return e.config.Owner()
	})
	if err != nil {
		return err
	}
	if !r.covers(current) {
		r.outdated.Store(true)
		e.arrangeNow.send()
		return nil
	}
	r.behind.Store(newest.Subject != "" && time.Since(newest.Time) > lagging)

	b := batcher{engine: e, emit: emit}
	var matched []*version
	for _, m := range group {
		matched = matched[:0]
		if isEvent(m) {
			matched = current.matching(m.Subject, s.judgedAt(m.Sequence, m.Time), matched)
		}
		if err := b.addEvent(ctx, r.stream, m, matched); err != nil {
			return err
		}
	}
	return b.flush(ctx)
}

// isEvent is false for the loop's mark of progress, and for a copy that a stream has taken from another: the
// original is the event.
func isEvent(m *consumer.Message) bool {
	return m.Subject != "" && m.Header.Get("Nats-Stream-Source") == ""
}

// awaitCommands returns once the store has every trigger command that NATS has now, and gives NATS's time for now.
// Until then an edit that came before an event may still be on its way.
func (e *Engine) awaitCommands(ctx context.Context) (time.Time, error) {
	stream, err := e.stream(ctx, wire.StreamTriggers)
	if err != nil {
		return time.Time{}, err
	}
	info := stream.CachedInfo()
	for giveUp := time.Now().Add(apiTimeout); ; {
		applied, err := e.config.Store.Position()
		if err != nil {
			return time.Time{}, err
		}
		if info.State.Msgs == 0 || applied.Sequence >= info.State.LastSeq {
			return info.TimeStamp, nil
		}
		if time.Now().After(giveUp) || retry.Pause(ctx, time.Millisecond) != nil {
			return time.Time{}, errors.New("waiting for the trigger commands that came first")
		}
	}
}

// A batcher gathers records, and publishes and emits them whenever they are enough for a transaction.
type batcher struct {
	engine *Engine
	emit   func(consumer.Batch) error

	records           []*record
	weight, completes int
}

func (b *batcher) addEvent(ctx context.Context, stream string, m *consumer.Message, matched []*version) error {
	if len(matched) == 0 {
		b.completes++
		return nil
	}
	ev := &condition.Event{Subject: m.Subject, Header: withoutNATSHeaders(m.Header), Body: m.Data}
	origin := stream + " " + strconv.FormatUint(m.Sequence, 10)
	for _, v := range matched {
		if b.weight > batchBytes {
			if err := b.flush(ctx); err != nil {
				return err
			}
		}
		if r := b.engine.decide(v, ev, m.Time, origin); r != nil {
			b.records, b.weight = append(b.records, r), b.weight+r.weight()
		}
	}
	b.completes++
	return nil
}

func (b *batcher) flush(ctx context.Context) error {
	e, records, completes := b.engine, b.records, b.completes
	b.records, b.weight, b.completes = nil, 0, 0
	// What cannot be published now is stored as due, and dispatch says why.
	// So are all ordered firings, since earlier ones may still be due.
	epoch, _ := e.publish(ctx, slices.DeleteFunc(slices.Clone(records), func(r *record) bool { return r.ordered }))
	failpoint.Reach(wire.StreamFirings, "after-publish")
	return b.emit(consumer.Batch{Completes: completes, Apply: func(tx *consumer.Tx) error {
		return e.putPublished(tx.Tx, epoch, records)
	}})
}

// decide returns the firing that an event comes to, or the record of why there is none. That is nil if too many
// such have been made of late.
func (e *Engine) decide(v *version, ev *condition.Event, at time.Time, origin string) *record {
	cause, reason := v.judge(ev)
	if cause == fires {
		e.metrics.firings.Inc()
	} else {
		e.metrics.skippedFor[cause].Inc()
		if !v.rule.skips[cause].Allow() || !e.metrics.allSkips.Allow() {
			return nil
		}
	}
	if cause == conditionFailed {
		reason = e.explainError(v, ev)
	}
	r := newRecord(v.ID, v.rule.queue, at, origin, event{subject: ev.Subject, header: ev.Header, body: ev.Body})
	r.ordered = v.rule.isOrdered()
	if cause != fires {
		r.skip(reason)
	}
	return r
}

// withoutNATSHeaders drops those that would be orders to DAG_FIRINGS, such as Nats-Msg-Id.
func withoutNATSHeaders(header nats.Header) (rest nats.Header) {
	for name, values := range header {
		if len(name) >= 5 && strings.EqualFold(name[:5], "Nats-") {
			continue
		}
		if rest == nil {
			rest = nats.Header{}
		}
		rest[name] = values
	}
	return rest
}
