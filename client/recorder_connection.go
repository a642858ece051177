package client

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/valkey-io/valkey-go"
)

// holdConnection dials until Valkey answers, again whenever a lane finds it demoted, and hangs up when
// the lanes have stopped.
func (r *Recorder) holdConnection(ctx context.Context) {
	defer close(r.disconnected)
	if r.connect(ctx) != nil {
		return
	}
	close(r.connected)
	for ctx.Err() == nil {
		select {
		case <-r.demoted:
			_ = r.connect(ctx)
		case <-ctx.Done():
		}
	}
	r.writing.Wait()
	(*r.valkey.Load()).Close()
}

// connect replaces the Recorder's client, and fails only if ctx ends first.
func (r *Recorder) connect(ctx context.Context) error {
	return r.connecting.Retry(ctx, func() error {
		kv, err := valkey.NewClient(r.config.Valkey)
		if err != nil {
			if r.config.Valkey.ForceSingleClient && kv != nil {
				kv.Close()
			}
			return fmt.Errorf("connect to Valkey: %w", err)
		}
		if old := r.valkey.Swap(&kv); old != nil {
			(*old).Close()
		}
		return nil
	})
}

// noteRefusal has the Recorder dial again if a write met a replica. After a failover behind one address
// the old primary keeps its connections, and only a new one reaches its successor.
func (r *Recorder) noteRefusal(err error) {
	refusal, ok := errors.AsType[*valkey.ValkeyError](err)
	if !ok || !strings.HasPrefix(refusal.Error(), "READONLY") {
		return
	}
	select {
	case r.demoted <- struct{}{}:
	default:
	}
}
