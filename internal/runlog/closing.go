package runlog

import (
	"bytes"
	"iter"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// This file is what the work that follows a run's close needs of the log. Package tally lays out the counts.
var (
	workflowCountsBucket = []byte("workflow-counts")
	failureCountsBucket  = []byte("failure-counts")
	failedBucket         = []byte("failed") // failure group, FailedAt, id
)

// FailedAgain is a write to a run that was in a failure group already.
type FailedAgain struct {
	ID string
	// OwnKey says that the run's own key was announced, and not only nodes.
	OwnKey bool
}

// WorkflowCounts is the bucket of the closed runs' counts by workflow.
func (s *Snapshot) WorkflowCounts() store.Bucket { return s.bucket(workflowCountsBucket) }

// FailureCounts is the bucket of the failed runs' counts by group.
func (s *Snapshot) FailureCounts() store.Bucket { return s.bucket(failureCountsBucket) }

// Duration is known once a run has both its times, in milliseconds.
func (r *Summary) Duration() (ms int64, known bool) {
	inMillis := !wire.InOtherUnit(r.StartedAt) && !wire.InOtherUnit(r.EndedAt)
	return r.EndedAt - r.StartedAt, r.HasEnd && r.StartedAt != 0 && inMillis
}

// SetFailureGroup lists a run in a group, or for zero in none. The summary must be the stored one.
func (w *Writer) SetFailureGroup(run *Summary, group uint64, failedAt int64) {
	after := *run
	after.FailureGroup, after.FailedAt = group, failedAt
	w.reindex(run, &after)
}

func failedKey(run *Summary) []byte {
	if run.FailureGroup == 0 {
		return nil
	}
	return append(appendNumber(store.Uint64Key(run.FailureGroup), uint64(run.FailedAt)), run.ID...)
}

// RunsOfFailureGroup yields a group's stored runs, the one that failed last first.
func (s *Snapshot) RunsOfFailureGroup(group uint64) iter.Seq[*Summary] {
	return func(yield func(*Summary) bool) {
		c := s.index(failedIndex).KeyCursor()
		key, _ := c.Seek(store.Uint64Key(group + 1))
		if key == nil {
			key, _ = c.Last()
		} else {
			key, _ = c.Prev()
		}
		for ; bytes.HasPrefix(key, store.Uint64Key(group)); key, _ = c.Prev() {
			run := s.Run(indexes[failedIndex].id(key))
			if run != nil && !yield(run) {
				return
			}
		}
	}
}

// StoredTree returns a run's tree, or nil if the run is nil or either is damaged.
func (s *Snapshot) StoredTree(run *Summary) *Tree {
	if run == nil || run.Damaged {
		return nil
	}
	return s.readTree(run.tree)
}

// Root is the id of the tree's root. It is empty if that run has been removed or is damaged.
func (t *Tree) Root() []byte { return t.root }

// Try runs reads that may meet damaged bytes without failing the transaction, and reports whether none did.
func (s *Snapshot) Try(read func()) (intact bool) {
	earlier := s.err
	s.err = nil
	read()
	intact, s.err = s.err == nil, earlier
	return intact
}

// OnCommit has fn called after the transaction's fsync, and not if it fails.
func (w *Writer) OnCommit(fn func()) { w.tx.OnCommit(fn) }
