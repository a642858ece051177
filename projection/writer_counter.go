package projection

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/valkey-io/valkey-go"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

var counterStateKey = []byte("counter")

// A counter is the store's copy of the write counter, which shows whether Valkey has lost writes.
// A batch sets Valkey's copy to next with its first writes and to next+1 after its last, and only
// then commits. So wherever the worker crashed, a Valkey that lost nothing shows done to next+1.
type counter struct {
	// epoch tells this store from any other that has written to the same Valkey.
	epoch      string
	done, next int64
}

func readCounter(tx *bolt.Tx) counter {
	in := reader(store.BucketOf(tx, writerBucket).Get(counterStateKey))
	return counter{done: in.number(), next: in.number(), epoch: string(in)}
}

func (c counter) save(tx *bolt.Tx) error {
	return store.BucketOf(tx, writerBucket).Put(counterStateKey, append(appendNumbers(nil, c.done, c.next), c.epoch...))
}

func (c counter) format(n int64) string { return c.epoch + ":" + strconv.FormatInt(n, 10) }

// agrees reports whether every shard shows a number that the store expects.
func (c counter) agrees(seen []shardCounter) bool {
	for _, m := range seen {
		epoch, digits, _ := strings.Cut(m.value, ":")
		n, _ := strconv.ParseInt(digits, 10, 64)
		untouched := m.value == "" && c.done == 0
		if !untouched && (m.value == "" || epoch != c.epoch || n < c.done || n > c.next+1) {
			return false
		}
	}
	return true
}

// A shardCounter is one shard's copy of the write counter. Its value is "" if the key is absent.
type shardCounter struct{ key, value string }

func (e *Engine) readShardCounters(ctx context.Context) ([]shardCounter, error) {
	keys, err := e.shards(ctx)
	if err != nil {
		return nil, err
	}
	values, err := e.getAll(ctx, keys...)
	shardCounters := make([]shardCounter, len(values))
	for i, value := range values {
		shardCounters[i] = shardCounter{keys[i], value}
	}
	return shardCounters, err
}

// advanceScript sets a shard's counter if it has the expected value, and otherwise sets it to "lost".
// The loss is then still seen after a crash. Writes that arrive late over an abandoned connection
// are noticed the same way. Like swapScript, it works at maxmemory.
const advanceScript = `local kept = (redis.call('GET', KEYS[1]) or '') == ARGV[1]
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], kept and ARGV[2] or 'lost')
return kept and 1 or 0`

var errCounterMoved = errors.New("the write counter in Valkey has changed")

func (m shardCounter) advance(b valkey.Builder, to string) valkey.Completed {
	return b.Eval().Script(advanceScript).Numkeys(1).Key(m.key).Arg(m.value, to).Build()
}

func checkAdvanced(result valkey.ValkeyResult) error {
	kept, err := result.AsInt64()
	if err == nil && kept == 0 {
		return errCounterMoved
	}
	return err
}
