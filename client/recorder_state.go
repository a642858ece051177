package client

import (
	"strconv"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Close ends the run: as done, or as failed with a non-nil error. Only the first call that ends it counts.
// Nodes that are still open show as interrupted until they close.
func (run *Run) Close(err error) { run.CloseWithResult(nil, err) }

// CloseWithResult is Close for a run that has a result. A nil result is left out.
func (run *Run) CloseWithResult(result any, err error) { run.end(outcome(err), result, err) }

// Cancel ends the run as cancelled, which is no failure. A non-nil cause is kept as its error.
func (run *Run) Cancel(cause error) { run.end(wire.Cancelled, nil, cause) }

// Wait marks the run as waiting on purpose, until Resume or its end. It does not count as stalled before
// wakeAt has passed, and with a zero wakeAt never.
func (run *Run) Wait(wakeAt time.Time) { run.stayOpen(wire.Waiting, wakeAt) }

// Resume marks a waiting run as running again.
func (run *Run) Resume() { run.stayOpen(wire.Running, time.Time{}) }

func (run *Run) stayOpen(status string, wakeAt time.Time) {
	fields := run.fields
	fields.Status, fields.WakeAt = status, optionalMillis(wakeAt)
	run.writes.record(run.recorder, run.entry(&fields, run.params, nil))
}

func (run *Run) end(status string, result any, err error) {
	if !run.writes.beginClose() {
		return
	}
	r, fields := run.recorder, run.fields
	fields.Status, fields.Error, fields.EndedAt = status, r.errorText(err), r.endedAt(run.started)
	if over := run.nodes.Load() - wire.MaxSeq; over > 0 {
		fields.Labels = withLabel(fields.Labels, "nodesNotRecorded", strconv.FormatInt(over, 10))
	}
	run.writes.record(r, run.entry(&fields, run.params, r.snapshot("result", result)))
}

// Close ends the node: as done, or as failed with a non-nil error. A nil result is left out.
// Only the first call that ends it counts.
func (n *Node) Close(result any, err error) { n.end(outcome(err), result, err) }

// Cancel ends the node as cancelled, so that it is not taken for the run's failure. A non-nil cause is
// kept as its error.
func (n *Node) Cancel(cause error) { n.end(wire.Cancelled, nil, cause) }

// Wait marks the node as waiting on purpose, until Resume or its end. A run whose open nodes all wait
// counts as stalled no sooner than one that waits itself.
func (n *Node) Wait(wakeAt time.Time) { n.stayOpen(wire.Waiting, wakeAt) }

// Resume marks a waiting node as running again.
func (n *Node) Resume() { n.stayOpen(wire.Running, time.Time{}) }

func (n *Node) stayOpen(state string, wakeAt time.Time) {
	if !n.numbered() {
		return
	}
	fields := n.fields
	fields.State, fields.WakeAt = state, optionalMillis(wakeAt)
	n.writes.record(n.run.recorder, n.entry(&fields, n.input, nil))
}

func (n *Node) end(state string, result any, err error) {
	if !n.writes.beginClose() {
		return
	}
	r, fields := n.run.recorder, n.fields
	if !n.numbered() {
		r.unnumbered.Add(1)
		return
	}
	fields.State, fields.Error, fields.EndedAt = state, r.errorText(err), r.endedAt(n.started)
	n.writes.record(r, n.entry(&fields, n.input, r.snapshot("result", result)))
}

// keyWrites orders the entries of one run or node, which several goroutines may record at once.
type keyWrites struct {
	mu     sync.Mutex
	latest *entry
	closed bool
	// single is set once the key has been written on its own. Its later entries then are too: a close in a
	// pack would leave the open value in Valkey. Only the lane uses this.
	single bool
}

// beginClose reports whether the caller is the first to end the run or node.
func (w *keyWrites) beginClose() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	first := !w.closed
	w.closed = true
	return first
}

// record queues an entry in place of the one before, if that still waits. No open entry follows a close.
func (w *keyWrites) record(r *Recorder, e *entry) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.open && w.closed {
		return
	}
	e.first, e.writes = w.latest == nil, w
	r.lanes[e.partition%len(r.lanes)].queue.push(e, w.latest)
	if e.open {
		w.latest = e
	}
}

func outcome(err error) string {
	if err != nil {
		return wire.Failed
	}
	return wire.Done
}

// endedAt measures with the monotonic clock, so that no duration is negative.
func (r *Recorder) endedAt(started time.Time) *int64 {
	return new(started.Add(r.config.Now().Sub(started)).UnixMilli())
}

func optionalMillis(t time.Time) *int64 {
	if t.IsZero() {
		return nil
	}
	return new(t.UnixMilli())
}
