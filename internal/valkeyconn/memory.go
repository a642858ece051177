package valkeyconn

import (
	"context"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

// askAgainAfter keeps a user who may not call INFO from filling Valkey's log of denials.
const askAgainAfter = time.Minute

// Memory is what INFO says of the memory of all primaries. It is there where CONFIG is denied.
type Memory struct {
	// Known is false if the server does not tell. Room is then unlimited.
	Known bool
	// Room is the least that any primary can take before it reaches its maxmemory.
	Room int64
	// Evicting is the maxmemory-policy of a primary that has a limit and evicts at it, or empty.
	Evicting string
	// Evicted counts the keys evicted since the servers started.
	Evicted int64
}

// EvictsOnlyExpiring reports whether keys without an expiry are safe from a policy that evicts.
func (m Memory) EvictsOnlyExpiring() bool { return strings.HasPrefix(m.Evicting, "volatile-") }

// A MemoryReader asks for the Memory, and seldom once it has been refused. It is safe for concurrent use.
type MemoryReader struct{ refusedAt atomic.Pointer[time.Time] }

// Read asks each primary.
func (r *MemoryReader) Read(ctx context.Context, client valkey.Client) (Memory, error) {
	unknown := Memory{Room: math.MaxInt64}
	if at := r.refusedAt.Load(); at != nil && time.Since(*at) < askAgainAfter {
		return unknown, nil
	}
	shards, err := ShardKeys(ctx, client, probeKey)
	if err != nil {
		return unknown, err
	}
	m := Memory{Known: true, Room: math.MaxInt64}
	for _, shard := range shards {
		replies := Call(ctx, client,
			client.B().Info().Section("memory").Build().SetSlot(shard),
			client.B().Info().Section("stats").Build().SetSlot(shard))
		if err := FirstError(replies); err != nil && !isDenied(err) {
			return unknown, err
		}
		memory, _ := replies[0].ToString()
		stats, _ := replies[1].ToString()
		if !m.add(info("\n" + memory + stats)) {
			r.refusedAt.Store(new(time.Now()))
			return unknown, nil
		}
	}
	return m, nil
}

// add takes in one primary's figures, and reports whether it gave any.
func (m *Memory) add(i info) bool {
	limit, policy := i.number("maxmemory"), i.field("maxmemory_policy")
	m.Evicted += i.number("evicted_keys")
	if limit > 0 {
		m.Room = min(m.Room, limit-i.number("used_memory")+i.number("mem_not_counted_for_evict"))
	}
	if limit > 0 && policy != "noeviction" && (m.Evicting == "" || m.EvictsOnlyExpiring()) {
		m.Evicting = policy
	}
	return policy != ""
}

// info is a reply to INFO.
type info string

func (i info) field(name string) string {
	_, rest, _ := strings.Cut(string(i), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func (i info) number(name string) int64 {
	n, _ := strconv.ParseInt(i.field(name), 10, 64)
	return n
}
