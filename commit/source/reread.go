package source

import (
	"context"
	"sync"
)

// Comparing values cannot tell a key that was left alone from one that was written done, failed and done
// again. If a later Read saw "failed" in between, deleting the last "done" would leave "failed" stored
// for good. So a key is deleted by comparison only if no later Read names it, which then clears it in its
// turn, and no Read of the key begins while it is being deleted. A WATCH sees every write, and needs none
// of this.

// A reading is one call of Read. Only those that a batch can still reach stay in memory.
type reading struct {
	values []Value
	next   *reading
}

// A deletion is the keys that are being deleted by comparison.
type deletion struct {
	keys map[string]bool
	done chan struct{}
}

// readOrder keeps deletions by comparison apart from later readings of their keys.
type readOrder struct {
	mu       sync.Mutex
	latest   *reading
	deleting *deletion
}

// begin makes the keys known to later deletions, and waits for one that is under way on any of them.
func (o *readOrder) begin(ctx context.Context, values []Value) (*reading, error) {
	r := &reading{values: values}
	o.mu.Lock()
	if o.latest != nil {
		o.latest.next = r
	}
	o.latest = r
	d := o.deleting
	o.mu.Unlock()
	for i := 0; d != nil && i < len(values); i++ {
		if !d.keys[values[i].Key] {
			continue
		}
		select {
		case <-d.done:
			return r, nil
		case <-ctx.Done():
			return r, context.Cause(ctx)
		}
	}
	return r, nil
}

// abandon forgets the values of a failed reading that it never emitted.
func (o *readOrder) abandon(r *reading, emitted int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if emitted == 0 {
		r.values = nil
	} else {
		r.values = r.values[:emitted]
	}
}

// reserve returns the values of a reading that may be deleted by comparison, until release is called.
func (o *readOrder) reserve(r *reading, stored *storedValues) (free *storedValues, release func()) {
	d := &deletion{keys: make(map[string]bool, len(stored.keys)), done: make(chan struct{})}
	for _, key := range stored.keys {
		d.keys[key] = true
	}
	o.mu.Lock()
	for later := r.next; later != nil; later = later.next {
		for i := range later.values {
			delete(d.keys, later.values[i].Key)
		}
	}
	o.deleting = d
	o.mu.Unlock()

	free = stored
	if len(d.keys) < len(stored.keys) {
		free = &storedValues{}
		for i, key := range stored.keys {
			if d.keys[key] {
				free.add(key, stored.values[i])
			}
		}
	}
	return free, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.deleting == d {
			o.deleting = nil
		}
		close(d.done)
	}
}
