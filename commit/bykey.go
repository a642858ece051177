package commit

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// headBytes is how much of an unmeasured value is read. Commands of one key each work on every server
// and in a cluster, and with GETRANGE the size of their replies is known beforehand.
const headBytes = 4 << 10

// readHeads reads the values that are shorter than headBytes, and measures the others.
func (f *Feed) readHeads(ctx context.Context, items []*item) error {
	var empty, long []*item
	err := f.pipeline(ctx, items,
		func(b valkey.Builder, it *item) valkey.Completed { return getRange(b, it.name, headBytes) },
		func(it *item, reply valkey.ValkeyResult) error {
			raw, err := reply.ToString()
			switch len(raw) {
			case 0:
				empty = append(empty, it)
			case headBytes:
				long = append(long, it)
			default:
				it.Raw, it.size = raw, 0
			}
			return err
		})
	if err != nil {
		return err
	}
	// GETRANGE gives "" for an absent key too. One that exists now is empty, or has been written since.
	err = f.pipeline(ctx, empty,
		func(b valkey.Builder, it *item) valkey.Completed { return b.Exists().Key(it.name).Build() },
		func(it *item, reply valkey.ValkeyResult) error {
			exists, err := reply.AsBool()
			if it.reason = wire.ReasonMissing; exists {
				it.reason, long = wire.ReasonBadEntry, append(long, it)
			}
			return err
		})
	if err != nil {
		return err
	}
	empty, err = f.measure(ctx, long)
	for _, it := range empty {
		it.reason = cmp.Or(it.reason, wire.ReasonMissing)
	}
	return err
}

// measure learns the sizes of values, and returns the items that are absent or empty.
func (f *Feed) measure(ctx context.Context, items []*item) (empty []*item, err error) {
	err = f.pipeline(ctx, items,
		func(b valkey.Builder, it *item) valkey.Completed { return b.Strlen().Key(it.name).Build() },
		func(it *item, reply valkey.ValkeyResult) error {
			size, err := reply.AsInt64()
			switch {
			case size == 0:
				empty = append(empty, it)
			case size > int64(wire.MaxEntrySize+len(wire.EntryMagic)):
				it.reason = wire.ReasonTooLarge
			default:
				it.size, it.reason = int(size), ""
			}
			return err
		})
	return empty, err
}

// readWhole reads measured values. With one that has grown or gone since, the next read starts over.
func (f *Feed) readWhole(ctx context.Context, items []*item) error {
	return f.pipeline(ctx, items,
		func(b valkey.Builder, it *item) valkey.Completed { return getRange(b, it.name, it.size+1) },
		func(it *item, reply valkey.ValkeyResult) error {
			raw, err := reply.ToString()
			if err == nil && (len(raw) > it.size || raw == "") {
				it.probed, it.size = false, 0
				return nil
			}
			it.Raw, it.size = raw, 0
			return err
		})
}

func getRange(b valkey.Builder, key string, n int) valkey.Completed {
	return b.Getrange().Key(key).Start(0).End(int64(n - 1)).Build()
}

// pipeline sends one command an item in a single round trip. A key that holds no string is a bad entry.
func (f *Feed) pipeline(ctx context.Context, items []*item,
	command func(valkey.Builder, *item) valkey.Completed, handle func(*item, valkey.ValkeyResult) error,
) error {
	if len(items) == 0 {
		return nil
	}
	client, err := f.config.Valkey()
	if err != nil {
		return err
	}
	commands := make(valkey.Commands, len(items))
	for i, it := range items {
		commands[i] = command(client.B(), it)
	}
	ctx, cancel := context.WithTimeout(ctx, valkeyconn.CallTimeout)
	defer cancel()
	for i, reply := range client.DoMulti(ctx, commands...) {
		if refusal, ok := valkey.IsValkeyErr(reply.Error()); ok && strings.HasPrefix(refusal.Error(), "WRONGTYPE") {
			items[i].reason, items[i].size = wire.ReasonBadEntry, 0
		} else if err := handle(items[i], reply); err != nil {
			return fmt.Errorf("read from Valkey: %w", err)
		}
	}
	return nil
}
