package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/worker/lease"
)

// awaitOwnership reports whether the worker has won its partition before ctx ended.
func (w *Worker) awaitOwnership(ctx context.Context) bool {
	select {
	case <-w.lease.Won():
		return true
	case <-ctx.Done():
		return false
	}
}

// holdTasksForOwner makes the tasks added so far wait for the lease, so that a worker started by
// mistake answers nothing, announces nothing and evicts nothing.
func (w *Worker) holdTasksForOwner() {
	for i, task := range w.tasks {
		w.tasks[i] = func(ctx context.Context) error {
			if !w.awaitOwnership(ctx) {
				return nil
			}
			return task(ctx)
		}
	}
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
