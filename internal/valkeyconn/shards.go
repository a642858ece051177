package valkeyconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/valkey-io/valkey-go"
)

const slots = 16384

// ShardKeys returns, in order, one key that lives on each primary: in a cluster the name with a number
// appended, and otherwise the name alone. A command without keys reaches that primary when it is given
// the key's slot.
func ShardKeys(ctx context.Context, client valkey.Client, name string) ([]string, error) {
	if !IsCluster(client) {
		return []string{name}, nil
	}
	ranges, err := Call(ctx, client, client.B().ClusterSlots().Build().SetSlot(name))[0].ToArray()
	if err != nil && !errors.Is(err, valkey.ErrNoSlot) {
		return nil, err
	}
	primaryOf, uncovered := slotOwners(ranges)
	if slices.Contains(primaryOf, "") {
		return nil, fmt.Errorf("it is a cluster in which not all of the %d slots have a primary", slots)
	}
	var keys []string
	for i := 0; len(uncovered) > 0; i++ {
		key := name + ":" + strconv.Itoa(i)
		probe := client.B().Get().Key(key).Build()
		if primary := primaryOf[probe.Slot()]; uncovered[primary] {
			delete(uncovered, primary)
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys, nil
}

// slotOwners reads CLUSTER SLOTS: ranges of first slot, last slot, primary and replicas.
func slotOwners(ranges []valkey.ValkeyMessage) (bySlot []string, primaries map[string]bool) {
	bySlot, primaries = make([]string, slots), map[string]bool{}
	for _, r := range ranges {
		fields, _ := r.ToArray()
		if len(fields) < 3 {
			continue
		}
		first, _ := fields[0].AsInt64()
		last, _ := fields[1].AsInt64()
		primary := fields[2].String()
		primaries[primary] = true
		for slot := max(0, first); slot <= min(last, slots-1); slot++ {
			bySlot[slot] = primary
		}
	}
	return bySlot, primaries
}

// ErrReplica means that a connection leads to a replica, as it does to the old primary after a failover.
var ErrReplica = errors.New("it is a replica, which is READONLY and may be behind")

// CheckPrimary reads the reply to ROLE. A server that refuses to tell passes for a primary.
func CheckPrimary(role valkey.ValkeyResult) error {
	fields, _ := role.ToArray()
	if len(fields) == 0 {
		return role.NonValkeyError()
	}
	if name, _ := fields[0].ToString(); name != "master" {
		return ErrReplica
	}
	return nil
}
