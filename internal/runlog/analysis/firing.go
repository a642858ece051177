package analysis

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
)

// FiringOf returns the id of the firing that started a run, or a conflict if none is known. A child run was
// started by whatever started its root.
func (s Source) FiringOf(ctx context.Context, runID string) (string, error) {
	seen := map[string]bool{}
	for id := runID; id != "" && !seen[id]; {
		tree, err := s.Tree(ctx, wire.TreeRequest{ID: id, Limit: 1})
		if err != nil {
			return "", err
		}
		if firing := wire.FiringOf(tree.Execution); firing != "" {
			return firing, nil
		}
		seen[id], id = true, tree.Execution.ParentExecutionID
	}
	return "", wire.Errorf(wire.Conflict, "no firing is known to have started %s: its runtime must give the run "+
		"the firing's id, or the label %q", runID, wire.LabelFiring)
}
