package partition

import (
	"context"
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// MergeTrend adds up the partitions' counts. Percentiles come from the merged histograms.
func (g *Group) MergeTrend(ctx context.Context, req wire.TrendRequest) (any, error) {
	_, limit, err := wire.Paging{Limit: req.Limit}.Window()
	if err != nil {
		return nil, err
	}
	// One clock decides the range, so that the partitions' steps are the same.
	whole := wire.TrendRequest{Workflow: req.Workflow, Limit: new(wire.MaxLimit), Histograms: true}
	whole.TimeRange, err = req.Resolve(time.Now())
	if err != nil {
		return nil, err
	}
	parts, err := askAll(ctx, g, g.current().members, wire.GetTrend, whole)
	if err != nil {
		return nil, err
	}
	for _, part := range parts[1:] {
		parts[0].Merge(part)
	}
	parts[0].Finish(limit, req.Histograms)
	return &parts[0], nil
}

// MergeFailures asks twice: for each partition's groups, and then for what all of them know of the largest.
// A group that is new to one partition may be old on another, which has no failure of it in the range.
func (g *Group) MergeFailures(ctx context.Context, req wire.FailuresRequest) (any, error) {
	_, limit, err := wire.Paging{Limit: req.Limit}.Window()
	if err != nil {
		return nil, err
	}
	req.TimeRange, err = req.Resolve(time.Now())
	if err != nil {
		return nil, err
	}
	req.Limit = new(wire.MaxLimit)
	found, err := g.addUpFailures(ctx, req)
	if err != nil || len(found.Items) == 0 {
		return found, err
	}
	largest := wire.FailuresRequest{TimeRange: req.TimeRange, Limit: req.Limit}
	for _, group := range found.Items[:min(wire.MaxLimit, len(found.Items))] {
		largest.IDs = append(largest.IDs, group.ID)
	}
	whole, err := g.addUpFailures(ctx, largest)
	if err != nil {
		return nil, err
	}
	if req.OnlyNew {
		whole.Items = slices.DeleteFunc(whole.Items, func(group wire.FailureGroup) bool { return !group.New })
	}
	found.TotalCount -= len(largest.IDs) - len(whole.Items)
	found.NewCount -= countNew(found.Items[:len(largest.IDs)]) - countNew(whole.Items)
	found.Items = whole.Items[:min(limit, len(whole.Items))]
	return found, nil
}

func (g *Group) addUpFailures(ctx context.Context, req wire.FailuresRequest) (*wire.Failures, error) {
	parts, err := askAll(ctx, g, g.current().members, wire.ListFailures, req)
	if err != nil {
		return nil, err
	}
	sum := &wire.Failures{TimeRange: req.TimeRange}
	for _, part := range parts {
		sum.Items = wire.MergeFailureGroups(sum.Items, part.Items)
		sum.TotalCount, sum.NewCount = max(sum.TotalCount, part.TotalCount), max(sum.NewCount, part.NewCount-countNew(part.Items))
		sum.Partial = sum.Partial || part.Partial || part.TotalCount > len(part.Items)
	}
	sum.TotalCount, sum.NewCount = max(sum.TotalCount, len(sum.Items)), sum.NewCount+countNew(sum.Items)
	return sum, nil
}

func countNew(groups []wire.FailureGroup) (n int) {
	for _, group := range groups {
		if group.New {
			n++
		}
	}
	return n
}
