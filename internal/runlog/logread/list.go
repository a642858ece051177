package logread

import (
	"context"
	"encoding/json"
	"iter"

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
	"status":            filter.Spelled(func(c candidate) []byte { return c.Status }, wire.NormalState),
	"parentExecutionId": filter.Bytes(func(c candidate) []byte { return c.Parent }),
	"startedAt":         filter.Number(func(c candidate) (int64, bool) { return c.StartedAt, true }),
	"endedAt":           filter.Number(func(c candidate) (int64, bool) { return c.EndedAt, c.HasEnd }),
	"durationMs":        filter.Number(func(c candidate) (int64, bool) { return c.Duration() }),
	"stalled":           filter.Bool(func(c candidate) bool { return c.snapshot.Stalled(c.Summary) }),
	"labels":            filter.Keyed(func(c candidate, name string) ([]byte, bool) { return c.snapshot.Label(c.Summary, name) }),
}

// maxCheapOffset is how many runs a list may pass over and still count as cheap.
const maxCheapOffset = 5000

// ListLane is the lane for a list, by how much of the log it has to read.
func ListLane(req wire.ListExecutionsRequest) query.Lane {
	switch {
	case req.Search != "":
		return query.Search
	case req.Words != "" || !filter.IsEmpty(req.Filter) || req.Offset > maxCheapOffset:
		return query.Scan
	}
	return query.Cheap
}

// List returns one page of the runs that pass the filter and hold the searched text.
func (r *Reader) List(ctx context.Context, req wire.ListExecutionsRequest) (wire.Page[wire.Run], error) {
	plan, err := PlanList(req)
	if err != nil {
		return wire.Page[wire.Run]{}, err
	}
	var end PageEnd
	var last []byte
	items := make([]wire.Run, 0, min(plan.Limit, wire.DefaultLimit))
	room := r.PageRoom()
	left := room
	take := func(s *runlog.Snapshot, summary *runlog.Summary) bool {
		if len(items) == plan.Limit {
			end.More = true
			return false
		}
		if end.Passed >= plan.Offset {
			run := readListed(s, summary, room)
			left -= encodedSize(run)
			if left < 0 && len(items) > 0 {
				end.More = true
				return false
			}
			items, last = append(items, run), appendSortKey(last[:0], summary)
		}
		end.Passed++
		return true
	}
	tally, err := r.match(ctx, plan.Select(req), take)
	end.Last = SortKey(last)
	page := plan.Page(tally, end)
	page.Items = items
	return page, err
}

// A Selection is the runs that pass a filter and hold a text, from a position on.
type Selection struct {
	Filter json.RawMessage `json:"filter,omitempty"`
	Words  string          `json:"words,omitempty"`
	Search string          `json:"search,omitempty"`
	From   Position        `json:"from,omitzero"`
	// Counted lets a search end as soon as no more runs are wanted.
	Counted bool `json:"counted,omitempty"`
}

// A listing counts the runs that match, and hands them to take until that wants no more.
type listing struct {
	Tally
	take func(*runlog.Snapshot, *runlog.Summary) (more bool)
	full bool
}

func (l *listing) add(s *runlog.Snapshot, run *runlog.Summary) {
	l.Total++
	l.full = l.full || !l.take(s, run)
}

// match hands the selected runs to take, newest first.
func (r *Reader) match(
	ctx context.Context, selected Selection, take func(*runlog.Snapshot, *runlog.Summary) bool,
) (Tally, error) {
	where, err := runFields.Parse(selected.Filter)
	if err != nil {
		return Tally{}, err
	}
	l := &listing{take: take}
	switch {
	case selected.Search != "":
		err = r.search(ctx, selected, where.Passes, l)
	case selected.Words == "" && filter.IsEmpty(selected.Filter):
		err = r.listAll(selected.From, l)
		return l.Tally, err
	default:
		var answered bool
		answered, err = r.lookUp(ctx, selected, where, l)
		if err == nil && !answered {
			err = r.listByScan(ctx, selected.From, where.Passes, l)
		}
	}
	l.Damaged = r.log.DB.HasDamagedRows()
	return l.Tally, err
}

func (r *Reader) listAll(from Position, l *listing) error {
	return r.log.View(func(s *runlog.Snapshot) error {
		for run := range from.runs(s) {
			if !l.take(s, run) {
				break
			}
		}
		l.Total = s.RunCount()
		return nil
	})
}

func (r *Reader) listByScan(ctx context.Context, from Position, passes filter.Predicate[candidate], l *listing) error {
	return r.scanRuns(ctx, func(s *runlog.Snapshot, runs iter.Seq[*runlog.Summary]) {
		for run := range runs {
			switch {
			case !passes(candidate{run, s}):
			case from.isBehind(run):
				l.Total++
			default:
				l.add(s, run)
			}
		}
	})
}
