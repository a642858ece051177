package projection

import (
	"context"
	"slices"
	"strconv"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// counterKey holds the write counter. In a cluster each shard has one, with a number appended.
const counterKey = "rpdag:projection:writes"

// shards returns, in order, one counter key that lives on each primary. A command without keys
// reaches that primary when it is given the key's slot.
func (e *Engine) shards(ctx context.Context) ([]string, error) {
	client, err := e.config.Valkey()
	if err != nil {
		return nil, err
	}
	if !valkeyconn.IsCluster(client) {
		return []string{counterKey}, nil
	}
	ranges, err := valkeyconn.Call(ctx, client, client.B().ClusterSlots().Build().SetSlot(counterKey))[0].ToArray()
	if err != nil {
		return nil, err
	}
	owners, uncovered := slotOwners(ranges)
	var keys []string
	for i := 0; len(uncovered) > 0; i++ {
		key := counterKey + ":" + strconv.Itoa(i)
		probe := client.B().Get().Key(key).Build()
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
