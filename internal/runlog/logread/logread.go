// Package logread answers the queries on the execution log: lists, search, trees, entries and counts.
package logread

import (
	"context"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"iter"
	"runtime"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// envelope is room in a reply for its field names and counts.
const envelope = 256

// A Reader answers queries on one log. It is safe for concurrent use.
type Reader struct {
	log       *runlog.Log
	maxReply  func() int
	outlines  outlineCache
	openWords runlog.WordCache

	// scans and searches each keep a core busy, and so take turns on a share of the cores.
	scans, searches *semaphore.Weighted
	// searchBudget is how long a search may take, and searchSlice how long it may hold one snapshot.
	searchBudget, searchSlice time.Duration
}

// New returns a Reader whose pages end before their JSON exceeds maxReply bytes.
func New(log *runlog.Log, maxReply func() int) *Reader {
	// The other half is left to intake and to cheap queries.
	cores := int64(min(max(runtime.GOMAXPROCS(0)/2, 1), 4))
	return &Reader{
		log: log, maxReply: maxReply,
		scans: semaphore.NewWeighted(cores), searches: semaphore.NewWeighted(cores),
		searchBudget: 2 * time.Second, searchSlice: 20 * time.Millisecond,
	}
}

// scanRuns waits for its turn, and calls fn with all the runs of one snapshot. They end early if ctx does.
func (r *Reader) scanRuns(ctx context.Context, fn func(*runlog.Snapshot, iter.Seq[*runlog.Summary])) error {
	if err := r.scans.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.scans.Release(1)
	return r.log.View(func(s *runlog.Snapshot) error {
		fn(s, func(yield func(*runlog.Summary) bool) {
			const checkEvery = 4096
			read := 0
			for run := range s.Runs() {
				read++
				if read%checkEvery == 0 && ctx.Err() != nil || !yield(run) {
					return
				}
			}
		})
		return ctx.Err()
	})
}

// Entry returns as much of an entry's bytes as fits a reply. They are masked unless the caller may see secrets.
func (r *Reader) Entry(ctx context.Context, req wire.EntryRequest) (chunk wire.EntryChunk, err error) {
	key, ok := wire.ParseKey(req.Key)
	if !ok {
		return chunk, wire.Errorf(wire.BadRequest, "key must be dag:log:<id>:exec or dag:log:<id>:n:<six digits>, not %q", req.Key)
	}
	err = r.log.View(func(s *runlog.Snapshot) error {
		var e runlog.Entry
		run := s.Run([]byte(key.ExecutionID))
		ok = run != nil
		if ok && run.Damaged {
			return store.Damagef("the summary of run %q fails its checksum; %s", run.ID, store.RepairAdvice)
		}
		if ok {
			e, ok = s.Entry(run, key.Seq)
		}
		if !ok {
			return wire.Errorf(wire.NotFound, "no entry is stored under %q", req.Key)
		}
		if req.Masked || !query.MayReveal(ctx) {
			chunk, err = r.chunkOf(newMaskedEntry(e), req.Offset)
		} else {
			chunk, err = r.chunkOf(entryBytes{e.Size, e.Bytes, e.Checksum}, req.Offset)
		}
		return err
	})
	return chunk, err
}

// entryBytes is an entry as one caller gets it.
type entryBytes struct {
	size     int
	read     func(offset, n int) []byte
	checksum func() uint32
}

// newMaskedEntry takes size and checksum from the masked bytes, since those of the stored ones would confirm a guess.
func newMaskedEntry(e runlog.Entry) entryBytes {
	masked := e.Masked()
	return entryBytes{
		size:     len(masked),
		read:     func(offset, n int) []byte { return masked[offset:min(offset+n, len(masked))] },
		checksum: func() uint32 { return crc32.ChecksumIEEE(masked) },
	}
}

func (r *Reader) chunkOf(e entryBytes, offset int) (chunk wire.EntryChunk, err error) {
	if offset < 0 || offset > e.size {
		return chunk, wire.Errorf(wire.BadRequest, "offset must be between 0 and the entry's size, %d, got %d", e.size, offset)
	}
	room := base64.StdEncoding.DecodedLen(max(4, r.maxReply()-envelope))
	chunk = wire.EntryChunk{Size: e.size, Data: append([]byte{}, e.read(offset, room)...)}
	if end := offset + len(chunk.Data); end < e.size {
		chunk.NextOffset = end
	}
	if len(chunk.Data) < e.size {
		chunk.Checksum = fmt.Sprintf("%08x", e.checksum())
	}
	return chunk, nil
}
