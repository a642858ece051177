package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// startAsOwner adds a task that waits until the worker has won its partition, so that a worker started
// by mistake answers nothing, announces nothing and evicts nothing.
func (w *Worker) startAsOwner(t task) {
	w.startAtOnce(func(ctx context.Context) error {
		select {
		case <-w.lease.Won():
			return t(ctx)
		case <-ctx.Done():
			return nil
		}
	})
}

// createStreams lets publishers in without waiting for the lease. Each consumer tries again, and
// reports what stands in the way.
func (w *Worker) createStreams(ctx context.Context) error {
	for w.bus.Err() != nil {
		if health.Pause(ctx, 20*time.Millisecond) != nil {
			return nil
		}
	}
	var creating sync.WaitGroup
	for _, stream := range w.streams {
		creating.Go(func() { _, _ = w.bus.EnsureStream(ctx, stream) })
	}
	creating.Wait()
	return nil
}

// completeStreams gives streams that exist the subjects and the copies that they lack.
func (w *Worker) completeStreams(ctx context.Context) error {
	_ = health.NewMonitor(w.log, "completing the streams").Retry(ctx, func() error {
		err := w.bus.CompleteStream(ctx, lease.Stream)
		for _, stream := range w.streams {
			err = errors.Join(err, w.bus.CompleteStream(ctx, stream))
		}
		return err
	})
	return nil
}
