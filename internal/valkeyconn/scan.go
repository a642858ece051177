package valkeyconn

import (
	"context"
	"errors"
	"fmt"

	"github.com/valkey-io/valkey-go"
)

// scanCount is how many keys one SCAN looks at.
const scanCount = 1000

// Scan gives the keys that match a pattern on every primary, a few at a time and some perhaps twice.
func Scan(ctx context.Context, client valkey.Client, pattern string, each func(keys []string) error) error {
	for addr, node := range client.Nodes() {
		if IsCluster(client) {
			err := CheckPrimary(Call(ctx, node, node.B().Role().Build())[0])
			if errors.Is(err, ErrReplica) {
				continue
			}
			if err != nil {
				return fmt.Errorf("valkey at %s: %w", addr, err)
			}
		}
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			page, err := Call(ctx, node, node.B().Scan().Cursor(cursor).Match(pattern).Count(scanCount).Build())[0].AsScanEntry()
			if err != nil {
				return fmt.Errorf("scan valkey at %s: %w", addr, err)
			}
			if err := each(page.Elements); err != nil {
				return err
			}
			cursor = page.Cursor
		}
	}
	return nil
}
