package logread

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// maxDepth is the depth of the deepest rows that a tree shows.
const maxDepth = 64

// An outline is the shape of a tree: which run hangs under which node, and how many rows each has.
// It holds nothing of its snapshot, and never changes.
type outline struct {
	root *branch
	// branches holds the runs in the tree, and nil for each that a node names but that is not shown.
	branches map[string]*branch
	// adopted are the runs that do not name the run above them as their parent, which retention may
	// therefore remove without it.
	adopted []string
	// failure is found once, since that may read every node of a run.
	failure *wire.TreeFailure
	// cost is the number of nodes that were read to make it.
	cost int
}

// A branch is one run of a tree.
type branch struct {
	id     string
	depth  int
	parent *branch
	// via is the seq of the parent's node that delegates to it.
	via int
	// rows counts its nodes and all below them.
	rows  int
	links []link
}

// A link is a node that delegates. It has a child, or a reason why that is not shown.
type link struct {
	seq     int
	childID string
	// paired says that the child names the node, and not the node its child.
	paired      bool
	child       *branch
	childFailed bool
	// notShown is the row's Link: why the child is not shown beneath it.
	notShown string
	// rowsBelow counts the rows below this link and the earlier ones of its run.
	rowsBelow int
}

func newOutline(s *runlog.Snapshot, root *runlog.Summary) *outline {
	o := &outline{root: &branch{id: string(root.ID)}, branches: map[string]*branch{}}
	o.grow(s, o.root, root)
	o.failure = o.findFailure(s, root)
	return o
}

func (o *outline) grow(s *runlog.Snapshot, b *branch, run *runlog.Summary) {
	o.branches[b.id], o.cost = b, o.cost+run.Links
	b.links = linksOf(s, run)
	for i := range b.links {
		l := &b.links[i]
		child := s.Run([]byte(l.childID))
		l.childFailed = child != nil && hasFailed(child)
		switch {
		case o.branches[l.childID] != nil:
			l.notShown = wire.LinkCycle
		case child == nil && s.WasRemoved(run, []byte(l.childID)):
			l.notShown, o.branches[l.childID] = wire.LinkRemoved, nil
		case child == nil:
			l.notShown, o.branches[l.childID] = wire.LinkMissing, nil
		default:
			if string(child.Parent) != b.id {
				o.adopted = append(o.adopted, l.childID)
			}
			if b.depth == maxDepth {
				l.notShown, o.branches[l.childID] = wire.LinkTooDeep, nil
				break
			}
			l.child = &branch{id: l.childID, depth: b.depth + 1, parent: b, via: l.seq}
			o.grow(s, l.child, child)
			b.rows += l.child.rows
		}
		l.rowsBelow = b.rows
	}
	b.rows += run.Nodes
}

// linksOf returns the nodes of a run that delegate, by seq.
func linksOf(s *runlog.Snapshot, run *runlog.Summary) (links []link) {
	if run.Links == 0 {
		return nil
	}
	buffer := blockBuffers.Get().(*[]byte)
	defer blockBuffers.Put(buffer)
	var unpaired []openSub
	for e := range s.Entries(run, 0, runlog.Link) {
		switch row := readRow("", e.Using(buffer), math.MaxInt); {
		case row.ChildExecutionID != "":
			links = append(links, link{seq: e.Seq, childID: row.ChildExecutionID})
		case row.Kind == wire.KindSub && e.Flags&runlog.Open != 0:
			unpaired = append(unpaired, openSub{e.Seq, row.Node, row.StartedAt})
		}
	}
	if len(unpaired) > 0 {
		links = append(links, pair(unpaired, unlinkedChildren(s, run, links))...)
		slices.SortFunc(links, func(a, b link) int { return a.seq - b.seq })
	}
	return links
}

// An openSub is a node that delegates, and will name its child only when it closes.
type openSub struct {
	seq       int
	name      string
	startedAt int64
}

// unlinkedChildren returns the runs that name this one as their parent and that no link names, in start order.
func unlinkedChildren(s *runlog.Snapshot, run *runlog.Summary, links []link) (children []*runlog.Summary) {
	linked := make(map[string]bool, len(links))
	for _, l := range links {
		linked[l.childID] = true
	}
	for child := range s.Children(run.ID) {
		if !linked[string(child.ID)] {
			children = append(children, child)
		}
	}
	slices.SortStableFunc(children, func(a, b *runlog.Summary) int { return cmp.Compare(a.StartedAt, b.StartedAt) })
	return children
}

// pair finds the children of open nodes. A child's parentSeq decides, and of several with the same
// the latest attempt counts. The other children and nodes pair by name, in start order.
func pair(nodes []openSub, children []*runlog.Summary) (links []link) {
	bySeq, byName := map[int]*runlog.Summary{}, map[string][]*runlog.Summary{}
	for _, child := range children {
		if child.ParentSeq != runlog.NoSeq {
			bySeq[child.ParentSeq] = child
		} else if name := string(child.ParentNode); name != "" {
			byName[name] = append(byName[name], child)
		}
	}
	slices.SortStableFunc(nodes, func(a, b openSub) int { return cmp.Compare(a.startedAt, b.startedAt) })
	namesakes := map[string][]int{}
	for _, node := range nodes {
		if child := bySeq[node.seq]; child != nil {
			links = append(links, link{seq: node.seq, childID: string(child.ID), paired: true})
		} else {
			namesakes[node.name] = append(namesakes[node.name], node.seq)
		}
	}
	for name, seqs := range namesakes {
		// Children too many are first taken to be finished ones whose own nodes were lost.
		surplus := len(byName[name]) - len(seqs)
		for _, child := range byName[name] {
			if surplus > 0 && !child.Open() {
				surplus--
			} else if len(seqs) > 0 {
				links, seqs = append(links, link{seq: seqs[0], childID: string(child.ID), paired: true}), seqs[1:]
			}
		}
	}
	return links
}

// linksBefore counts the branch's links below a seq.
func (b *branch) linksBefore(seq int) int {
	return sort.Search(len(b.links), func(i int) bool { return b.links[i].seq >= seq })
}

// linkAt returns a node's link, which is empty if the node does not delegate.
func (b *branch) linkAt(seq int) link {
	if i := b.linksBefore(seq); i < len(b.links) && b.links[i].seq == seq {
		return b.links[i]
	}
	return link{}
}

// childRowsBefore counts the rows that hang below the branch's nodes before a seq.
func (b *branch) childRowsBefore(seq int) int {
	if n := b.linksBefore(seq); n > 0 {
		return b.links[n-1].rowsBelow
	}
	return 0
}
