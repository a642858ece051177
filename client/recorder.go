package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/retry"
)

// Bounds of a Recorder's queue, unless its RecorderConfig sets others.
const (
	DefaultQueueEntries = 200_000
	DefaultQueueBytes   = 64 << 20
)

// RecorderConfig sets up a Recorder. Only Valkey is required.
type RecorderConfig struct {
	// Valkey names the server or cluster that the worker reads, as valkey.ParseURL gives it.
	// The Recorder connects in the background, so Valkey need not be up.
	Valkey valkey.ClientOption
	// QueueEntries and QueueBytes bound what waits to be written, per partition.
	// Past either, the oldest entries are dropped.
	QueueEntries, QueueBytes int
	// Partitions is the workers' --partitions. Root runs are spread over them by id.
	Partitions int
	// OnError is told when Valkey or NATS starts to fail, and once a minute while that lasts.
	// It runs on the Recorder's own goroutines, so it must not call Flush or Close.
	OnError func(error)
	// Now is the clock for the times in entries and ids. It is time.Now unless set.
	Now func() time.Time
	// Mask hides fields of payloads, and labels, before they are queued. It is mask.Default() unless set, and
	// mask.Off() records everything.
	Mask *mask.Masker
	// Redact, if set, hides more. It gets the JSON of each "params", "input" and "result" after Mask, and each
	// "error" as a JSON string, and returns the JSON to record. It runs on the goroutine that records. If it
	// panics or returns no JSON, the value is not recorded.
	Redact func(field string, value json.RawMessage) json.RawMessage
}

// A Recorder is the runtime's side of the execution log. Starting and closing runs and nodes only
// encodes the payload and queues an entry: it does no I/O, never waits for any, and cannot fail.
// A Recorder and its runs and nodes are safe for concurrent use.
type Recorder struct {
	client *Client
	config RecorderConfig
	lanes  []*lane

	// valkey is set once connected is closed.
	valkey     atomic.Pointer[valkey.Client]
	connected  chan struct{}
	connecting retry.Loop
	// demoted asks for a new connection.
	demoted chan struct{}

	// packsUntil is when the worker's last word that it takes packs grows too old.
	packsUntil atomic.Pointer[time.Time]

	stop         context.CancelFunc
	writing      sync.WaitGroup
	disconnected chan struct{}

	lastID                atomic.Int64
	unnumbered, omissions atomic.Uint64
}

// RecorderStats counts a Recorder's entries since it was made.
type RecorderStats struct {
	// Queued and QueuedBytes are what waits now, beside the batch that is being written.
	Queued, QueuedBytes int
	// Written entries are in Valkey, and the stream has confirmed their announcement.
	Written uint64
	// Dropped entries were pushed out of a full queue, were left at Close or came after it,
	// or belong to nodes beyond the 999,999 that a run can number.
	Dropped uint64
	// PayloadsOmitted counts params, inputs and results that were too large or had no JSON form.
	PayloadsOmitted uint64
	// Packing is set while the worker is known to take packs. Until then each entry costs a SET of its own.
	Packing bool
}

// NewRecorder starts a Recorder that announces over the Client's connection. Close it before that
// connection, so that it can flush.
func (c *Client) NewRecorder(config RecorderConfig) (*Recorder, error) {
	if len(config.Valkey.InitAddress) == 0 {
		return nil, errors.New("RecorderConfig.Valkey names no address; fill it with valkey.ParseURL")
	}
	if min(config.QueueEntries, config.QueueBytes, config.Partitions) < 0 {
		return nil, errors.New("RecorderConfig: QueueEntries, QueueBytes and Partitions must not be negative")
	}
	if config.Now == nil {
		config.Now = time.Now
	}
	config.Mask = cmp.Or(config.Mask, mask.Default())
	config.Valkey.DisableCache, config.Valkey.DisableRetry = true, true
	// Only a pipelined call returns as soon as its context is cancelled.
	config.Valkey.AlwaysPipelining = true

	ctx, stop := context.WithCancel(context.Background())
	r := &Recorder{client: c, config: config, stop: stop, connected: make(chan struct{}), disconnected: make(chan struct{})}
	r.demoted = make(chan struct{}, 1)
	r.connecting.Tell = config.tellFailure
	for range max(config.Partitions, 1) {
		queue := newEntryQueue(cmp.Or(config.QueueEntries, DefaultQueueEntries), cmp.Or(config.QueueBytes, DefaultQueueBytes))
		l := &lane{recorder: r, queue: queue, fault: retry.Loop{Tell: config.tellFailure}}
		r.lanes = append(r.lanes, l)
		r.writing.Go(func() { l.run(ctx) })
	}
	r.writing.Go(func() { r.askForPacks(ctx) })
	go r.holdConnection(ctx)
	return r, nil
}

// Flush waits until every entry recorded before the call is written or dropped. If ctx ends first,
// the error says what stands in the way, and the entries stay queued.
func (r *Recorder) Flush(ctx context.Context) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	flushed := make([]<-chan struct{}, len(r.lanes))
	for i, l := range r.lanes {
		flushed[i] = l.queue.flushed()
	}
	for i, l := range r.lanes {
		if isClosed(flushed[i]) {
			continue
		}
		select {
		case <-flushed[i]:
		case <-ctx.Done():
			if cause := cmp.Or(r.connecting.Err(), l.fault.Err()); cause != nil {
				return fmt.Errorf("flush the log: %w: %w", ctx.Err(), cause)
			}
			return fmt.Errorf("flush the log: %w", ctx.Err())
		}
	}
	return nil
}

// Close flushes and stops the Recorder. What is still unwritten when ctx ends is dropped. Runs that
// are open stay open in the log, where they come to count as stalled.
func (r *Recorder) Close(ctx context.Context) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	err := r.Flush(ctx)
	r.stop()
	r.writing.Wait()
	// A dial cannot be interrupted. It ends by its own timeout.
	select {
	case <-r.disconnected:
	case <-ctx.Done():
	}
	return err
}

// Stats returns the Recorder's counters. Export Dropped: it is the only sign of a gap at this end.
func (r *Recorder) Stats() RecorderStats {
	stats := RecorderStats{Dropped: r.unnumbered.Load(), PayloadsOmitted: r.omissions.Load(), Packing: r.packing()}
	for _, l := range r.lanes {
		l.queue.addTo(&stats)
	}
	return stats
}

// newID returns the millisecond, a counter within it, and random digits that keep processes apart.
// One Recorder's ids sort in the order in which they were made, even if the clock steps back.
func (r *Recorder) newID() string {
	const counterBits = 12
	now := r.config.Now().UnixMilli() << counterBits
	for {
		last := r.lastID.Load()
		if next := max(last+1, now); r.lastID.CompareAndSwap(last, next) {
			return fmt.Sprintf("exec-%011x-%03x%08x", next>>counterBits, next&(1<<counterBits-1), rand.Uint32())
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
