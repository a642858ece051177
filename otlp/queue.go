package otlp

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
)

// maxQueued bounds the trees that wait, at about 100 bytes each.
const maxQueued = 100_000

// A queue is a bounded set of roots, in the order in which they came. It is safe for concurrent use.
type queue struct {
	wake chan struct{}

	mu      sync.Mutex
	placeOf map[string]uint64
	added   uint64
}

func newQueue() *queue { return &queue{wake: make(chan struct{}, 1), placeOf: map[string]uint64{}} }

// add returns how many roots found no room.
func (q *queue) add(roots []string) (refused int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	slices.Sort(roots)
	for _, id := range slices.Compact(roots) {
		switch {
		case q.placeOf[id] != 0:
		case len(q.placeOf) >= maxQueued:
			refused++
		default:
			q.added++
			q.placeOf[id] = q.added
		}
	}
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return refused
}

func (q *queue) remove(id string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.placeOf, id)
}

func (q *queue) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.placeOf)
}

// roots sorts a copy, so that intake does not wait for that.
func (q *queue) roots() []string {
	q.mu.Lock()
	placeOf := maps.Clone(q.placeOf)
	q.mu.Unlock()
	return slices.SortedFunc(maps.Keys(placeOf), func(a, b string) int { return cmp.Compare(placeOf[a], placeOf[b]) })
}

// await returns true once a root is queued, or false once ctx has ended.
func (q *queue) await(ctx context.Context) bool {
	for q.len() == 0 && ctx.Err() == nil {
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
