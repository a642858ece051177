package logread

import (
	"bytes"
	"context"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/filter"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// maxSearchBytes bounds the text of a search.
const maxSearchBytes = 4 << 10

// A candidate is a run as a filter sees it.
type candidate struct {
	*runlog.Summary
	snapshot *runlog.Snapshot
}

var runFields = filter.Fields[candidate]{
	"id":                filter.Bytes(func(c candidate) []byte { return c.ID }),
	"workflow":          filter.Bytes(func(c candidate) []byte { return c.Workflow }),
	"status":            filter.Bytes(func(c candidate) []byte { return c.Status }),
	"parentExecutionId": filter.Bytes(func(c candidate) []byte { return c.Parent }),
	"startedAt":         filter.Number(func(c candidate) (int64, bool) { return c.StartedAt, true }),
	"endedAt":           filter.Number(func(c candidate) (int64, bool) { return c.EndedAt, c.HasEnd }),
	"durationMs":        filter.Number(func(c candidate) (int64, bool) { return duration(c.Summary) }),
	"stalled":           filter.Bool(func(c candidate) bool { return c.snapshot.Stalled(c.Summary) }),
	"labels":            filter.Keyed(func(c candidate, name string) ([]byte, bool) { return c.Label(name) }),
}

// duration is known once a run has both its times.
func duration(run *runlog.Summary) (ms int64, known bool) {
	return run.EndedAt - run.StartedAt, run.HasEnd && run.StartedAt != 0
}

// A listing counts the runs that match, and keeps those of one page.
type listing struct {
	page          wire.Page[wire.Run]
	offset, limit int
	// room is what is left of the reply, and itemLimit the most that one run may take.
	room, itemLimit int
}

func (l *listing) full() bool { return len(l.page.Items) == l.limit }

func (l *listing) add(s *runlog.Snapshot, summary *runlog.Summary) {
	if l.page.TotalCount++; l.page.TotalCount <= l.offset || l.full() {
		return
	}
	run := readRun(s, summary, l.itemLimit, "params")
	if l.room -= encodedSize(run); l.room < 0 && len(l.page.Items) > 0 {
		l.limit = len(l.page.Items)
		return
	}
	l.page.Items = append(l.page.Items, run)
}

// List returns one page of the runs that pass the filter and hold the searched text.
func (r *Reader) List(ctx context.Context, req wire.ListExecutionsRequest) (wire.Page[wire.Run], error) {
	offset, limit, err := req.Window()
	if err != nil {
		return wire.Page[wire.Run]{}, err
	}
	passes, err := runFields.Compile(req.Filter)
	if err != nil {
		return wire.Page[wire.Run]{}, err
	}
	room := r.maxReply() - envelope
	l := &listing{offset: offset, limit: limit, room: room, itemLimit: room / 3}
	l.page.Items = make([]wire.Run, 0, min(limit, wire.DefaultLimit))
	if req.Search != "" {
		err = r.search(ctx, req.Search, passes, l)
		return l.page, err
	}
	everything := filter.IsEmpty(req.Filter)
	err = r.log.View(func(s *runlog.Snapshot) error {
		for run := range s.Runs() {
			if everything && l.full() {
				l.page.TotalCount = s.RunCount()
				break
			}
			if passes(candidate{run, s}) {
				l.add(s, run)
			}
		}
		return nil
	})
	return l.page, err
}

// search reads through the log in many short snapshots, newest run first, until its time is up.
func (r *Reader) search(ctx context.Context, text string, passes filter.Predicate[candidate], l *listing) error {
	if len(text) > maxSearchBytes {
		return wire.Errorf(wire.BadRequest, "search may have %d bytes, got %d", maxSearchBytes, len(text))
	}
	if err := r.searches.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.searches.Release(1)
	scan := scan{needle: newNeedle(text), passes: passes, listing: l}
	for deadline := time.Now().Add(r.searchBudget); ctx.Err() == nil; {
		var done bool
		err := r.log.View(func(s *runlog.Snapshot) error {
			done = scan.advance(s, time.Now().Add(r.searchSlice))
			return nil
		})
		if l.page.Partial = !done; err != nil || done || time.Now().After(deadline) {
			return err
		}
	}
	return ctx.Err()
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
			if sc.unclocked += e.Size; from == wire.RunSeq && sc.needle.inText(run.ID) || sc.holds(e) {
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
	return sc.needle.inEntry(bytes.TrimPrefix(e.Whole(&sc.buffer), []byte(wire.EntryMagic)), fields)
}
