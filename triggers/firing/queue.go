package firing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"
	"golang.org/x/time/rate"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// A queue's subject ends in a word of its own, so that few topics with leading wildcards overlap it.
	subjectPrefix, subjectSuffix = "dag.firings.", ".queued"
	firingSubjects               = subjectPrefix + "*" + subjectSuffix

	// publishWindow is how many firings one goroutine has on their way at once.
	publishWindow = 1024
	// orderedAtOnce is how many firings of an ordered queue one round of dispatch takes. Each costs a round trip.
	orderedAtOnce = 128
	// headerRoom is left in a message for what NATS adds when a firing is looked up.
	headerRoom = 256
)

func queueSubject(queue string) string { return subjectPrefix + queue + subjectSuffix }

func queueOfSubject(subject string) string {
	return strings.TrimSuffix(strings.TrimPrefix(subject, subjectPrefix), subjectSuffix)
}

// firingStream declares DAG_FIRINGS. Nothing expires from it, and when it is full it refuses.
func firingStream() jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: wire.StreamFirings, Description: "rp-dag: firings that wait for a runtime",
		Subjects: []string{firingSubjects}, Retention: jetstream.WorkQueuePolicy,
		MaxBytes: 1 << 30, Discard: jetstream.DiscardNew, AllowDirect: true,
	}
}

// queueStream is the engine's state about DAG_FIRINGS.
type queueStream struct {
	// epoch rises when the stream is found to have lost firings. Their sequences are then given out again.
	epoch atomic.Uint64
	// last is the highest sequence that a firing has been given.
	last atomic.Uint64

	mu sync.Mutex
	// checked says that the stream had lost nothing when the connection had made so many reconnects.
	checked    bool
	reconnects uint64
	publisher  jetstream.JetStream
	// The server drops a repeat that has the Nats-Msg-Id of a recent firing, but holds each id in memory for two
	// minutes. dedupes keeps a flood of firings from filling that.
	dedupes *rate.Limiter
}

func (q *queueStream) distrust() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.checked = false
}

// openQueues makes sure that DAG_FIRINGS exists, and that what it has lost is due again, before anything is added.
func (e *Engine) openQueues(ctx context.Context) (epoch uint64, err error) {
	q, b := &e.queue, e.config.Bus
	q.mu.Lock()
	defer q.mu.Unlock()
	reconnects := b.Conn.Stats().Reconnects
	if q.checked && q.reconnects == reconnects {
		return q.epoch.Load(), b.Err()
	}
	if q.publisher == nil {
		q.dedupes = rate.NewLimiter(1000, 20_000)
		if q.publisher, err = jetstream.New(b.Conn, jetstream.WithPublishAsyncTimeout(2*apiTimeout)); err != nil {
			return 0, err
		}
	}
	err = within(ctx, func(ctx context.Context) error { return b.CompleteStream(ctx, firingStream()) })
	if err == nil {
		err = e.recoverLost(ctx)
	}
	q.checked, q.reconnects = err == nil, reconnects
	return q.epoch.Load(), err
}

// recoverLost makes the firings due again that came after the stream's last sequence: it has been deleted, or has
// lost its end to a power cut.
func (e *Engine) recoverLost(ctx context.Context) error {
	var known progress
	highest := e.queue.last.Load()
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		known, _ = getJSON[progress](tx, stateBucket, progressKey)
		highest = max(highest, known.Last, store.Counter(tx, countLastSequence))
		return nil
	})
	if err != nil {
		return err
	}
	// The stream is asked last, or a firing that is published meanwhile would look lost.
	stream, err := e.stream(ctx, wire.StreamFirings)
	if err != nil {
		return err
	}
	last := stream.CachedInfo().State.LastSeq
	if last >= highest {
		e.queue.last.Store(last)
		return nil
	}
	e.config.Log.Warn().Uint64("was", highest).Uint64("now", last).Msg(wire.StreamFirings + " has lost firings; publishing them again")
	e.queue.epoch.Add(1)
	err = e.rewriteRecords(func(r *record) bool {
		if r.phase != queued || r.sequence <= last {
			return false
		}
		r.phase = due
		if known.finished(r) || r.reason == reasonErased {
			r.phase = done
		}
		return true
	})
	if err != nil {
		return err
	}
	return e.config.Store.Update(func(tx *bolt.Tx) error {
		tx.OnCommit(func() { e.queue.last.Store(last) })
		return errors.Join(putJSON(tx, stateBucket, progressKey, known.cutAt(last)), store.SetCounter(tx, countLastSequence, last))
	})
}

// publish makes the due records queued, or failed if NATS can never take them. The others stay due, and the
// error says why, unless it is only that their queue is crowded.
func (e *Engine) publish(ctx context.Context, records []*record) (epoch uint64, err error) {
	err = e.config.Store.View(func(tx *bolt.Tx) error {
		keepErased(tx, records)
		return nil
	})
	if err != nil {
		return e.queue.epoch.Load(), err
	}
	view := e.tracking.view.Load()
	records = slices.DeleteFunc(slices.Clone(records), func(r *record) bool { return r.phase != due || view.crowded(r.queue) })
	if len(records) == 0 {
		return e.queue.epoch.Load(), nil
	}
	if epoch, err = e.openQueues(ctx); err != nil {
		return epoch, err
	}
	// A consumer finds its next firing by walking the stream, and saves its state less often if it gets many at once.
	slices.SortStableFunc(records, func(a, b *record) int { return strings.Compare(a.queue, b.queue) })
	var free []*record
	lines := map[string][]*record{}
	for _, r := range records {
		if r.ordered {
			lines[r.queue] = append(lines[r.queue], r)
		} else {
			free = append(free, r)
		}
	}
	if err := cmp.Or(e.publishWindows(ctx, free), e.publishInTurn(ctx, lines)); err != nil {
		e.queue.distrust()
		return epoch, fmt.Errorf("publish to %s: %w", wire.StreamFirings, err)
	}
	return epoch, nil
}

// publishInTurn sends each firing of a queue only once NATS has the one before. A stream that is full, or is
// changing its leader, may refuse one and take the next.
func (e *Engine) publishInTurn(ctx context.Context, lines map[string][]*record) (failure error) {
	for len(lines) > 0 {
		var heads []*record
		for _, line := range lines {
			heads = append(heads, line[0])
		}
		failure = cmp.Or(failure, e.publishWindows(ctx, heads))
		for queue, line := range lines {
			if line[0].phase == due || len(line) == 1 {
				delete(lines, queue)
			} else {
				lines[queue] = line[1:]
			}
		}
	}
	return failure
}

func (e *Engine) publishWindows(ctx context.Context, records []*record) error {
	for window := range slices.Chunk(records, publishWindow) {
		if err := e.publishAtOnce(ctx, window); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) publishAtOnce(ctx context.Context, records []*record) (failure error) {
	q, maxSize := &e.queue, int(e.config.Bus.Conn.MaxPayload())-headerRoom
	answers := make([]jetstream.PubAckFuture, len(records))
	dedupe := q.dedupes.AllowN(time.Now(), len(records))
	for i, r := range records {
		msg := r.message(dedupe)
		if len(r.body) > maxSize/2 && msg.Size() > maxSize {
			r.phase, r.reason = failed, "with a firing's headers the event is larger than the NATS server's max_payload"
			continue
		}
		var err error
		answers[i], err = q.publisher.PublishMsgAsync(msg)
		if errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrBadHeaderMsg) {
			r.phase, r.reason = failed, "NATS cannot carry the event as a firing: "+err.Error()
		} else if err != nil {
			failure = err
			break
		}
	}
	for i, answer := range answers {
		if answer == nil {
			continue
		}
		select {
		case ack := <-answer.Ok():
			records[i].phase, records[i].sequence = queued, ack.Sequence
			q.last.Store(max(q.last.Load(), ack.Sequence))
		case failure = <-answer.Err():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return failure
}

// message is the firing as runtimes get it.
func (r *record) message(dedupe bool) *nats.Msg {
	own := [...]string{wire.HeaderFiringID, wire.HeaderTrigger, wire.HeaderSubject, wire.HeaderHops}
	header := make(nats.Header, len(r.header)+len(own)+1)
	for name, values := range r.header {
		isOwn := slices.ContainsFunc(own[:], func(own string) bool { return strings.EqualFold(own, name) })
		// Client libraries take a message with a Status and no body for a notice of the server's.
		if !isOwn && (name != "Status" || len(r.body) > 0) {
			header[name] = values
		}
	}
	// A firing that is retried has the sequence of its last try, and so is not dropped as a repeat of that.
	values := []string{r.id, r.trigger, r.subject, strconv.Itoa(wire.Hops(r.header) + 1), r.id + "." + strconv.FormatUint(r.sequence, 10)}
	for i, name := range own {
		header[name] = values[i : i+1]
	}
	if dedupe {
		header[jetstream.MsgIDHeader] = values[len(own):]
	}
	return &nats.Msg{Subject: queueSubject(r.queue), Header: header, Data: r.body}
}

// putPublished stores records after publish. If the stream has lost firings since, it may have lost these.
func (e *Engine) putPublished(tx *bolt.Tx, epoch uint64, records []*record) error {
	if epoch != e.queue.epoch.Load() {
		for _, r := range records {
			if r.phase == queued {
				r.phase = due
			}
		}
	}
	return e.putRecords(tx, records...)
}
