package worker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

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
		if health.Pause(ctx, 20*time.Millisecond) != nil {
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

// completeStreams gives streams that exist the subjects and the copies that they lack.
func (w *Worker) completeStreams(ctx context.Context) error {
	_ = health.NewMonitor(w.log, "completing the streams").Retry(ctx, func() (err error) {
		for _, stream := range w.allStreams() {
			err = errors.Join(err, w.bus.CompleteStream(ctx, stream))
		}
		return err
	})
	return nil
}
