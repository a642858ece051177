package valkeyconn

import (
	"context"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/rp-dag/rp-dag/client/retry"
)

// Embedded is the URL that asks for an in-process stand-in. It keeps nothing and is slow: it is for
// trying things.
const Embedded = "embedded"

type embedded struct {
	*miniredis.Miniredis
	stopClock context.CancelFunc
}

func startEmbedded() (*embedded, error) {
	server, err := miniredis.Run()
	if err != nil {
		return nil, fmt.Errorf("start the embedded Valkey: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		// The stand-in's clock stands still, so keys would never expire.
		for retry.Pause(ctx, time.Second) == nil {
			server.FastForward(time.Second)
		}
	}()
	return &embedded{server, cancel}, nil
}

func (e *embedded) stop() {
	e.stopClock()
	e.Close()
}
