package worker

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

// wireQueries serves the finished table over NATS.
func (w *Worker) wireQueries() error {
	w.start(func(ctx context.Context) error {
		service, err := query.Serve(w.bus.Conn, w.table, wire.QueryPrefix, w.bus.MaxReply)
		if err != nil {
			return err
		}
		w.answering.Store(true)
		<-ctx.Done()
		service.Close()
		return nil
	})
	return nil
}
