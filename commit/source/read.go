package source

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

// No reply from Valkey is larger than valkeyconn.ReplyBytes or one entry. Short values are read at the
// first asking; long ones are measured first, and read when a batch has room for them.
const (
	// probeKeys, a usual group, are asked for at once. They go in round trips of tripKeys, so that
	// Valkey answers one while another is decoded. From 2,000 commands on, the client would open a
	// connection for each.
	probeKeys = 6 * tripKeys
	tripKeys  = valkeyconn.ReplyBytes / headBytes
	// tripBytes is what a round trip of long values is filled to.
	tripBytes = 1 << 20
	// tripsAtOnce is low, since every busy goroutine delays those of queries and triggers.
	tripsAtOnce = 3
	// Valkey copies values under copiedBytes into a reply, and may evict keys to make room for v. So
	// values are taken to be that long until some have been seen.
	copiedBytes = 16 << 10
	// usualWeight is how many values the old mean counts as, when those of a new trip are averaged in.
	usualWeight = 64
	// Up to fewPacks share one reply between them, unmeasured, which saves an idle worker a round trip.
	fewPacks = 8
)

// readLeading finishes reading the first value and those after it that fit in so many bytes. It returns their
// number and size.
func (s *Source) readLeading(ctx context.Context, values []Value, bytes int) (n, size int, err error) {
	values = values[:min(len(values), probeKeys)]
	if !values[0].probed {
		trips := slices.Collect(slices.Chunk(values, tripKeys))
		if err := inParallel(ctx, trips, s.probe); err != nil {
			return 0, 0, err
		}
	}
	var trips [][]*Value
	for room := 0; n < len(values); n++ {
		v := &values[n]
		fits := n == 0 || size+v.size <= bytes
		if !v.probed || !fits {
			break
		}
		size += len(v.Raw) + v.size
		if v.size == 0 {
			continue
		}
		if v.size > room {
			trips, room = append(trips, nil), tripBytes
		}
		room -= v.size
		trips[len(trips)-1] = append(trips[len(trips)-1], v)
	}
	err = inParallel(ctx, trips, s.readMeasured)
	changed := slices.IndexFunc(values[:n], func(v Value) bool { return !v.probed })
	if changed >= 0 {
		n = changed
	}
	return n, size, err
}

func inParallel[T any](ctx context.Context, trips []T, do func(context.Context, T) error) error {
	if len(trips) == 1 {
		// A lone message is answered sooner without a switch to another goroutine and back.
		return do(ctx, trips[0])
	}
	var running errgroup.Group
	running.SetLimit(tripsAtOnce)
	for _, trip := range trips {
		running.Go(func() error { return do(ctx, trip) })
	}
	return running.Wait()
}

// probe reads the short values among the values, and the sizes of the long ones.
func (s *Source) probe(ctx context.Context, values []Value) (err error) {
	asked := make([]*Value, 0, len(values))
	for i := range values {
		if !values[i].probed && values[i].Reason == "" {
			asked = append(asked, &values[i])
		}
		values[i].probed = true
	}
	asked, packs := splitPacks(asked)
	if err := s.probePacks(ctx, packs); err != nil {
		return err
	}
	unread := asked
	if int(s.usualSize.Load())*len(asked) > valkeyconn.ReplyBytes/2 {
		unread, err = s.measure(ctx, unread)
	}
	err = cmp.Or(err, s.readHeads(ctx, s.readWatched(ctx, unread), headBytes))
	s.learnSizes(asked)
	return err
}

// probePacks reads a few packs at once, and only measures many.
func (s *Source) probePacks(ctx context.Context, packs []*Value) error {
	if len(packs) <= fewPacks {
		return s.readHeads(ctx, packs, valkeyconn.ReplyBytes/max(len(packs), 1))
	}
	empty, err := s.measure(ctx, packs)
	return cmp.Or(err, s.readHeads(ctx, empty, headBytes))
}

// splitPacks reuses the memory of values for the single keys.
func splitPacks(values []*Value) (single, packs []*Value) {
	single = values[:0]
	for _, v := range values {
		if v.Pack {
			packs = append(packs, v)
		} else {
			single = append(single, v)
		}
	}
	return single, packs
}

// learnSizes moves the usual size toward that of the values that were found.
func (s *Source) learnSizes(values []*Value) {
	total, n := usualWeight*s.usualSize.Load(), int64(usualWeight)
	for _, v := range values {
		if size := len(v.Raw) + v.size; size > 0 {
			total, n = total+int64(size), n+1
		}
	}
	s.usualSize.Store(total / n)
}

// readMeasured reads values whose sizes are known.
func (s *Source) readMeasured(ctx context.Context, values []*Value) error {
	single, packs := splitPacks(values)
	if len(single) > 0 && single[0].size <= valkeyconn.ReplyBytes {
		single = s.readWatched(ctx, single)
	}
	return s.readWhole(ctx, append(single, packs...))
}
