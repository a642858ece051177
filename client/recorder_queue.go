package client

import (
	"container/list"
	"math"
	"slices"
	"sync"
)

// A batch is one round trip to Valkey. It holds one entry at least, however large.
const (
	batchEntries = 1024
	batchBytes   = 4 << 20
)

// An entryQueue stands between workflows and one lane. Its lock is never held during I/O.
type entryQueue struct {
	maxEntries, maxBytes int
	// filled tells the lane that entries wait, and urgent that it should not linger for more.
	filled, urgent chan struct{}

	mu      sync.Mutex
	entries list.List
	bytes   int
	pushed  uint64
	// taken is the number of the oldest entry that the lane holds, or zero.
	taken            uint64
	flushes          []flush
	written, dropped uint64
	closed           bool
}

// A flush is done when no entry numbered up to through is left.
type flush struct {
	through uint64
	done    chan struct{}
}

func newEntryQueue(maxEntries, maxBytes int) *entryQueue {
	return &entryQueue{maxEntries: maxEntries, maxBytes: maxBytes, filled: make(chan struct{}, 1), urgent: make(chan struct{}, 1)}
}

func (q *entryQueue) push(e, supersedes *entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		q.dropped++
		return
	}
	// A flush that waits for the open would not wait for the close that took its place.
	if supersedes != nil && supersedes.element != nil && !q.awaited(supersedes) {
		q.remove(supersedes)
	}
	q.pushed++
	e.number, e.element = q.pushed, q.entries.PushBack(e)
	q.bytes += e.size
	q.trim()
	q.wake()
}

func (q *entryQueue) awaited(e *entry) bool {
	return len(q.flushes) > 0 && e.number <= q.flushes[len(q.flushes)-1].through
}

func (q *entryQueue) oldest() *entry { return q.entries.Front().Value.(*entry) }

func (q *entryQueue) remove(e *entry) {
	q.entries.Remove(e.element)
	e.element = nil
	q.bytes -= e.size
}

func (q *entryQueue) trim() {
	for q.entries.Len() > q.maxEntries || q.bytes > q.maxBytes {
		q.remove(q.oldest())
		q.dropped++
	}
	q.finishFlushes()
}

func (q *entryQueue) wake() {
	if q.entries.Len() == 0 {
		return
	}
	signal(q.filled)
	if len(q.flushes) > 0 || q.entries.Len() >= min(batchEntries, q.maxEntries/2) || q.bytes >= min(batchBytes, q.maxBytes/2) {
		signal(q.urgent)
	}
}

// take hands the oldest entries to the lane, which then calls settle.
func (q *entryQueue) take() []*entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := make([]*entry, 0, min(q.entries.Len(), batchEntries))
	for bytes := 0; len(batch) < cap(batch) && bytes < batchBytes; {
		e := q.oldest()
		q.remove(e)
		batch, bytes = append(batch, e), bytes+e.size
	}
	if len(batch) > 0 {
		q.taken = batch[0].number
	}
	return batch
}

// settle ends a batch. Its unwritten entries are the oldest again, and so the first to be dropped.
func (q *entryQueue) settle(written int, unwritten []*entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.taken = 0
	q.written += uint64(written)
	for _, e := range slices.Backward(unwritten) {
		e.element = q.entries.PushFront(e)
		q.bytes += e.size
	}
	q.trim()
	q.wake()
}

// flushed returns a channel that is closed when all that was pushed so far is written or dropped.
func (q *entryQueue) flushed() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if n := len(q.flushes); n > 0 && q.flushes[n-1].through == q.pushed {
		return q.flushes[n-1].done
	}
	done := make(chan struct{})
	q.flushes = append(q.flushes, flush{q.pushed, done})
	q.finishFlushes()
	q.wake()
	return done
}

func (q *entryQueue) finishFlushes() {
	for len(q.flushes) > 0 && q.flushes[0].through < q.firstUnsettled() {
		close(q.flushes[0].done)
		q.flushes = q.flushes[1:]
	}
}

func (q *entryQueue) firstUnsettled() uint64 {
	switch {
	case q.taken > 0:
		return q.taken
	case q.entries.Len() > 0:
		return q.oldest().number
	}
	return math.MaxUint64
}

// close drops what waits, and all that comes later.
func (q *entryQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed, q.maxEntries = true, 0
	q.trim()
}

func (q *entryQueue) addTo(stats *RecorderStats) {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats.Queued += q.entries.Len()
	stats.QueuedBytes += q.bytes
	stats.Written += q.written
	stats.Dropped += q.dropped
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
