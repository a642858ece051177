package logread

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/filter"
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
