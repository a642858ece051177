package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// deleteUnchanged deletes each key that still holds the given value. A script does that atomically
// on every version of Valkey and Redis.
const deleteUnchanged = `local now, same, n = redis.call('MGET', unpack(KEYS)), {}, 0
for i = 1, #KEYS do if now[i] == ARGV[i] then n = n + 1 same[n] = KEYS[i] end end
if n > 0 then redis.call('DEL', unpack(same)) end
return n`

// Valkey serves nobody else during a script, so each gets about a millisecond's work.
const (
	scriptKeys  = 512
	scriptBytes = 512 << 10
)

// storedValues are values to delete that were read under the same watch, or under none.
type storedValues struct {
	watch        *watch
	keys, values []string
	bytes        int
}

func (c *storedValues) add(key, value string) {
	c.keys = append(c.keys, key)
	c.values = append(c.values, value)
	c.bytes += len(value)
}

// Select chooses the values that Clear will delete, by their index, and empties every Raw so that
// the others can be collected. Call it once.
func (b *Batch) Select(remove func(i int) bool) {
	var c *storedValues
	for i := range b.Values {
		v := &b.Values[i]
		if c == nil || c.watch != v.watch {
			c = b.storedUnder(v.watch)
		}
		switch {
		case !remove(i):
		case v.Pack:
			b.packs = append(b.packs, v.Key)
		default:
			c.add(v.Key, v.Raw)
		}
		v.Raw = ""
	}
}

func (b *Batch) storedUnder(w *watch) *storedValues {
	if w == nil {
		return &b.compared
	}
	for _, c := range b.watched {
		if c.watch == w {
			return c
		}
	}
	c := &storedValues{watch: w, keys: make([]string, 0, w.keys), values: make([]string, 0, w.keys)}
	b.watched = append(b.watched, c)
	return c
}

// Clear deletes the selected values from Valkey, unless the runtime has written their keys again.
// Call it once they are on disk, and again if it fails.
func (b *Batch) Clear(ctx context.Context) error {
	if err := b.clear(ctx); err != nil {
		b.source.stopWatching()
		return fmt.Errorf("delete stored entries from Valkey: %w", err)
	}
	return nil
}

func (b *Batch) clear(ctx context.Context) error {
	// One DEL a pack also suits a cluster.
	replies, err := valkeyconn.CallEach(ctx, b.source.config.Client, b.packs,
		func(b valkey.Builder, key string) valkey.Completed { return b.Del().Key(key).Build() })
	if err := cmp.Or(err, valkeyconn.FirstError(replies)); err != nil {
		return err
	}
	b.packs = nil
	for ; len(b.watched) > 0; b.watched = b.watched[1:] {
		// Asking for the client shows whether the worker may still delete.
		if _, err := b.source.config.Client(); err != nil {
			return err
		}
		c := b.watched[0]
		if b.source.deleteWatched(ctx, c.watch, c.keys) {
			continue
		}
		for i, key := range c.keys {
			b.compared.add(key, c.values[i])
		}
	}
	if len(b.compared.keys) == 0 {
		return nil
	}
	client, err := b.source.config.Client()
	if err != nil {
		return err
	}
	free, release := b.source.order.reserve(b.reading, &b.compared)
	defer release()
	return b.source.deleteIfEqual(ctx, client, free)
}

// deleteIfEqual has Valkey compare each key with the value that was stored.
func (s *Source) deleteIfEqual(ctx context.Context, client valkey.Client, c *storedValues) error {
	maxKeys := scriptKeys
	if valkeyconn.IsCluster(client) {
		maxKeys = 1 // a script may touch only one slot
	}
	// A script pays only with many short values: it is slow to start, and copies each value twice.
	scriptPays := maxKeys > 1 && c.bytes <= headBytes*len(c.keys)
	if !scriptPays && !s.refusesDelIfEq {
		err := valkeyconn.FirstError(valkeyconn.Call(ctx, client, c.delIfEqs(client)...))
		refusal, refused := errors.AsType[*valkey.ValkeyError](err)
		if !refused {
			return err
		}
		text := refusal.Error()
		s.refusesDelIfEq = strings.Contains(text, "unknown command") || strings.HasPrefix(text, "NOPERM")
	}
	return valkeyconn.FirstError(valkeyconn.Call(ctx, client, c.scripts(client, maxKeys)...))
}

func (c *storedValues) delIfEqs(client valkey.Client) valkey.Commands {
	commands := make(valkey.Commands, len(c.keys))
	for i, key := range c.keys {
		commands[i] = client.B().Delifeq().Key(key).Value(c.values[i]).Build()
	}
	return commands
}

func (c *storedValues) scripts(client valkey.Client, maxKeys int) (scripts valkey.Commands) {
	for keys, values := c.keys, c.values; len(keys) > 0; {
		n, size := 0, 0
		for ; n < min(len(keys), maxKeys) && size < scriptBytes; n++ {
			size += len(values[n])
		}
		script := client.B().Eval().Script(deleteUnchanged).Numkeys(int64(n)).Key(keys[:n]...).Arg(values[:n]...)
		// Pinning keeps the long list of arguments out of the client's pool, where it would never be freed.
		scripts = append(scripts, script.Build().Pin())
		keys, values = keys[n:], values[n:]
	}
	return scripts
}
