package logread

import (
	"bytes"
	"context"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query/filter"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// maxSearchBytes bounds the text of a search.
const maxSearchBytes = 4 << 10

// search reads through the log in many short snapshots, newest run first, until its time is up.
func (r *Reader) search(ctx context.Context, text string, passes filter.Predicate[candidate], l *listing) error {
	if len(text) > maxSearchBytes {
		return wire.Errorf(wire.BadRequest, "search may have %d bytes, got %d", maxSearchBytes, len(text))
	}
	scan := scan{needle: newNeedle(text), passes: passes, listing: l}
	for deadline := time.Now().Add(r.searchBudget); ctx.Err() == nil; {
		done, err := r.searchOneSlice(ctx, &scan)
		if l.partial = !done; err != nil || done || time.Now().After(deadline) {
			return err
		}
	}
	return ctx.Err()
}

// searchOneSlice searches for one slice of time. Searches queue for each, so that a quick one passes slow
// ones and none waits out the budgets of others.
func (r *Reader) searchOneSlice(ctx context.Context, sc *scan) (done bool, err error) {
	if err := r.searches.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer r.searches.Release(1)
	err = r.log.View(func(s *runlog.Snapshot) error {
		done = sc.advance(s, time.Now().Add(r.searchSlice))
		return nil
	})
	return done, err
}

// A scan is a search under way.
type scan struct {
	needle  *needle
	passes  filter.Predicate[candidate]
	listing *listing
	buffer  []byte
	// unclocked is the bytes read since the clock was last looked at.
	unclocked int

	// The entry at which the scan goes on. id is nil at the start.
	startedAt int64
	id        []byte
	seq       int
}

// clockEvery is how many bytes a scan reads between two looks at the clock.
const clockEvery = 64 << 10

// advance searches until the given time, and reports whether it has reached the end.
func (sc *scan) advance(s *runlog.Snapshot, until time.Time) (done bool) {
	runs := s.Runs()
	if sc.id != nil {
		runs = s.RunsFrom(sc.startedAt, sc.id)
	}
	for run := range runs {
		if !sc.passes(candidate{run, s}) {
			continue
		}
		from := wire.RunSeq
		if bytes.Equal(run.ID, sc.id) {
			from = sc.seq
		}
		for e := range s.Entries(run, from, runlog.Any) {
			if sc.unclocked >= clockEvery {
				if sc.unclocked = 0; time.Now().After(until) {
					sc.startedAt, sc.id, sc.seq = run.StartedAt, bytes.Clone(run.ID), e.Seq
					return false
				}
			}
			sc.unclocked += e.Size
			if isFirst := from == wire.RunSeq; isFirst && sc.needle.inText(run.ID) || sc.holds(e) {
				sc.listing.add(s, run)
				break
			}
			from = e.Seq + 1
		}
	}
	return true
}

func (sc *scan) holds(e runlog.Entry) bool {
	fields := searchedInNode
	if e.Seq == wire.RunSeq {
		fields = searchedInRun
	}
	whole := e.Using(&sc.buffer).Bytes(0, e.Size)
	return sc.needle.inEntry(bytes.TrimPrefix(whole, []byte(wire.EntryMagic)), fields)
}
