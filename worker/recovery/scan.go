package recovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/commit/source"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

const (
	// readBytes bounds the values in memory, but for a single larger one.
	readBytes = 8 << 20
	// entryLifetime is the expiry that runtimes set. What is left of it tells when a key was written.
	entryLifetime = 24 * time.Hour
)

// A cachedKey is a log key in Valkey.
type cachedKey struct {
	runlog.Value
	name    string
	size    int
	written time.Time
}

// scan gives the single keys that have usable values, a few at a time and perhaps twice, and counts the others.
// It notes the packs, to be read later.
func (r *recovery) scan(ctx context.Context, each func([]cachedKey) error) error {
	return valkeyconn.Scan(ctx, r.valkey, wire.LogKeyPrefix+"*", func(names []string) error { return r.readPage(ctx, names, each) })
}

func (r *recovery) readPage(ctx context.Context, names []string, each func([]cachedKey) error) error {
	keys, err := r.measure(ctx, names)
	for err == nil && len(keys) > 0 {
		n := r.fitRequest(keys)
		var usable []cachedKey
		usable, err = r.read(ctx, keys[:n])
		if err == nil && len(usable) > 0 {
			err = each(usable)
		}
		keys = keys[n:]
	}
	return err
}

// fitRequest returns how many of the first keys can be held in memory, and asked about in one message.
func (r *recovery) fitRequest(keys []cachedKey) (n int) {
	for values, text := 0, 0; n < len(keys) && values < readBytes && text < r.messageBytes()/2; n++ {
		values, text = values+keys[n].size, text+len(keys[n].name)
	}
	return n
}

// measure learns sizes and ages. It asks nothing about a key that is neither an entry's nor a pack's.
func (r *recovery) measure(ctx context.Context, names []string) (measured []cachedKey, err error) {
	var keys []cachedKey
	var commands valkey.Commands
	for _, name := range names {
		if key, valid := wire.ParseKey(name); valid || wire.IsPackKey(name) {
			keys = append(keys, cachedKey{Value: runlog.Value{Key: key}, name: name})
			commands = append(commands, r.valkey.B().Strlen().Key(name).Build(), r.valkey.B().Pttl().Key(name).Build())
		}
	}
	replies, now := valkeyconn.Call(ctx, r.valkey, commands...), time.Now()
	for i, key := range keys {
		size, sizeErr := replies[2*i].AsInt64()
		left, leftErr := replies[2*i+1].AsInt64()
		key.size, key.written = int(size), now
		if left >= 0 {
			key.written = now.Add(time.Duration(left)*time.Millisecond - entryLifetime)
		}
		switch err := errors.Join(sizeErr, leftErr); {
		case valkeyconn.IsWrongType(sizeErr) || key.size > source.MaxSize(wire.IsPackKey(key.name)):
			r.result.Unusable++
		case err != nil:
			return nil, fmt.Errorf("read from valkey: %w", err)
		case key.written.Before(r.Since):
		case wire.IsPackKey(key.name):
			r.packs[key.name] = &foundPack{cachedKey: key}
		default:
			measured = append(measured, key)
		}
	}
	return measured, nil
}

func (r *recovery) read(ctx context.Context, keys []cachedKey) (usable []cachedKey, err error) {
	commands := make(valkey.Commands, len(keys))
	for i, key := range keys {
		commands[i] = r.valkey.B().Get().Key(key.name).Build()
	}
	for i, reply := range valkeyconn.Call(ctx, r.valkey, commands...) {
		key := keys[i]
		key.Raw, err = reply.ToString()
		switch {
		case valkey.IsValkeyNil(err): // a worker has stored it meanwhile
		case err != nil:
			return nil, fmt.Errorf("read from valkey: %w", err)
		case key.Parse():
			usable = append(usable, key)
		default:
			r.result.Unusable++
		}
	}
	return usable, nil
}
