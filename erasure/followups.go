package erasure

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// maxFollowUpText leaves a follow-up's room to its ids. The record of the erasure has the whole texts.
const maxFollowUpText = 200

// A followUp is a command that an erasure has yet to publish. They wait in runlog.FollowUpsBucket, in order.
type followUp struct {
	Subject string          `json:"subject"`
	Body    json.RawMessage `json:"body"`
}

// addFollowUps has the events of the firings erased, and the runs that the command did not name written to the
// stream. A store that is restored from an older backup may lack the very run that was named, and then could
// not find the rest of its tree.
func (e *Eraser) addFollowUps(tx *bolt.Tx, by wire.Attribution, found findings) (err error) {
	by = wire.Attribution{Actor: wire.Clip(by.Actor, maxFollowUpText), Reason: wire.Clip(by.Reason, maxFollowUpText)}
	room := min(wire.MaxErasureIDBytes, e.config.MaxMessage()/2)
	for ids := range wire.IDBatches(found.unnamed, wire.MaxLimit, room) {
		command := wire.EraseRequest{IDs: ids, Attribution: by, FollowUp: true}
		err = errors.Join(err, addFollowUp(tx, wire.EraseSubject(e.config.Partition), command))
	}
	for ids := range wire.IDBatches(found.firings, wire.MaxLimit, room) {
		err = errors.Join(err, addFollowUp(tx, wire.EraseFirings.Subject, wire.FiringErasure{IDs: ids}))
	}
	return err
}

func addFollowUp[Command any](tx *bolt.Tx, subject string, command Command) error {
	body, err := wire.Encode(command)
	if err != nil {
		return err
	}
	return appendJSON(store.BucketOf(tx, runlog.FollowUpsBucket), followUp{subject, body})
}

// appendJSON stores a value under the bucket's next number.
func appendJSON[T any](bucket store.Bucket, value T) error {
	n, err := bucket.NextSequence()
	if err != nil {
		return err
	}
	return store.PutJSON(bucket, store.Uint64Key(n), value)
}

// publishFollowUps deletes each once its stream has it. Publishing one twice does no harm.
func (e *Eraser) publishFollowUps(ctx context.Context) error {
	db := e.config.Log.DB
	for {
		var key []byte
		var next followUp
		err := db.View(func(tx *bolt.Tx) error {
			first, value := store.BucketOf(tx, runlog.FollowUpsBucket).Cursor().First()
			if first == nil {
				return nil
			}
			key = bytes.Clone(first)
			return json.Unmarshal(value, &next)
		})
		if err != nil || key == nil {
			return err
		}
		if err := e.config.Publish(ctx, next.Subject, next.Body); err != nil {
			return fmt.Errorf("publish on %s: %w", next.Subject, err)
		}
		err = db.Update(func(tx *bolt.Tx) error { return store.BucketOf(tx, runlog.FollowUpsBucket).Delete(key) })
		if err != nil {
			return err
		}
	}
}
