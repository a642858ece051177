package projection

import (
	"context"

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
	return valkeyconn.ShardKeys(ctx, client, counterKey)
}
