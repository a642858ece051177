package projection

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// counterKey holds the write counter. In a cluster each shard has one, with a number appended.
const counterKey = "rpdag:projection:writes"

// pipeline makes one round trip. Each result carries its own error.
func (e *Engine) pipeline(ctx context.Context, build func(valkey.Client) valkey.Commands) ([]valkey.ValkeyResult, error) {
	client, err := e.config.Valkey()
	if err != nil {
		return nil, err
	}
	commands := build(client)
	if len(commands) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, valkeyconn.CallTimeout)
	defer cancel()
	return client.DoMulti(ctx, commands...), nil
}

// askEach sends one command for each item, in one round trip.
func askEach[T any](ctx context.Context, e *Engine, items []T, build func(valkey.Builder, T) valkey.Completed) ([]valkey.ValkeyResult, error) {
	return e.pipeline(ctx, func(client valkey.Client) valkey.Commands {
		commands := make(valkey.Commands, len(items))
		for i, item := range items {
			commands[i] = build(client.B(), item)
		}
		return commands
	})
}

func isWrongType(err error) bool {
	refusal, ok := valkey.IsValkeyErr(err)
	return ok && strings.HasPrefix(refusal.Error(), "WRONGTYPE")
}

func isCluster(client valkey.Client) bool { return client.Mode() == valkey.ClientModeCluster }

// shards returns, in order, one counter key that lives on each primary. A command without keys
// reaches that primary when it is given the key's slot.
func (e *Engine) shards(ctx context.Context) ([]string, error) {
	var builder valkey.Builder
	results, err := e.pipeline(ctx, func(client valkey.Client) valkey.Commands {
		builder = client.B()
		if !isCluster(client) {
			return nil
		}
		return valkey.Commands{builder.ClusterSlots().Build().SetSlot(counterKey)}
	})
	if results == nil {
		return []string{counterKey}, err
	}
	ranges, err := results[0].ToArray()
	if err != nil {
		return nil, err
	}
	owners, uncovered := slotOwners(ranges)
	var keys []string
	for i := 0; len(uncovered) > 0; i++ {
		key := counterKey + ":" + strconv.Itoa(i)
		probe := builder.Get().Key(key).Build()
		if owner := owners[probe.Slot()]; uncovered[owner] {
			delete(uncovered, owner)
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys, nil
}

// slotOwners reads CLUSTER SLOTS: ranges of first slot, last slot, primary and replicas.
func slotOwners(ranges []valkey.ValkeyMessage) (bySlot []string, primaries map[string]bool) {
	const slots = 16384
	bySlot, primaries = make([]string, slots), map[string]bool{}
	for _, r := range ranges {
		fields, _ := r.ToArray()
		if len(fields) < 3 {
			continue
		}
		first, _ := fields[0].AsInt64()
		last, _ := fields[1].AsInt64()
		primary := fields[2].String()
		for slot := max(0, first); slot <= min(last, slots-1); slot++ {
			bySlot[slot], primaries[primary] = primary, true
		}
	}
	return bySlot, primaries
}
