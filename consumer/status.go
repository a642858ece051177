package consumer

import (
	"context"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// statusTimeout keeps a status report quick while NATS is frozen.
const statusTimeout = time.Second

// Status asks the stream what waits. If that cannot be learnt, the status has an Error.
func (c *Consumer) Status(ctx context.Context) wire.StreamStatus {
	status := wire.StreamStatus{Name: c.config.Stream, Sequence: c.settled.Load()}
	err := c.config.Store.View(func(tx *bolt.Tx) error {
		status.Rejected = store.Counter(tx, countRejected)
		status.Trimmed = store.Counter(tx, countTrimmed)
		status.Rewound = store.Counter(tx, countRewound)
		status.Recreated = store.Counter(tx, countRecreated)
		p, err := store.ReadPosition(tx)
		status.Sequence = max(status.Sequence, p.Settled)
		return err
	})
	if err == nil {
		err = c.measureStream(ctx, &status)
	}
	if fault := c.Err(); fault != nil {
		err = fault
	}
	if err != nil {
		status.Error = err.Error()
	}
	return status
}

func (c *Consumer) measureStream(ctx context.Context, status *wire.StreamStatus) error {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	stream, err := c.config.EnsureStream(ctx)
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	status.Messages, status.Bytes, status.MaxBytes = info.State.Msgs, info.State.Bytes, max(info.Config.MaxBytes, 0)
	waiting, since := c.backlog.measure(info.State, status.Sequence)
	if waiting > 0 {
		status.Backlog, status.BacklogAgeMs = waiting, max(0, time.Since(since).Milliseconds())
	}
	return nil
}
