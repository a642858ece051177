package commit

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	eventEvery = 100 * time.Millisecond
	// eventBytes bounds the ids of one event.
	eventBytes = 32 << 10
)

// Events coalesces the ids of changed runs: the first change is announced at once, and later ones
// at most ten times a second.
type Events struct {
	announce func(wire.RunsChanged)
	wake     chan struct{}

	mu   sync.Mutex
	ids  map[string]struct{}
	size int
	more bool
}

// NewEvents returns Events that announces nothing until Run.
func NewEvents(announce func(wire.RunsChanged)) *Events {
	return &Events{announce: announce, wake: make(chan struct{}, 1), ids: map[string]struct{}{}}
}

// Changed notes runs for the next event. It never blocks.
func (e *Events) Changed(ids []string) {
	if len(ids) == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range ids {
		if _, noted := e.ids[id]; noted {
			continue
		}
		e.more = e.size >= eventBytes
		if e.more {
			break
		}
		e.ids[id], e.size = struct{}{}, e.size+len(id)+len(`"",`)
	}
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// Run announces until ctx ends.
func (e *Events) Run(ctx context.Context) error {
	for {
		select {
		case <-e.wake:
		case <-ctx.Done():
			return nil
		}
		if event := e.take(); len(event.IDs) > 0 {
			e.announce(event)
		}
		_ = retry.Pause(ctx, eventEvery)
	}
}

func (e *Events) take() wire.RunsChanged {
	e.mu.Lock()
	defer e.mu.Unlock()
	event := wire.RunsChanged{IDs: slices.Collect(maps.Keys(e.ids)), More: e.more}
	clear(e.ids)
	e.size, e.more = 0, false
	return event
}
