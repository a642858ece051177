// Package source does all of the log's work on Valkey: it reads the values of announced keys in
// batches of bounded size, and deletes those that have been stored unless they were written again.
package source

import (
	"context"
	"sync/atomic"

	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

const (
	// batchBytes bounds the values of one Batch, but for its last.
	batchBytes = 6 << 20
	// A batch of fullBytes is not worth another round trip.
	fullBytes = batchBytes / 8 * 7
)

// Config says how a Source reaches Valkey.
type Config struct {
	// Client is asked before each round trip.
	Client valkeyconn.Connect
	// Bounded gives a client for the same server that refuses replies over valkeyconn.ReplyBytes.
	Bounded valkeyconn.Connect
	// CloseBounded ends that client's connections. Bounded may be asked again afterwards.
	CloseBounded func()
}

// A Source is the Valkey that runtimes write log entries to. One goroutine may call Read while another
// clears the batches, in the order in which they were read.
type Source struct {
	config   Config
	watching watching
	order    readOrder
	// usualSize is the mean size of the values that were asked for lately.
	usualSize atomic.Int64
	// refusesDelIfEq is set for servers older than Valkey 9. Only clearing uses it.
	refusesDelIfEq bool
}

// New returns a Source that has not connected yet.
func New(config Config) *Source {
	s := &Source{config: config}
	s.usualSize.Store(copiedBytes)
	return s
}

// A Value is a key to read, and what Valkey held under it.
type Value struct {
	Key string
	// Pack is set beforehand for a pack's key. That is never written again, so it needs no watch or comparison.
	Pack bool
	Raw  string
	// Reason is why there is no Raw, as one of wire's reasons. A key that has one beforehand is not read.
	Reason string

	// size is the value's length in Valkey while it is too long to have been read with the others.
	size int
	// probed is set once Valkey has been asked for the key.
	probed bool
	// watch is set if the key was read under one.
	watch *watch
}

// A Batch is the next part of the values that were given to Read.
type Batch struct {
	Values []Value
	// Bytes is about the size of the values.
	Bytes int

	source  *Source
	reading *reading
	// What Clear has yet to delete: outright, under the watches that it was read with, and by comparison.
	packs    []string
	watched  []*storedValues
	compared storedValues
}

// Read fills in the values, whose keys must be distinct, and emits them in order: a batch whenever it
// holds enough, and a last one that may be empty.
func (s *Source) Read(ctx context.Context, values []Value, emit func(*Batch) error) error {
	reading, err := s.order.begin(ctx, values)
	var emitted, held int
	for next := 0; err == nil && next < len(values); {
		if held >= fullBytes {
			if err := emit(&Batch{Values: values[emitted:next], Bytes: held, source: s, reading: reading}); err != nil {
				return err
			}
			emitted, held = next, 0
		}
		var n, size int
		n, size, err = s.readLeading(ctx, values[next:], batchBytes-held)
		next, held = next+n, held+size
	}
	if err == nil {
		return emit(&Batch{Values: values[emitted:], Bytes: held, source: s, reading: reading})
	}
	for _, v := range values[emitted:] {
		v.watch.drop()
	}
	s.order.abandon(reading, emitted)
	s.stopWatching()
	return err
}
