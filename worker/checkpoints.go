package worker

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/projection"
	"github.com/rp-dag/rp-dag/worker/checkpoint"
)

// newCheckpointedConsumer is newConsumer for the dictionaries' stream, which is trimmed behind a checkpoint.
func (w *Worker) newCheckpointedConsumer(stream jetstream.StreamConfig, config consumer.Config) *consumer.Consumer {
	var commands *consumer.Consumer
	w.checkpoints = checkpoint.New(checkpoint.Config{
		Bus: w.bus, Source: stream, Store: config.Store, DataBytes: projection.DataBytes, Log: w.log,
		InStep: func() bool { return commands.InStep() },
	})
	config.Restore = w.checkpoints.Restore
	commands = w.newConsumer(stream, config)
	w.startAsOwner(w.checkpoints.Run)
	w.problems.Add(w.checkpoints.Problems)
	return commands
}

// checkpointPosition is where a rebuild of a stream's store would start from, or zero.
func (w *Worker) checkpointPosition(ctx context.Context, stream string) (store.Position, error) {
	if stream != wire.StreamDict {
		return store.Position{}, nil
	}
	return w.checkpoints.Position(ctx)
}
