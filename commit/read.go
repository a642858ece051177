package commit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/valkey-io/valkey-go"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/cache"
)

// Values are read with GETRANGE, never GET or MGET, so the size of every reply is known beforehand,
// here and in Valkey's output buffer. A value that fills headBytes is measured and read again.
const (
	headBytes = 4 << 10
	// probeKeys, a usual group, are asked for at once. They go in round trips of tripKeys, so that
	// Valkey answers one while the values of another are checked.
	probeKeys = 10 << 10
	tripKeys  = 1024
	// tripsAtOnce is low, since every busy goroutine delays those of queries and triggers.
	tripsAtOnce = 3
)

// read finishes reading one or more leading items, and returns their number and size.
func (f *Feed) read(ctx context.Context, items []item) (n, size int, err error) {
	items = items[:min(len(items), probeKeys)]
	if !items[0].probed {
		var trips errgroup.Group
		trips.SetLimit(tripsAtOnce)
		last := max(0, len(items)-tripKeys)
		for trip := range slices.Chunk(items[:last], tripKeys) {
			trips.Go(func() error { return f.probe(ctx, trip) })
		}
		// The last stays on this goroutine, which spares a lone message two hand-overs.
		if err := cmp.Or(f.probe(ctx, items[last:]), trips.Wait()); err != nil {
			return 0, 0, err
		}
	}
	var long []*item
	for ; n < len(items) && items[n].probed && (n == 0 || size+items[n].size <= batchBytes); n++ {
		it := &items[n]
		if size += len(it.Raw) + it.size; it.size > 0 {
			long = append(long, it)
		}
	}
	err = f.pipeline(ctx, long,
		func(b valkey.Builder, it *item) valkey.Completed { return getRange(b, it.name, it.size+1) },
		func(it *item, reply valkey.ValkeyResult) error {
			raw, err := reply.ToString()
			if err == nil && (len(raw) > it.size || raw == "") {
				// It has grown or gone since it was measured, so the next read starts over with it.
				it.probed, it.size = false, 0
				return nil
			}
			it.accept(raw)
			return err
		})
	if changed := slices.IndexFunc(items[:n], func(it item) bool { return !it.probed }); changed >= 0 {
		n = changed
	}
	return n, size, err
}

// probe reads the short values among the items, and the sizes of the long ones.
func (f *Feed) probe(ctx context.Context, items []item) error {
	unread := make([]*item, 0, len(items))
	for i := range items {
		if !items[i].probed && items[i].reason == "" {
			unread = append(unread, &items[i])
		}
		items[i].probed = true
	}
	var empty, long []*item
	err := f.pipeline(ctx, unread,
		func(b valkey.Builder, it *item) valkey.Completed { return getRange(b, it.name, headBytes) },
		func(it *item, reply valkey.ValkeyResult) error {
			raw, err := reply.ToString()
			switch len(raw) {
			case 0:
				empty = append(empty, it)
			case headBytes:
				long = append(long, it)
			default:
				it.accept(raw)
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
	return f.pipeline(ctx, long,
		func(b valkey.Builder, it *item) valkey.Completed { return b.Strlen().Key(it.name).Build() },
		func(it *item, reply valkey.ValkeyResult) error {
			size, err := reply.AsInt64()
			switch {
			case size == 0:
				it.reason = cmp.Or(it.reason, wire.ReasonMissing)
			case size > int64(wire.MaxEntrySize+len(wire.EntryMagic)):
				it.reason = wire.ReasonTooLarge
			default:
				it.size, it.reason = int(size), ""
			}
			return err
		})
}

func getRange(b valkey.Builder, key string, n int) valkey.Completed {
	return b.Getrange().Key(key).Start(0).End(int64(n - 1)).Build()
}

func (it *item) accept(raw string) {
	it.Raw, it.size = raw, 0
	if len(strings.TrimPrefix(raw, wire.EntryMagic)) > wire.MaxEntrySize {
		it.Raw, it.reason = "", wire.ReasonTooLarge
	} else if !it.Parse() {
		it.Raw, it.reason = "", wire.ReasonBadEntry
	}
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
	ctx, cancel := context.WithTimeout(ctx, cache.CallTimeout)
	defer cancel()
	for i, reply := range client.DoMulti(ctx, commands...) {
		if refusal, ok := valkey.IsValkeyErr(reply.Error()); ok && strings.HasPrefix(refusal.Error(), "WRONGTYPE") {
			items[i].reason = wire.ReasonBadEntry
		} else if err := handle(items[i], reply); err != nil {
			return fmt.Errorf("read from Valkey: %w", err)
		}
	}
	return nil
}
