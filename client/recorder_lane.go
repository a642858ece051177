package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	entryLifetime = 24 * time.Hour
	// linger lets a batch gather, and a quick node close before its open is written.
	linger      = 5 * time.Millisecond
	setTimeout  = 15 * time.Second
	messageKeys = 256
)

// A lane writes one partition's entries, so that a stream that is down holds up no other.
type lane struct {
	recorder *Recorder
	queue    *entryQueue
	fault    retry.Loop
}

func (l *lane) run(ctx context.Context) {
	defer l.queue.close()
	select {
	case <-l.recorder.connected:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		select {
		case <-l.queue.filled:
		case <-ctx.Done():
			return
		}
		select {
		case <-l.queue.urgent:
		case <-time.After(linger):
		}
		_ = l.fault.Retry(ctx, func() error { return l.writeBatch(ctx) })
	}
}

// writeBatch writes and announces the oldest entries, and gives those that Valkey refused back to the queue.
// Packs go first, since a key may change from packs to single writes but never back.
func (l *lane) writeBatch(ctx context.Context) error {
	batch := l.queue.take()
	if len(batch) == 0 {
		return nil
	}
	packs, single := l.recorder.pack(batch)
	written := 0
	for i, p := range packs {
		if !l.writePack(ctx, p) {
			l.queue.settle(written, append(entriesOf(packs[i:]), single...))
			return ctx.Err()
		}
		written += len(p.entries)
	}
	stored, refused, err := l.set(ctx, single)
	for len(stored) > 0 {
		n := min(len(stored), messageKeys)
		// A Handoff may name a partition that this Recorder has no lane for.
		other := slices.IndexFunc(stored[:n], func(e *entry) bool { return e.partition != stored[0].partition })
		if other > 0 {
			n = other
		}
		if !l.announceUntilAcked(ctx, stored[0].partition, keysOf(stored[:n])) {
			l.queue.settle(written, append(refused, stored...))
			return ctx.Err()
		}
		written, stored = written+n, stored[n:]
	}
	l.queue.settle(written, refused)
	return err
}

// writePack reports false if ctx ended first. It repeats the same SET, so that one which timed out and arrived
// all the same leaves no second pack behind.
func (l *lane) writePack(ctx context.Context, p *pack) bool {
	key := wire.PackKey(rand.Text())
	err := l.fault.Retry(ctx, func() error {
		kv := *l.recorder.valkey.Load()
		ctx, cancel := context.WithTimeout(ctx, setTimeout)
		defer cancel()
		err := kv.Do(ctx, kv.B().Set().Key(key).Value(valkey.BinaryString(p.lines)).Ex(entryLifetime).Build()).Error()
		if err != nil {
			p.buffer = nil // the client may still be sending from it
			l.recorder.noteRefusal(err)
			return fmt.Errorf("write to Valkey: %w", err)
		}
		return nil
	})
	p.release()
	return err == nil && l.announceUntilAcked(ctx, p.entries[0].partition, []string{key})
}

// set sends one SET per key, which a cluster client routes by slot.
func (l *lane) set(ctx context.Context, batch []*entry) (stored, refused []*entry, err error) {
	if len(batch) == 0 {
		return nil, nil, nil
	}
	kv := *l.recorder.valkey.Load()
	commands := make(valkey.Commands, len(batch))
	for i, e := range batch {
		value := e.appendJSON(make([]byte, 0, e.size))
		set := kv.B().Set().Key(e.key.String()).Value(valkey.BinaryString(value))
		if e.first {
			// A SET that timed out may still arrive, after a later value. With NX it changes nothing.
			commands[i] = set.Nx().Ex(entryLifetime).Build()
		} else {
			commands[i] = set.Ex(entryLifetime).Build()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, setTimeout)
	defer cancel()
	stored = batch[:0]
	for i, result := range kv.DoMulti(ctx, commands...) {
		cause := result.Error()
		if cause == nil || valkey.IsValkeyNil(cause) {
			stored = append(stored, batch[i])
			continue
		}
		refused = append(refused, batch[i])
		if err == nil {
			err = fmt.Errorf("write to Valkey: %w", cause)
			l.recorder.noteRefusal(cause)
		}
	}
	if len(refused) > 0 {
		stored, refused = settleOvertaken(stored, refused)
	}
	return stored, refused, err
}

// settleOvertaken counts a refused entry as stored if Valkey took a later one for its key, which a retry
// would overwrite.
func settleOvertaken(stored, refused []*entry) (settled, toRetry []*entry) {
	latest := make(map[wire.Key]uint64, len(stored))
	for _, e := range stored {
		latest[e.key] = e.number
	}
	for _, e := range refused {
		if latest[e.key] > e.number {
			stored = append(stored, e)
		} else {
			toRetry = append(toRetry, e)
		}
	}
	return stored, toRetry
}

func keysOf(entries []*entry) []string {
	keys := make([]string, len(entries))
	for i, e := range entries {
		keys[i] = e.key.String()
	}
	return keys
}

// announceUntilAcked reports false if ctx ended first.
func (l *lane) announceUntilAcked(ctx context.Context, partition int, keys []string) bool {
	attempt := func() error { return l.announce(ctx, wire.LogSubject(partition), keys) }
	// A success at the first try must not clear a fault of Valkey's that other keys still meet.
	return attempt() == nil || l.fault.Retry(ctx, attempt) == nil
}

func (l *lane) announce(ctx context.Context, subject string, keys []string) error {
	body, err := wire.Encode(wire.Announcement{Keys: keys})
	if err == nil {
		err = l.recorder.client.publish(ctx, subject, body)
	}
	if half := len(keys) / 2; half > 0 && errors.Is(err, nats.ErrMaxPayload) {
		if err := l.announce(ctx, subject, keys[:half]); err != nil {
			return err
		}
		return l.announce(ctx, subject, keys[half:])
	}
	if err != nil {
		return fmt.Errorf("announce on %s: %w", subject, err)
	}
	return nil
}

// tellFailure passes the start of an outage, and each reminder of it, to OnError.
func (c *RecorderConfig) tellFailure(o retry.Outage) {
	if o.Err != nil && c.OnError != nil {
		c.OnError(o.Err)
	}
}
