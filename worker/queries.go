package worker

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/worker/partition"
)

// wirePartitions prepares the group through which the parts declare their queries.
func (w *Worker) wirePartitions() {
	w.partitions = partition.New(w.table, partition.Config{
		Bus: w.bus, Partition: w.config.Partition, Partitions: w.config.Partitions,
		Store: w.logStore, Log: w.log, Metrics: w.metrics,
	})
}

// wireQueries serves the finished table over NATS.
func (w *Worker) wireQueries() {
	w.startAsOwner(func(ctx context.Context) error {
		return w.partitions.Run(ctx, func() error { return w.serveQueries(ctx) })
	})
}

func (w *Worker) serveQueries(ctx context.Context) error {
	service, err := query.Serve(w.bus.Conn, w.table, wire.QueryPrefix, w.bus.MaxReply)
	if err != nil {
		return err
	}
	close(w.answering)
	<-ctx.Done()
	service.Close()
	return nil
}

func (w *Worker) isAnswering() bool {
	select {
	case <-w.answering:
		return true
	default:
		return false
	}
}
