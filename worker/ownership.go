package worker

import "context"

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
