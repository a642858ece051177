package projection

import (
	"context"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// ownKeys begins every key that the writer keeps for itself.
const ownKeys = "rpdag:projection:"

// sharedCounterKey is where the first release kept the write counter, whatever the deployment.
const sharedCounterKey = ownKeys + "writes"

// counterKey holds a deployment's write counter. In a cluster each shard has one, with a number appended.
func counterKey(deployment string) string { return ownKeys + "writes:" + deployment }

// claimsKey is the set of the dictionaries that a deployment has marked, each as bundle:name.
func claimsKey(deployment string) string { return ownKeys + "claims:" + deployment }

// rollCallKey is where a worker asks whether another of its deployment is running.
func rollCallKey(deployment string) string { return ownKeys + "roll-call:" + deployment }

// successorKey holds the id of the deployment that was restored in this one's place.
func successorKey(deployment string) string { return ownKeys + "successor:" + deployment }

// markKey holds the mark of the deployment that owns a dictionary's keys.
func markKey(id wire.DictionaryID) string { return ownKeys + "owner:" + claimName(id) }

func claimName(id wire.DictionaryID) string { return id.Bundle + ":" + id.Dictionary }

func (e *Engine) deployment() string {
	id, _ := e.config.Deployment.Deployment()
	return id
}

// shards returns, in order, one counter key that lives on each primary. A command without keys
// reaches that primary when it is given the key's slot.
func (e *Engine) shards(ctx context.Context) ([]string, error) {
	return e.shardKeys(ctx, counterKey(e.deployment()))
}

func (e *Engine) shardKeys(ctx context.Context, name string) ([]string, error) {
	client, err := e.config.Valkey()
	if err != nil {
		return nil, err
	}
	return valkeyconn.ShardKeys(ctx, client, name)
}

// call sends one command.
func (e *Engine) call(ctx context.Context, build func(valkey.Builder) valkey.Completed) (valkey.ValkeyResult, error) {
	client, err := e.config.Valkey()
	if err != nil {
		return valkey.ValkeyResult{}, err
	}
	result := valkeyconn.Call(ctx, client, build(client.B()))[0]
	return result, result.Error()
}

// getAll returns the values of keys, with "" for one that is absent.
func (e *Engine) getAll(ctx context.Context, keys ...string) ([]string, error) {
	results, err := valkeyconn.CallEach(ctx, e.config.Valkey, keys, func(b valkey.Builder, key string) valkey.Completed {
		return b.Get().Key(key).Build()
	})
	values := make([]string, len(keys))
	for i, result := range results {
		if values[i], err = result.ToString(); err != nil && !valkey.IsValkeyNil(err) {
			return nil, err
		}
		err = nil
	}
	return values, err
}

// removeOnEachShard removes the keys that shardKeys gives for a name, and reports whether there were any.
func (e *Engine) removeOnEachShard(ctx context.Context, name string) (found bool, err error) {
	keys, err := e.shardKeys(ctx, name)
	if err != nil {
		return false, err
	}
	results, err := valkeyconn.CallEach(ctx, e.config.Valkey, keys, func(b valkey.Builder, key string) valkey.Completed {
		return b.Del().Key(key).Build()
	})
	for _, result := range results {
		removed, err := result.AsBool()
		if err != nil {
			return false, err
		}
		found = found || removed
	}
	return found, err
}

// A swap gives a key a new value if it has the expected one. "" stands for no key.
type swap struct{ key, from, to string }

// swapScript removes before it sets, as all the writer's scripts do. At its maxmemory Valkey lets a script
// go on once it has written anything, and it allows a removal.
const swapScript = `if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])
if ARGV[2] ~= '' then redis.call('SET', KEYS[1], ARGV[2]) end
return 1`

// swapAll does not say which swaps took effect: read the keys again to know.
func (e *Engine) swapAll(ctx context.Context, swaps ...swap) error {
	results, err := valkeyconn.CallEach(ctx, e.config.Valkey, swaps, func(b valkey.Builder, s swap) valkey.Completed {
		return b.Eval().Script(swapScript).Numkeys(1).Key(s.key).Arg(s.from, s.to).Build()
	})
	if err != nil {
		return err
	}
	return valkeyconn.FirstError(results)
}

func (e *Engine) readMemory(ctx context.Context) (valkeyconn.Memory, error) {
	client, err := e.config.Valkey()
	if err != nil {
		return valkeyconn.Memory{}, err
	}
	return e.memoryReader.Read(ctx, client)
}
