package projection

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/valkey-io/valkey-go"
	bolt "go.etcd.io/bbolt"
)

var counterStateKey = []byte("counter")

// A counter is the store's side of the write counter. A turn of the writer sets Valkey's side to
// next with its first writes and to next+1 after its last, and only then commits. So a Valkey that
// has kept every write shows a number from done to next+1, whenever the worker has crashed.
type counter struct {
	// epoch tells this store from any other that has written to the same Valkey.
	epoch      string
	done, next int64
}

func readCounter(tx *bolt.Tx) counter {
	in := reader(tx.Bucket(writerBucket).Get(counterStateKey))
	return counter{done: in.number(), next: in.number(), epoch: string(in)}
}

func (c counter) save(tx *bolt.Tx) error {
	return tx.Bucket(writerBucket).Put(counterStateKey, append(appendNumbers(nil, c.done, c.next), c.epoch...))
}

func (c counter) spell(n int64) string { return c.epoch + ":" + strconv.FormatInt(n, 10) }

// agrees reports whether every shard shows a number that the store expects.
func (c counter) agrees(seen []mark) bool {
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

// A mark is one shard's side of the write counter. Its value is "" if the key is absent.
type mark struct{ key, value string }

func (e *Engine) readMarks(ctx context.Context) ([]mark, error) {
	keys, err := e.shards(ctx)
	if err != nil {
		return nil, err
	}
	results, err := askEach(ctx, e, keys, func(b valkey.Builder, key string) valkey.Completed { return b.Get().Key(key).Build() })
	marks := make([]mark, len(results))
	for i, result := range results {
		value, err := result.ToString()
		if err != nil && !valkey.IsValkeyNil(err) {
			return nil, err
		}
		marks[i] = mark{keys[i], value}
	}
	return marks, err
}

// advanceMark moves a mark on only from the value that is expected. Otherwise it spoils the mark,
// so that the loss is still plain after a crash, and so that writes which arrive late over an
// abandoned connection give themselves away.
const advanceMark = `local kept = (redis.call('GET', KEYS[1]) or '') == ARGV[1]
redis.call('SET', KEYS[1], kept and ARGV[2] or 'lost')
return kept and 1 or 0`

var errMarkMoved = errors.New("the write counter in Valkey has changed")

func (m mark) advance(b valkey.Builder, to string) valkey.Completed {
	return b.Eval().Script(advanceMark).Numkeys(1).Key(m.key).Arg(m.value, to).Build()
}

func checkAdvanced(result valkey.ValkeyResult) error {
	kept, err := result.AsInt64()
	if err == nil && kept == 0 {
		return errMarkMoved
	}
	return err
}
