package commit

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
	// Valkey copies values under copiedBytes into a reply, and may evict keys to make room for it. So
	// values are taken to be that long until some have been seen.
	copiedBytes = 16 << 10
	// usualWeight is how many values the usual size counts for against those of the latest trip.
	usualWeight = 64
)

// read finishes reading one or more leading items, and returns their number and size.
func (f *Feed) read(ctx context.Context, items []item) (n, size int, err error) {
	items = items[:min(len(items), probeKeys)]
	if !items[0].probed {
		if err := inParallel(ctx, slices.Collect(slices.Chunk(items, tripKeys)), f.probe); err != nil {
			return 0, 0, err
		}
	}
	var trips [][]*item
	for room := 0; n < len(items) && items[n].probed && (n == 0 || size+items[n].size <= batchBytes); n++ {
		it := &items[n]
		if size += len(it.Raw) + it.size; it.size == 0 {
			continue
		}
		if room -= it.size; room < 0 {
			trips, room = append(trips, nil), tripBytes-it.size
		}
		trips[len(trips)-1] = append(trips[len(trips)-1], it)
	}
	err = inParallel(ctx, trips, f.readMeasured)
	if changed := slices.IndexFunc(items[:n], func(it item) bool { return !it.probed }); changed >= 0 {
		n = changed
	}
	return n, size, err
}

func inParallel[T any](ctx context.Context, trips []T, do func(context.Context, T) error) error {
	if len(trips) == 1 {
		// This spares a lone message two hand-overs.
		return do(ctx, trips[0])
	}
	var running errgroup.Group
	running.SetLimit(tripsAtOnce)
	for _, trip := range trips {
		running.Go(func() error { return do(ctx, trip) })
	}
	return running.Wait()
}

// probe reads the short values among the items, and the sizes of the long ones.
func (f *Feed) probe(ctx context.Context, items []item) (err error) {
	asked := make([]*item, 0, len(items))
	for i := range items {
		if !items[i].probed && items[i].reason == "" {
			asked = append(asked, &items[i])
		}
		items[i].probed = true
	}
	unread := asked
	if int(f.usualSize.Load())*len(asked) > valkeyconn.ReplyBytes/2 {
		unread, err = f.measure(ctx, unread)
	}
	err = cmp.Or(err, f.readHeads(ctx, f.readWatched(ctx, unread)))
	f.learnSizes(asked)
	return err
}

// learnSizes moves the usual size toward that of the values that were found.
func (f *Feed) learnSizes(items []*item) {
	total, n := usualWeight*f.usualSize.Load(), int64(usualWeight)
	for _, it := range items {
		if size := len(it.Raw) + it.size; size > 0 {
			total, n = total+int64(size), n+1
		}
	}
	f.usualSize.Store(total / n)
}

// readMeasured reads values whose sizes are known.
func (f *Feed) readMeasured(ctx context.Context, items []*item) error {
	if items[0].size <= valkeyconn.ReplyBytes {
		items = f.readWatched(ctx, items)
	}
	return f.readWhole(ctx, items)
}
