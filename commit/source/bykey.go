package source

import (
	"cmp"
	"context"
	"fmt"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// headBytes is how much of an unmeasured value is read. Commands of one key each work on every server
// and in a cluster, and with GETRANGE the size of their replies is known beforehand.
const headBytes = 4 << 10

// readHeads reads the values that are shorter than head, and measures the others.
func (s *Source) readHeads(ctx context.Context, values []*Value, head int) error {
	var empty, long []*Value
	err := s.askEach(ctx, values,
		func(b valkey.Builder, v *Value) valkey.Completed { return getRange(b, v.Key, head) },
		func(v *Value, reply valkey.ValkeyResult) error {
			raw, err := reply.ToString()
			switch len(raw) {
			case 0:
				empty = append(empty, v)
			case head:
				long = append(long, v)
			default:
				v.Raw, v.size = raw, 0
			}
			return err
		})
	if err != nil {
		return err
	}
	// GETRANGE gives "" for an absent key too. One that exists now is empty, or has been written since.
	err = s.askEach(ctx, empty,
		func(b valkey.Builder, v *Value) valkey.Completed { return b.Exists().Key(v.Key).Build() },
		func(v *Value, reply valkey.ValkeyResult) error {
			exists, err := reply.AsBool()
			v.Reason = wire.ReasonMissing
			if exists {
				v.Reason, long = wire.ReasonBadEntry, append(long, v)
			}
			return err
		})
	if err != nil {
		return err
	}
	empty, err = s.measure(ctx, long)
	for _, v := range empty {
		v.Reason = cmp.Or(v.Reason, wire.ReasonMissing)
	}
	return err
}

// MaxSize is the length above which a value is not read.
func MaxSize(pack bool) int {
	if pack {
		return wire.MaxPackSize
	}
	return len(wire.EntryMagic) + wire.MaxEntrySize
}

// measure learns the sizes of values, and returns the values that are absent or empty.
func (s *Source) measure(ctx context.Context, values []*Value) (empty []*Value, err error) {
	err = s.askEach(ctx, values,
		func(b valkey.Builder, v *Value) valkey.Completed { return b.Strlen().Key(v.Key).Build() },
		func(v *Value, reply valkey.ValkeyResult) error {
			size, err := reply.AsInt64()
			switch {
			case size == 0:
				empty = append(empty, v)
			case size > int64(MaxSize(v.Pack)):
				v.Reason = wire.ReasonTooLarge
			default:
				v.size, v.Reason = int(size), ""
			}
			return err
		})
	return empty, err
}

// readWhole reads measured values. One that has grown or gone since is left to be probed again.
func (s *Source) readWhole(ctx context.Context, values []*Value) error {
	return s.askEach(ctx, values,
		func(b valkey.Builder, v *Value) valkey.Completed { return getRange(b, v.Key, v.size+1) },
		func(v *Value, reply valkey.ValkeyResult) error {
			raw, err := reply.ToString()
			if err == nil && (len(raw) > v.size || raw == "") {
				v.probed, v.size = false, 0
				return nil
			}
			v.Raw, v.size = raw, 0
			return err
		})
}

func getRange(b valkey.Builder, key string, n int) valkey.Completed {
	return b.Getrange().Key(key).Start(0).End(int64(n - 1)).Build()
}

// askEach sends one command for each value in a single round trip. A key that holds no string is a bad entry.
func (s *Source) askEach(ctx context.Context, values []*Value,
	command func(valkey.Builder, *Value) valkey.Completed, handle func(*Value, valkey.ValkeyResult) error,
) error {
	if len(values) == 0 {
		return nil
	}
	client, err := s.config.Client()
	if err != nil {
		return err
	}
	commands := make(valkey.Commands, len(values), len(values)+1)
	for i, v := range values {
		commands[i] = command(client.B(), v)
	}
	// After a failover the old primary still answers, but lacks new entries. A cluster redirects instead.
	if !valkeyconn.IsCluster(client) {
		commands = append(commands, client.B().Role().Build())
	}
	replies := valkeyconn.Call(ctx, client, commands...)
	for _, role := range replies[len(values):] {
		if err := valkeyconn.CheckPrimary(role); err != nil {
			return fmt.Errorf("read from Valkey: %w", err)
		}
	}
	for i, reply := range replies[:len(values)] {
		if valkeyconn.IsWrongType(reply.Error()) {
			values[i].Reason, values[i].size = wire.ReasonBadEntry, 0
			continue
		}
		if err := handle(values[i], reply); err != nil {
			return fmt.Errorf("read from Valkey: %w", err)
		}
	}
	return nil
}
