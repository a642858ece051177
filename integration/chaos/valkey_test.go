package chaos

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestChaosFailoversBehindOneAddress(t *testing.T) {
	t.Parallel()
	c := newChaos(rig.New(t), false, 0)
	pair := testenv.StartValkeyPair(t, c.Valkey)
	c.ValkeyURL = pair.URL
	c.startUnderLoad()
	for round := range 3 {
		// The load pauses only to be led to the new primary. The worker has to find it unaided.
		resume := c.hold()
		pair.FailOver()
		c.Valkey, c.KV = pair.Primary, pair.Primary.Connect()
		resume()
		if round == 1 {
			c.kill()
			c.Launch()
		}
		c.awaitRecovery()
	}
	c.requireNothingLost()
}

// An evicted entry is lost, so the evictions come when only open ones are in Valkey, and those are put back.
func TestChaosEvictedDictionariesComeBack(t *testing.T) {
	t.Parallel()
	c := startChaos(t, false)
	for round, policy := range []string{"allkeys-lru", "allkeys-random"} {
		c.awaitLoad(20, c.lanes...)
		resume := c.settle()
		open, before := c.ValkeyContents("dag:log:*"), len(c.ValkeyContents("dict:*"))
		// A Valkey this small is nearly all overhead, so the limit is lowered until it takes records.
		c.Valkey.Command("CONFIG", "SET", "maxmemory-policy", policy)
		limit := int(c.ValkeyInfo("memory", "used_memory"))
		for len(c.ValkeyContents("dict:*")) > before*2/3 {
			limit -= 2 << 10
			require.Positive(t, limit)
			c.Valkey.Command("CONFIG", "SET", "maxmemory", fmt.Sprint(limit))
			c.Valkey.Command("CONFIG", "SET", "maxmemory", "0")
		}
		c.Valkey.Command("CONFIG", "SET", "maxmemory-policy", "noeviction")
		for key, value := range open {
			c.Set(rig.Entry{Key: key, Value: value})
		}
		resume()
		if round == 1 {
			c.kill()
			c.Launch()
		}
		c.awaitRecovery()
	}
	require.Positive(t, c.ValkeyInfo("stats", "evicted_keys"))
	c.requireNothingLost()
}
