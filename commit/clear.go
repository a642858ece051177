package commit

import (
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

// closedEntries are stored entries that were read under the same watch, or under none.
type closedEntries struct {
	watch        *watch
	keys, values []string
	bytes        int
}

// clear removes the batch's closed entries from Valkey, unless the runtime has written them again.
func (b *batch) clear(ctx context.Context) error {
	for ; len(b.closed) > 0; b.closed = b.closed[1:] {
		if err := b.feed.clear(ctx, b.closed[0]); err != nil {
			b.feed.stopWatching()
			return fmt.Errorf("delete stored entries from Valkey: %w", err)
		}
	}
	return nil
}

func (f *Feed) clear(ctx context.Context, c *closedEntries) error {
	if c.watch == nil && len(c.keys) == 0 {
		return nil
	}
	client, err := f.config.Valkey()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, valkeyconn.CallTimeout)
	defer cancel()
	if c.watch != nil && f.deleteWatched(ctx, c.watch, c.keys) || len(c.keys) == 0 {
		return nil
	}
	maxKeys := scriptKeys
	if client.Mode() == valkey.ClientModeCluster {
		maxKeys = 1 // a script may touch only one slot
	}
	// A script pays only with many short values: it is slow to start, and copies each value twice.
	if (maxKeys == 1 || c.bytes > headBytes*len(c.keys)) && !f.refusesDelIfEq {
		err := firstError(client.DoMulti(ctx, c.delIfEqs(client)...))
		refusal, refused := errors.AsType[*valkey.ValkeyError](err)
		if !refused {
			return err
		}
		f.refusesDelIfEq = strings.Contains(refusal.Error(), "unknown command") || strings.HasPrefix(refusal.Error(), "NOPERM")
	}
	return firstError(client.DoMulti(ctx, c.scripts(client, maxKeys)...))
}

func (c *closedEntries) delIfEqs(client valkey.Client) valkey.Commands {
	commands := make(valkey.Commands, len(c.keys))
	for i, key := range c.keys {
		commands[i] = client.B().Delifeq().Key(key).Value(c.values[i]).Build()
	}
	return commands
}

func (c *closedEntries) scripts(client valkey.Client, maxKeys int) (scripts valkey.Commands) {
	for keys, values := c.keys, c.values; len(keys) > 0; {
		n, size := 0, 0
		for ; n < min(len(keys), maxKeys) && size < scriptBytes; n++ {
			size += len(values[n])
		}
		script := client.B().Eval().Script(deleteUnchanged).Numkeys(int64(n)).Key(keys[:n]...).Arg(values[:n]...).Build()
		// Unpinned, its long list of arguments would be pooled, and in time stand behind every short command.
		scripts = append(scripts, script.Pin())
		keys, values = keys[n:], values[n:]
	}
	return scripts
}

func firstError(replies []valkey.ValkeyResult) error {
	for _, reply := range replies {
		if err := reply.Error(); err != nil {
			return err
		}
	}
	return nil
}
