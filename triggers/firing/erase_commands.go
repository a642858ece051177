package firing

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/bus"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
)

// eraseCommands takes the commands that fired erased firings by hand out of DAG_TRIGGERS, since they hold the data.
// A replay passes over such commands, so it misses nothing.
func (e *Engine) eraseCommands(ctx context.Context) error {
	var ids []string
	firedAt := map[int64]bool{}
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		for _, id := range keysOf(tx, erasedBucket) {
			if erased, _ := getJSON[erasure](tx, erasedBucket, id); erased.Commanded {
				ids, firedAt[(&record{id: id}).time().UnixNano()] = append(ids, id), true
			}
		}
		return nil
	})
	if err != nil || len(ids) == 0 {
		return err
	}
	if err := e.deleteFireCommands(ctx, firedAt); err != nil {
		return fmt.Errorf("stream %s: %w", wire.StreamTriggers, err)
	}
	return e.config.Store.Update(func(tx *bolt.Tx) (err error) {
		for _, id := range ids {
			erased, _ := getJSON[erasure](tx, erasedBucket, id)
			erased.At, erased.Commanded = time.Now(), false
			err = errors.Join(err, putJSON(tx, erasedBucket, id, erased))
		}
		return err
	})
}

// deleteFireCommands goes by the time in a firing's id, which is its command's. That works without a record too.
func (e *Engine) deleteFireCommands(ctx context.Context, firedAt map[int64]bool) error {
	if err := e.config.Owner(); err != nil {
		return err
	}
	stream, err := e.stream(ctx, wire.StreamTriggers)
	if err != nil {
		return err
	}
	for next := uint64(1); ; {
		msg, err := bounded(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
			return stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(wire.FireTrigger.Subject))
		})
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err == nil && firedAt[msg.Time.UnixNano()] {
			err = within(ctx, func(ctx context.Context) error {
				note := func(tuned *jetstream.StreamConfig) { consumer.NoteErased(tuned, msg.Sequence) }
				if err := e.config.Bus.EditStream(ctx, bus.TriggerStream(), note); err != nil {
					return err
				}
				return stream.SecureDeleteMsg(ctx, msg.Sequence)
			})
		}
		if err != nil {
			return err
		}
		next = msg.Sequence + 1
	}
}
