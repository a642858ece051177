package tally

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/runlog/logread"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A groupID is the hash of a workflow and the patterns of a failing node and its error.
type groupID uint64

const (
	// groupIDBytes are few enough to type, and enough that no two of a log's groups share an id.
	groupIDBytes = 6
	// otherGroup is no hash.
	otherGroup groupID = 1 << (8 * groupIDBytes)
)

func groupOf(workflow, node, message string) groupID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %s%s%s", len(workflow), len(node), workflow, node, message))
	return max(1, groupID(binary.BigEndian.Uint64(sum[:]))%otherGroup)
}

func (id groupID) key() string { return string(store.Uint64Key(uint64(id))) }

func (id groupID) String() string {
	if id == otherGroup {
		return wire.OtherFailures
	}
	return fmt.Sprintf("%0*x", 2*groupIDBytes, uint64(id))
}

func parseGroupID(text string) (groupID, error) {
	if text == wire.OtherFailures {
		return otherGroup, nil
	}
	n, err := strconv.ParseUint(text, 16, 8*groupIDBytes)
	if err != nil || len(text) != 2*groupIDBytes {
		return 0, wire.Errorf(wire.BadRequest,
			"the id of a failure group is %d hexadecimal digits, not %q", 2*groupIDBytes, wire.Clip(text, 40))
	}
	return groupID(n), nil
}

// describe finds a failed run's failure, and its patterns. Those are empty if damage hides the failure.
func describe(s *runlog.Snapshot, run *runlog.Summary) (failure *wire.TreeFailure, node, message string) {
	intact := s.Try(func() { failure = logread.Failure(s, run) })
	if !intact || failure == nil {
		return nil, "", ""
	}
	return failure, nodePattern(failure.Node, failure.ExecutionID), errorPattern(failure.Error, failure.ExecutionID)
}

// These are the most runs and bytes of a tree whose failures are looked for again at every write.
const (
	smallTreeRuns  = 200
	smallTreeBytes = 4 << 20
)

// A grouper puts the failed runs of one transaction into groups.
//
// A worker that is behind reads a run's close before its nodes, and a child's entries may come after its
// parent's. So a run is grouped when it closes, and moves to another group if a later write changes its
// failure. In a large tree that would take quadratic time, so there only the announcement of the run's
// own key counts, which follows those of its nodes.
type grouper struct {
	writer  *runlog.Writer
	changes changes
	// grouped has the runs that are in the right group, and parents those that may no longer be.
	grouped map[string]bool
	parents []string
}

func newGrouper(w *runlog.Writer) *grouper {
	return &grouper{writer: w, changes: changes{}, grouped: map[string]bool{}}
}

// add counts a run that has just closed as failed.
func (g *grouper) add(id []byte, at int64) {
	// Its summary has changed since if it was joined to another tree, and may say by now that it did not fail.
	if run := g.writer.Run(id); run != nil {
		g.group(run, at)
	}
}

func (g *grouper) reconsider(again runlog.FailedAgain) {
	if g.grouped[again.ID] {
		return
	}
	run := g.writer.Run([]byte(again.ID))
	switch {
	case run == nil || run.FailureGroup == 0:
	case string(run.Status) != wire.Failed:
		// It stays counted as it first closed, but is no example any more.
		g.writer.SetFailureGroup(run, 0, 0)
	case again.OwnKey || g.isInSmallTree(run):
		g.group(run, run.FailedAt)
	}
}

func (g *grouper) isInSmallTree(run *runlog.Summary) bool {
	tree := g.writer.StoredTree(run)
	return tree != nil && tree.Runs <= smallTreeRuns && tree.Bytes <= smallTreeBytes
}

// reconsiderParents climbs from each run that was grouped, since a failure is followed down through children.
func (g *grouper) reconsiderParents() {
	for i := 0; i < len(g.parents); i++ {
		g.reconsider(runlog.FailedAgain{ID: g.parents[i]})
	}
}

func (g *grouper) group(run *runlog.Summary, at int64) {
	g.grouped[string(run.ID)] = true
	if len(run.Parent) > 0 {
		g.parents = append(g.parents, string(run.Parent))
	}
	workflow := workflowName(string(run.Workflow))
	_, node, message := describe(g.writer.Snapshot, run)
	from, to := groupID(run.FailureGroup), groupOf(workflow, node, message)
	if from == to {
		return
	}
	if from != 0 {
		g.changes.row(at, from.key()).Total--
	}
	one := row{Tally: wire.Tally{Total: 1}, firstAt: at, lastAt: at, workflow: []byte(workflow)}
	g.changes.row(at, to.key()).add(&one)
	g.writer.SetFailureGroup(run, uint64(to), at)
}
