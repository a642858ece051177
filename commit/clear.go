package commit

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/internal/cache"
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

// clear removes the batch's closed entries from Valkey, unless the runtime has written them again.
func (b *batch) clear(ctx context.Context) error {
	if len(b.closedKeys) == 0 {
		return nil
	}
	client, err := b.feed.config.Valkey()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cache.CallTimeout)
	defer cancel()
	maxKeys := scriptKeys
	if client.Mode() == valkey.ClientModeCluster {
		maxKeys = 1 // a script may touch only one slot
	}
	// A script pays only with many short values: it is slow to start, and copies each value twice.
	if (maxKeys == 1 || b.closedBytes > headBytes*len(b.closedKeys)) && !b.feed.refusesDelIfEq {
		err := firstError(client.DoMulti(ctx, b.delIfEqs(client)...))
		refusal, refused := errors.AsType[*valkey.ValkeyError](err)
		if !refused {
			return err
		}
		b.feed.refusesDelIfEq = strings.Contains(refusal.Error(), "unknown command") || strings.HasPrefix(refusal.Error(), "NOPERM")
	}
	return firstError(client.DoMulti(ctx, b.scripts(client, maxKeys)...))
}

func (b *batch) delIfEqs(client valkey.Client) valkey.Commands {
	commands := make(valkey.Commands, len(b.closedKeys))
	for i, key := range b.closedKeys {
		commands[i] = client.B().Delifeq().Key(key).Value(b.closedValues[i]).Build()
	}
	return commands
}

func (b *batch) scripts(client valkey.Client, maxKeys int) (scripts valkey.Commands) {
	for keys, values := b.closedKeys, b.closedValues; len(keys) > 0; {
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
			return fmt.Errorf("delete stored entries from Valkey: %w", err)
		}
	}
	return nil
}
