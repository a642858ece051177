package logread

import (
	"context"
	"encoding/json"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/query/filter"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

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

// maxCheapOffset is how many runs a list may pass over and still count as cheap.
const maxCheapOffset = 5000

// ListLane is the lane for a list, by how much of the log it has to read.
func ListLane(req wire.ListExecutionsRequest) query.Lane {
	switch {
	case req.Search != "":
		return query.Search
	case !filter.IsEmpty(req.Filter) || req.Offset > maxCheapOffset:
		return query.Scan
	}
	return query.Cheap
}

// List returns one page of the runs that pass the filter and hold the searched text.
func (r *Reader) List(ctx context.Context, req wire.ListExecutionsRequest) (page wire.Page[wire.Run], err error) {
	offset, limit, err := req.Window()
	if err != nil {
		return page, err
	}
	page.Items = make([]wire.Run, 0, min(limit, wire.DefaultLimit))
	room := r.PageRoom()
	left := room
	page.TotalCount, page.Partial, err = r.match(ctx, req.Filter, req.Search, func(s *runlog.Snapshot, summary *runlog.Summary) bool {
		offset--
		if offset >= 0 || limit == 0 {
			return limit > 0
		}
		run := readListed(s, summary, room)
		left -= encodedSize(run)
		if left < 0 && len(page.Items) > 0 {
			return false
		}
		page.Items = append(page.Items, run)
		return len(page.Items) < limit
	})
	return page, err
}

// A listing counts the runs that match, and hands them to take until that wants no more.
type listing struct {
	take  func(*runlog.Snapshot, *runlog.Summary) (more bool)
	total int
	full  bool
	// partial says that a search ran out of time.
	partial bool
}

func (l *listing) add(s *runlog.Snapshot, run *runlog.Summary) {
	l.total++
	l.full = l.full || !l.take(s, run)
}

// match makes a listing of the runs that pass the filter and hold the text, newest first.
func (r *Reader) match(ctx context.Context, conditions json.RawMessage, text string,
	take func(*runlog.Snapshot, *runlog.Summary) bool,
) (total int, partial bool, err error) {
	passes, err := runFields.Compile(conditions)
	if err != nil {
		return 0, false, err
	}
	l := &listing{take: take}
	if text != "" {
		err = r.search(ctx, text, passes, l)
		return l.total, l.partial, err
	}
	everything := filter.IsEmpty(conditions)
	err = r.log.View(func(s *runlog.Snapshot) error {
		for run := range s.Runs() {
			if everything && l.full {
				l.total = s.RunCount()
				break
			}
			if passes(candidate{run, s}) {
				l.add(s, run)
			}
		}
		return nil
	})
	return l.total, false, err
}
