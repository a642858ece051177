// Package analysis works on trees as the queries return them, so that the CLI and the console share
// it: whole trees, self time and critical path, the difference of two runs, and exports.
package analysis

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query/filter"
)

// A Source answers the log's queries, over NATS or inside the worker.
type Source struct {
	Tree  func(context.Context, wire.TreeRequest) (wire.Tree, error)
	Entry func(context.Context, wire.EntryRequest) (wire.EntryChunk, error)
	List  func(context.Context, wire.ListExecutionsRequest) (wire.Page[wire.Run], error)
}

// pageRows is more than a message usually holds, so that each page is a full one.
const pageRows = 5000

// EachPage calls visit with every page of a run's tree, in order. It holds one page at a time.
func (s Source) EachPage(ctx context.Context, id string, visit func(wire.Tree) error) error {
	for page, err := range wire.TreePages(ctx, s.Tree, wire.TreeRequest{ID: id, Limit: pageRows}) {
		if err != nil {
			return err
		}
		if err := visit(page); err != nil {
			return err
		}
	}
	return nil
}

// WholeTree returns a run's tree as one page that holds every row and each run once.
func (s Source) WholeTree(ctx context.Context, id string) (wire.Tree, error) {
	var whole gathered
	rows := []wire.Row{}
	err := s.EachPage(ctx, id, func(page wire.Tree) error {
		whole.add(page)
		rows = append(rows, page.Rows...)
		return nil
	})
	whole.Rows = rows
	return whole.Tree, err
}

// gathered is all of a tree but its rows, as the latest pages tell it.
type gathered struct {
	wire.Tree
	// indexOf finds a run in Executions by its id.
	indexOf map[string]int
}

func (g *gathered) add(page wire.Tree) {
	if g.indexOf == nil {
		g.indexOf = map[string]int{}
	}
	g.Execution, g.Failure, g.Current = page.Execution, page.Failure, page.Current
	g.TotalRows += len(page.Rows)
	for _, run := range page.Executions {
		if i, seen := g.indexOf[run.ID]; seen {
			g.Executions[i] = run
		} else {
			g.indexOf[run.ID] = len(g.Executions)
			g.Executions = append(g.Executions, run)
		}
	}
}

// WholeEntry returns the whole entry under a key, with its secrets masked whoever asks.
func (s Source) WholeEntry(ctx context.Context, key string) ([]byte, error) {
	masked := func(ctx context.Context, req wire.EntryRequest) (wire.EntryChunk, error) {
		req.Masked = true
		return s.Entry(ctx, req)
	}
	return wire.WholeEntry(ctx, masked, key)
}

// WholeRun returns a run with its omitted fields fetched.
func (s Source) WholeRun(ctx context.Context, run wire.Run) (wire.Run, error) {
	if len(run.Omitted) == 0 {
		return run, nil
	}
	entry, err := s.WholeEntry(ctx, wire.RunKey(run.ID).String())
	whole := wire.ReadRun(run.ID, bytes.TrimPrefix(entry, []byte(wire.EntryMagic)))
	whole.Stalled, whole.Faults = run.Stalled, run.Faults
	return whole, err
}

// WholeRow returns a row with its omitted fields fetched.
func (s Source) WholeRow(ctx context.Context, row wire.Row) (wire.Row, error) {
	if len(row.Omitted) == 0 {
		return row, nil
	}
	entry, err := s.WholeEntry(ctx, row.Key().String())
	whole := wire.ReadRow(row.Key(), bytes.TrimPrefix(entry, []byte(wire.EntryMagic)))
	whole.Depth, whole.Interrupted, whole.GapBefore = row.Depth, row.Interrupted, row.GapBefore
	whole.Link, whole.PairedChild = row.Link, row.PairedChild
	whole.RemovedBefore, whole.Faults = row.RemovedBefore, row.Faults
	return whole, err
}

// LastGood returns the run to compare another with: the last done run of its workflow that started
// no later than it, else the newest done one. With neither, the error is a not_found.
func (s Source) LastGood(ctx context.Context, run wire.Run) (wire.Run, error) {
	if run.Workflow == "" {
		return wire.Run{}, wire.Errorf(wire.NotFound,
			"run %q names no workflow, so there is no good run to compare it with", run.ID)
	}
	good := filter.And(
		filter.Where("workflow", "eq", run.Workflow),
		filter.Where("status", "eq", wire.Done),
		filter.Where("id", "notEq", run.ID),
	)
	goodAndEarlier := filter.And(good, filter.Where("startedAt", "lte", run.StartedAt))
	for _, wanted := range []json.RawMessage{goodAndEarlier, good} {
		page, err := s.List(ctx, wire.ListExecutionsRequest{Paging: wire.Paging{Limit: new(1)}, Filter: wanted})
		if err != nil {
			return wire.Run{}, err
		}
		if len(page.Items) > 0 {
			return page.Items[0], nil
		}
	}
	return wire.Run{}, wire.Errorf(wire.NotFound,
		"no other run of %s that is done is retained, so there is none to compare %q with", run.Workflow, run.ID)
}

// RunsByID indexes the runs that a page touches.
func RunsByID(tree wire.Tree) map[string]*wire.Run {
	runs := make(map[string]*wire.Run, len(tree.Executions))
	for i := range tree.Executions {
		runs[tree.Executions[i].ID] = &tree.Executions[i]
	}
	return runs
}

// none stands for a row that is not there.
const none = -1

// children lists the rows straight below each row. The last list, after those of the rows, is the root's.
func children(rows int, depth func(row int) int) [][]int {
	below := make([][]int, rows+1)
	var path []int
	for i := range rows {
		for len(path) > 0 && depth(path[len(path)-1]) >= depth(i) {
			path = path[:len(path)-1]
		}
		parent := rows
		if len(path) > 0 {
			parent = path[len(path)-1]
		}
		below[parent], path = append(below[parent], i), append(path, i)
	}
	return below
}
