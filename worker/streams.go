package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// createTimeout is short because a cluster drops requests while it elects a leader.
const createTimeout = time.Second

// allStreams has the smallest first, so that in a limited account a large one cannot take their room.
func (w *Worker) allStreams() []jetstream.StreamConfig {
	streams := append([]jetstream.StreamConfig{lease.Stream}, w.streams...)
	slices.SortStableFunc(streams, func(a, b jetstream.StreamConfig) int { return cmp.Compare(a.MaxBytes, b.MaxBytes) })
	return streams
}

// createStreams lets publishers in without waiting for the lease. Each consumer tries again, and
// reports what stands in the way.
func (w *Worker) createStreams(ctx context.Context) error {
	for w.bus.Err() != nil {
		if retry.Pause(ctx, 20*time.Millisecond) != nil {
			return nil
		}
	}
	for _, stream := range w.allStreams() {
		ctx, cancel := context.WithTimeout(ctx, createTimeout)
		_, _ = w.bus.EnsureStream(ctx, stream)
		cancel()
	}
	return nil
}

// completeStreams adds the task that gives streams that exist the subjects and the copies that they lack.
func (w *Worker) completeStreams() {
	completing := health.NewMonitor(w.log, "completing the streams")
	w.startAsOwner(func(ctx context.Context) error {
		_ = completing.Retry(ctx, func() (err error) {
			for _, stream := range w.allStreams() {
				err = errors.Join(err, w.bus.CompleteStream(ctx, stream))
			}
			return err
		})
		return nil
	})
	// At a start this may fail for a moment, together with everything else.
	w.problems.AddLasting(5*time.Second, func() []wire.Problem {
		return completing.Problem(wire.Problem{
			Part: wire.PartNATS, Code: "stream_incomplete",
			Remedy: "Permit the worker $JS.API.STREAM.UPDATE.*, or make that change with 'nats stream edit'.",
		})
	})
}

// fullStreamProblems gives a stream that refuses messages when it is full, once a large one might not fit.
func (w *Worker) fullStreamProblems(declared jetstream.StreamConfig, s wire.StreamStatus) []wire.Problem {
	margin := max(s.MaxBytes/10, min(s.MaxBytes/4, int64(w.bus.MaxReply())))
	if declared.Discard != jetstream.DiscardNew || s.MaxBytes == 0 || int64(s.Bytes) < s.MaxBytes-margin {
		w.fullSince.Delete(s.Name)
		return nil
	}
	since, _ := w.fullSince.LoadOrStore(s.Name, time.Now().UTC())
	return []wire.Problem{{
		Part: wire.PartOfStream(s.Name), Code: "stream_full", Since: since.(time.Time),
		Cause: fmt.Sprintf("%s holds %s of its %s, and refuses what does not fit",
			s.Name, humanize.IBytes(s.Bytes), humanize.IBytes(uint64(s.MaxBytes))),
		Remedy: fmt.Sprintf("Raise its bound with 'nats stream edit %s --max-bytes'.", s.Name),
	}}
}
