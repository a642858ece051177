package logread

import (
	"encoding/base64"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// A page is a tree's reply in the making.
type page struct {
	*view
	tree wire.Tree
	// room is what is left of the reply, and itemLimit the most that one run or row may take.
	room, itemLimit int
	// listed holds the runs that are in Executions.
	listed map[*branch]bool
	last   *branch
}

// fill adds the rows that follow a path. It reports false if the reply has no room for any.
func (p *page) fill(after path) bool {
	root := readRun(p.snapshot, p.run(p.root), p.itemLimit)
	p.tree = wire.Tree{
		Execution: root, Executions: []wire.Run{root}, TotalRows: p.root.rows,
		Rows: make([]wire.Row, 0, min(p.limit, p.root.rows, defaultRows)),
	}
	p.listed = map[*branch]bool{p.root: true}
	cursorRoom := base64.RawURLEncoding.EncodedLen(min(len(p.branches), maxDepth+1) * stepBytes)
	p.room = p.maxReply - envelope - cursorRoom - 2*encodedSize(root) - p.addFailureOrCurrent()

	ended := p.walk(p.root, after)
	if len(p.tree.Rows) == 0 && (!ended || p.room < 0) {
		return false
	}
	if !ended {
		p.tree.NextCursor = pathTo(p.last, p.tree.Rows[len(p.tree.Rows)-1].Seq).cursor()
	} else if p.lags {
		// The last page must give the true totalRows, so it is read again with a current outline.
		p.outdated = true
	}
	if len(p.tree.Rows) == 0 {
		p.tree.Offset = p.root.rows
	} else if first := &p.tree.Rows[0]; after != nil {
		p.tree.Offset = p.indexOf(p.branches[first.ExecutionID], first.Seq)
	}
	return true
}

// addFailureOrCurrent names the failure of a failed run or the current node of an open one, and returns the room that takes.
func (p *page) addFailureOrCurrent() int {
	if p.failure != nil {
		// An escape takes up to six bytes, and the node's name needs room as well.
		failure, limit := *p.failure, p.itemLimit/12
		failure.Node, failure.Error = wire.Clip(failure.Node, limit), wire.Clip(failure.Error, limit)
		p.tree.Failure = &failure
		return encodedSize(failure)
	}
	row, found := p.currentNode(p.itemLimit)
	if !found {
		return 0
	}
	p.tree.Current = &wire.TreeCurrent{ExecutionID: row.ExecutionID, Seq: row.Seq, Node: row.Node, StartedAt: row.StartedAt}
	if row.State == wire.Waiting {
		p.tree.Current.Waiting, p.tree.Current.WakeAt = true, row.WakeAt
	}
	encoded, _ := wire.Encode(p.tree.Current)
	return len(encoded)
}

// walk adds the rows of a branch that follow a path, and reports whether all of them fitted.
// If another run now hangs where the path leads, that one is shown from its start.
func (p *page) walk(b *branch, after path) bool {
	if b == nil {
		return true
	}
	from := 0
	if len(after) > 0 && after[0].run == runSum(b.id) {
		if !p.walk(b.linkAt(after[0].seq).child, after[1:]) {
			return false
		}
		from = after[0].seq + 1
	}
	run, buffer := p.run(b), blockBuffers.Get().(*[]byte)
	defer blockBuffers.Put(buffer)
	for e := range p.snapshot.Entries(run, from, runlog.Any) {
		if len(p.tree.Rows) == p.limit {
			return false
		}
		row, l := readRow(b.id, e.Using(buffer), p.itemLimit), b.linkAt(e.Seq)
		row.Depth, row.Link = b.depth, l.notShown
		row.Interrupted = e.Flags&runlog.Open != 0 && !run.Open()
		firstAbsent := max(from, 1)
		row.RemovedBefore = max(0, min(e.Seq, run.RemovedBelow)-firstAbsent)
		row.GapBefore, from = max(0, e.Seq-firstAbsent)-row.RemovedBefore, e.Seq+1
		if l.paired {
			row.PairedChild = l.childID
		}
		if p.lags && row.Child() != l.childID {
			p.outdated = true
		}
		if !p.add(row, b, l.child) || !p.walk(l.child, nil) {
			return false
		}
	}
	return true
}

// add appends a row, with its run and its child unless they are listed, if all of that fits.
func (p *page) add(row wire.Row, b, child *branch) bool {
	runs, size := p.tree.Executions, encodedSize(row)
	for _, touched := range [...]*branch{b, child} {
		if touched != nil && !p.listed[touched] {
			run := readRun(p.snapshot, p.run(touched), p.itemLimit)
			runs, size, p.listed[touched] = append(runs, run), size+encodedSize(run), true
		}
	}
	if size > p.room {
		return false
	}
	p.tree.Rows, p.tree.Executions, p.room, p.last = append(p.tree.Rows, row), runs, p.room-size, b
	return true
}
