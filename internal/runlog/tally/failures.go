package tally

import (
	"cmp"
	"context"
	"encoding/binary"
	"math"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

const (
	// maxTextBytes bounds each text of a group in a reply. The run has the rest.
	maxTextBytes = 1000
	// exampleTries bounds the search for a run whose failure can be read.
	exampleTries = 10
)

// allDays covers every row of the scale of days.
var allDays = wire.TimeRange{Until: math.MaxInt32 * days.length.Milliseconds(), Step: wire.StepDay}

// Failures lists the groups that have a failure in a range.
func (r Reader) Failures(ctx context.Context, req wire.FailuresRequest) (list wire.Failures, err error) {
	_, limit, err := wire.Paging{Limit: req.Limit}.Window()
	if err != nil {
		return list, err
	}
	list.TimeRange, err = req.Resolve(r.Log.Now())
	if err != nil {
		return list, err
	}
	f := failureReader{Failures: &list, req: req, groups: map[groupID]*foundGroup{}}
	if err := f.wantIDs(); err != nil {
		return list, err
	}
	err = r.Log.View(func(s *runlog.Snapshot) error {
		f.snapshot, f.table = s, failureTable(s)
		f.countInRange()
		f.findFirstAndLast()
		return f.list(ctx, f.choose(limit))
	})
	return list, err
}

type failureReader struct {
	*wire.Failures
	req      wire.FailuresRequest
	snapshot *runlog.Snapshot
	table    table
	groups   map[groupID]*foundGroup
}

type foundGroup struct {
	id groupID
	// count is that of the range, and always has all that is kept.
	count  int
	always row
}

func (f *failureReader) wantIDs() error {
	if len(f.req.IDs) > wire.MaxLimit {
		return wire.Errorf(wire.BadRequest, "ids may name %d groups, not %d", wire.MaxLimit, len(f.req.IDs))
	}
	for _, text := range f.req.IDs {
		id, err := parseGroupID(text)
		if err != nil {
			return err
		}
		f.groups[id] = &foundGroup{id: id}
	}
	return nil
}

// eachRow passes over damaged rows. The row is overwritten by the next.
func (f *failureReader) eachRow(within wire.TimeRange, visit func(id groupID, step int, r *row)) {
	var r row
	for stored := range f.table.rows(within) {
		if _, ok := r.decodeCounts(stored.value); !ok {
			f.Partial = true
			continue
		}
		visit(groupID(binary.BigEndian.Uint64(stored.name)), stored.step, &r)
	}
}

func (f *failureReader) countInRange() {
	f.eachRow(f.TimeRange, func(id groupID, _ int, r *row) {
		f.Partial = f.Partial || id == otherGroup
		if f.groups[id] == nil && len(f.req.IDs) == 0 {
			f.groups[id] = &foundGroup{id: id}
		}
		if g := f.groups[id]; g != nil {
			g.count += r.Total
			g.always.add(r)
		}
	})
}

func (f *failureReader) findFirstAndLast() {
	f.eachRow(allDays, func(id groupID, _ int, r *row) {
		if g := f.groups[id]; g != nil {
			g.always.add(r)
		}
	})
}

func (f *failureReader) isNew(g *foundGroup) bool {
	return g.id != otherGroup && g.always.firstAt > f.snapshot.Now.Add(-wire.NewFailureAge).UnixMilli()
}

// choose returns the groups to list, in the order of wire.CompareFailureGroups.
func (f *failureReader) choose(limit int) (chosen []*foundGroup) {
	only := workflowName(f.req.Workflow)
	for _, g := range f.groups {
		if g.id == otherGroup {
			g.always.workflow = []byte(wire.OtherWorkflows)
		}
		if g.always.Total == 0 || only != "" && string(g.always.workflow) != only || f.req.OnlyNew && !f.isNew(g) {
			continue
		}
		chosen = append(chosen, g)
		if f.isNew(g) {
			f.NewCount++
		}
	}
	f.TotalCount = len(chosen)
	slices.SortFunc(chosen, func(a, b *foundGroup) int {
		return cmp.Or(b.count-a.count, cmp.Compare(b.always.lastAt, a.always.lastAt), cmp.Compare(a.id, b.id))
	})
	return chosen[:min(limit, len(chosen))]
}

func (f *failureReader) list(ctx context.Context, chosen []*foundGroup) error {
	f.Items = make([]wire.FailureGroup, len(chosen))
	trends := make(map[groupID][]int, len(chosen))
	for i, g := range chosen {
		trends[g.id] = make([]int, f.Steps())
		f.Items[i] = wire.FailureGroup{
			ID: g.id.String(), Workflow: string(g.always.workflow), Count: g.count, Trend: trends[g.id],
			FirstAt: g.always.firstAt, LastAt: g.always.lastAt, New: f.isNew(g),
		}
		f.addExample(&f.Items[i], g.id)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	f.eachRow(f.TimeRange, func(id groupID, step int, r *row) {
		if trend := trends[id]; trend != nil {
			trend[step] = r.Total
		}
	})
	return nil
}

func (f *failureReader) addExample(group *wire.FailureGroup, id groupID) {
	tries := 0
	for run := range f.snapshot.RunsOfFailureGroup(uint64(id)) {
		failure, node, message := describe(f.snapshot, run)
		if failure != nil {
			group.Node, group.Error = wire.Clip(node, maxTextBytes), wire.Clip(message, maxTextBytes)
			failure.Node, failure.Error = wire.Clip(failure.Node, maxTextBytes), wire.Clip(failure.Error, maxTextBytes)
			group.Example = &wire.FailureExample{ID: string(run.ID), At: run.FailedAt, Failure: *failure}
			return
		}
		tries++
		if tries == exampleTries {
			return
		}
	}
}
