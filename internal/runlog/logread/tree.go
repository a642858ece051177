package logread

import (
	"cmp"
	"context"
	"math"
	"sort"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

const defaultRows = 1000

// Tree returns one page of a run's tree.
func (r *Reader) Tree(_ context.Context, req wire.TreeRequest) (tree wire.Tree, err error) {
	if err := checkTreeRequest(req); err != nil {
		return tree, err
	}
	after, err := parseCursor(req.Cursor, req.ID)
	if err != nil {
		return tree, err
	}
	err = r.log.View(func(s *runlog.Snapshot) error {
		root := s.Run([]byte(req.ID))
		if root == nil {
			return wire.Errorf(wire.NotFound, "there is no run %q; it was never logged, or retention has removed it", req.ID)
		}
		v := view{snapshot: s, limit: cmp.Or(req.Limit, defaultRows), maxReply: r.maxReply()}
		v.outline, v.lags = r.outlines.get(s, root, after != nil)
		tree, err = v.answer(req, after)
		if v.outdated {
			v.outline, v.lags = r.outlines.get(s, root, false)
			tree, err = v.answer(req, after)
		}
		return err
	})
	return tree, err
}

func checkTreeRequest(req wire.TreeRequest) error {
	switch {
	case req.ID == "":
		return wire.Errorf(wire.BadRequest, "id is required")
	case req.Limit < 0:
		return wire.Errorf(wire.BadRequest, "limit must not be negative, got %d", req.Limit)
	case req.Offset < 0:
		return wire.Errorf(wire.BadRequest, "offset must not be negative, got %d", req.Offset)
	case req.Cursor != "" && req.Offset != 0, req.At != nil && (req.Cursor != "" || req.Offset != 0):
		return wire.Errorf(wire.BadRequest, "give only one of cursor, offset and at")
	}
	return nil
}

// A view reads one tree in one snapshot.
type view struct {
	*outline
	snapshot        *runlog.Snapshot
	limit, maxReply int
	// lags is set if the outline was made from an earlier snapshot. outdated is set once a page finds
	// that the tree no longer matches it, and the page is then read again with a new outline.
	lags, outdated bool
}

// run returns a branch's summary. One that retention has just removed has no entries.
func (v *view) run(b *branch) *runlog.Summary {
	if run := v.snapshot.Run([]byte(b.id)); run != nil {
		return run
	}
	v.outdated = true
	return &runlog.Summary{ID: []byte(b.id)}
}

func (v *view) answer(req wire.TreeRequest, after path) (wire.Tree, error) {
	switch {
	case req.At != nil:
		return v.pageWith(*req.At)
	case req.Offset > 0:
		return v.pageFrom(req.Offset)
	}
	return v.pageAfter(after)
}

// pageWith starts at a multiple of the limit, unless that page ends before the row.
func (v *view) pageWith(at wire.RowRef) (wire.Tree, error) {
	b := v.branches[at.ExecutionID]
	found := b != nil && at.Seq >= 0 && at.Seq <= wire.MaxSeq
	if found {
		_, found = v.snapshot.Entry(v.run(b), at.Seq)
	}
	if !found {
		return wire.Tree{}, wire.Errorf(wire.NotFound, "the tree of %q has no node %d of a run %q", v.root.id, at.Seq, at.ExecutionID)
	}
	index := v.indexOf(b, at.Seq)
	tree, err := v.pageFrom(index - index%v.limit)
	if err != nil || index < tree.Offset+len(tree.Rows) {
		return tree, err
	}
	return v.pageFrom(index)
}

func (v *view) pageFrom(offset int) (wire.Tree, error) {
	offset = min(offset, v.root.rows)
	if offset == 0 {
		return v.pageAfter(nil)
	}
	return v.pageAfter(pathTo(v.rowAt(offset - 1)))
}

// pageAfter fills a page. If not even one row fits, it leaves out more of each run and row.
func (v *view) pageAfter(after path) (wire.Tree, error) {
	// A page of one row has the root twice, the row, its run, its child, and the failure.
	for _, itemLimit := range []int{math.MaxInt, v.maxReply / 8, v.maxReply / 32} {
		p := page{view: v, itemLimit: itemLimit}
		if p.fill(after) {
			return p.tree, nil
		}
	}
	return wire.Tree{}, wire.Errorf(wire.TooLarge, "not one row fits a message of %d bytes; raise the NATS server's max_payload", v.maxReply)
}

// rowsBefore counts the rows of a branch that come before the node with this seq.
func (v *view) rowsBefore(b *branch, run *runlog.Summary, seq int) int {
	return v.snapshot.NodesBelow(run, seq) + b.childRowsBefore(seq)
}

// indexOf counts the rows of the whole tree that come before a node.
func (v *view) indexOf(b *branch, seq int) int {
	index := b.depth
	for ; b != nil; b, seq = b.parent, b.via {
		index += v.rowsBefore(b, v.run(b), seq)
	}
	return index
}

// rowAt is the inverse of indexOf.
func (v *view) rowAt(index int) (b *branch, seq int) {
	for b = v.root; ; {
		run := v.run(b)
		last, _ := v.snapshot.Last(run, pastRun, runlog.Any)
		unused := last.Seq + 1 - run.Nodes
		seq = sort.Search(last.Seq, func(seq int) bool {
			// The store is asked only where the unused numbers could tip the answer.
			atMost := seq + 1 + b.childRowsBefore(seq+1)
			return atMost > index && (atMost-unused > index || v.rowsBefore(b, run, seq+1) > index)
		})
		child := b.linkAt(seq).child
		index -= v.rowsBefore(b, run, seq) + 1
		if index < 0 || child == nil {
			return b, seq
		}
		b = child
	}
}

// currentNode returns the last open node of an open root, followed down through open children.
func (v *view) currentNode(itemLimit int) (row wire.Row, found bool) {
	var deepest runlog.Entry
	var id string
	// A child that was already shown is followed too, so there may be a circle.
	seen := map[*branch]bool{}
	for b := v.root; b != nil && !seen[b]; b = v.branches[b.linkAt(deepest.Seq).childID] {
		run := v.run(b)
		if !run.Open() {
			break
		}
		e, ok := v.snapshot.Last(run, pastRun, runlog.Open)
		if !ok {
			break
		}
		deepest, id, seen[b] = e, b.id, true
	}
	if id == "" {
		return row, false
	}
	return readRow(id, deepest, itemLimit), true
}
