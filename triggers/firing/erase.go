package firing

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

const reasonErased = "its event was erased"

// sameTimeBytes is how much of their ids all the records of one event share.
const sameTimeBytes = len(wire.FiringIDPrefix) + 12

// An erasure is kept for wire.ErasedFor under a firing's id, also one without a record: a restored store meets the
// command first, and may then read the event from its stream again.
type erasure struct {
	At time.Time `json:"at"`
	// Queued says that DAG_FIRINGS may still hold the firing.
	Queued bool `json:"queued,omitempty"`
	// Commanded says that DAG_TRIGGERS may still hold the command that fired it by hand.
	Commanded bool `json:"commanded,omitempty"`
}

// Erase carries out wire.EraseFirings. The records stay, so that a firing is still known to have happened.
func (e *Engine) Erase(tx *bolt.Tx, req *wire.FiringErasure) (wire.FiringErasureOutcome, error) {
	outcome := wire.FiringErasureOutcome{Result: wire.Accepted}
	for _, id := range req.IDs {
		r, _ := getRecord(tx, id)
		if len(id) <= sameTimeBytes || len(id) > wire.MaxIDBytes || r != nil && r.reason == reasonErased {
			continue
		}
		err := putJSON(tx, erasedBucket, id, erasure{
			At: time.Now(), Queued: r != nil && r.phase == queued, Commanded: r == nil || strings.HasPrefix(r.origin, byHand),
		})
		if err == nil && r != nil {
			outcome.Erased++
			err = e.putRecords(tx, append(erasedSkipsOf(tx, r), r)...)
		}
		if err != nil {
			return outcome, err
		}
	}
	tx.OnCommit(e.eraseNow.send)
	// This purges DAG_EVENTS of what has been read.
	tx.OnCommit(e.arrangeNow.send)
	return outcome, nil
}

// erasedSkipsOf returns, without the event, the records of other triggers that skipped a firing's event.
func erasedSkipsOf(tx *bolt.Tx, fired *record) (skips []*record) {
	prefix, c := []byte(fired.id[:sameTimeBytes]), store.BucketOf(tx, recordsBucket).TolerantCursor()
	for id, value := c.Seek(prefix); bytes.HasPrefix(id, prefix); id, value = c.Next() {
		r, err := decodeRecord(id, value)
		if err == nil && r.phase == skipped && r.origin == fired.origin {
			r.erase()
			skips = append(skips, r)
		}
	}
	return skips
}

func (r *record) erase() {
	if r.isOpen() {
		r.phase = skipped
	}
	r.event, r.reason = event{}, reasonErased
}

// keepErased takes the events out of those records that have been erased.
func keepErased(tx *bolt.Tx, records []*record) {
	erased := store.BucketOf(tx, erasedBucket).KeyCursor()
	if first, _ := erased.First(); first == nil {
		return
	}
	for _, r := range records {
		if id, _ := erased.Seek([]byte(r.id)); string(id) == r.id {
			r.erase()
		}
	}
}

// finishErasures takes erased firings out of DAG_FIRINGS and then DAG_TRIGGERS, and forgets the erasures that are old.
func (e *Engine) finishErasures(ctx context.Context) (time.Duration, error) {
	const atOnce = 1000
	var waiting []*record
	var old []string
	err := e.config.Store.View(func(tx *bolt.Tx) error {
		for _, id := range keysOf(tx, erasedBucket) {
			erased, _ := getJSON[erasure](tx, erasedBucket, id)
			r, _ := getRecord(tx, id)
			switch {
			case len(waiting)+len(old) == atOnce:
				return nil
			case erased.Queued && r != nil:
				waiting = append(waiting, &record{id: id, sequence: r.sequence})
			case !erased.Commanded && time.Since(erased.At) > wire.ErasedFor:
				old = append(old, id)
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	if len(waiting)+len(old) == 0 {
		return time.Hour, e.eraseCommands(ctx)
	}
	if err := e.unqueue(ctx, waiting); err != nil {
		return 0, err
	}
	return 0, e.config.Store.Update(func(tx *bolt.Tx) (err error) {
		for _, r := range waiting {
			erased, _ := getJSON[erasure](tx, erasedBucket, r.id)
			erased.At, erased.Queued = time.Now(), false
			err = errors.Join(err, putJSON(tx, erasedBucket, r.id, erased))
			if stored, _ := getRecord(tx, r.id); stored != nil && r.phase == skipped {
				stored.phase = skipped
				err = errors.Join(err, e.putRecords(tx, stored))
			}
		}
		for _, id := range old {
			err = errors.Join(err, store.BucketOf(tx, erasedBucket).Delete([]byte(id)))
		}
		return err
	})
}

// unqueue deletes those of the firings that DAG_FIRINGS still holds, and has the server overwrite their bytes.
// It makes them skipped.
func (e *Engine) unqueue(ctx context.Context, firings []*record) error {
	if len(firings) == 0 {
		return nil
	}
	if err := e.config.Owner(); err != nil {
		return err
	}
	stream, err := e.queuesStream(ctx)
	if err != nil {
		return err
	}
	for _, r := range firings {
		err := within(ctx, func(ctx context.Context) error {
			msg, err := stream.GetMsg(ctx, r.sequence)
			// A stream that has lost firings gives their sequences out again.
			if err != nil || msg.Header.Get(wire.HeaderFiringID) != r.id {
				return err
			}
			r.phase = skipped
			return stream.SecureDeleteMsg(ctx, r.sequence)
		})
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	e.trackNow.send()
	return nil
}
