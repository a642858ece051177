package partition

import (
	"context"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// MergeStats adds up the partitions' counts.
func (g *Group) MergeStats(ctx context.Context, req wire.Empty) (any, error) {
	parts, err := askAll(ctx, g, g.current().members, wire.GetStats, req)
	if err != nil {
		return nil, err
	}
	total := &parts[0]
	for _, part := range parts[1:] {
		total.Executions.Add(part.Executions)
		total.Partial = total.Partial || part.Partial
		for workflow, runs := range part.ByWorkflow {
			total.ByWorkflow[workflow] += runs
		}
		// By date, since around midnight the workers' 30 days may differ.
		for _, day := range part.Daily {
			if i := slices.IndexFunc(total.Daily, func(d wire.DayCounts) bool { return d.Date == day.Date }); i >= 0 {
				total.Daily[i].Add(day)
			}
		}
	}
	return total, nil
}

// MergeWorkflowStats adds up the partitions' figures for each workflow.
func (g *Group) MergeWorkflowStats(ctx context.Context, req wire.WorkflowStatsRequest) (any, error) {
	parts, err := askAll(ctx, g, g.current().members, wire.GetWorkflowStats, req)
	if err != nil {
		return nil, err
	}
	for _, part := range parts[1:] {
		parts[0].Merge(part)
	}
	return &parts[0], nil
}

// MergeLogIntake offers what every partition takes. One that is older, or down, makes it fail.
func (g *Group) MergeLogIntake(ctx context.Context, req wire.Empty) (any, error) {
	parts, err := askAll(ctx, g, g.current().members, wire.GetLogIntake, req)
	if err != nil {
		return nil, err
	}
	return &wire.LogIntake{Packs: !slices.Contains(parts, wire.LogIntake{Packs: false})}, nil
}

// MergeRejects merges whole lists from the top, since each store keeps only a thousand.
func (g *Group) MergeRejects(ctx context.Context, req wire.RejectsRequest) (any, error) {
	parts, err := askFromTop(ctx, g, wire.SearchRejects, req.Paging, func(p wire.Paging) wire.RejectsRequest {
		return wire.RejectsRequest{Paging: p, Search: req.Search}
	})
	if err != nil {
		return nil, err
	}
	page, err := store.MergeRejects(parts, req.Paging)
	return &page, err
}

// askFromTop returns each partition's list from its first item to where the page that paging asks for could end.
func askFromTop[Req, Item any](
	ctx context.Context, g *Group, q wire.Query[Req, wire.Page[Item]], paging wire.Paging, request func(wire.Paging) Req,
) ([]wire.Page[Item], error) {
	offset, limit, err := paging.Window()
	if err != nil {
		return nil, err
	}
	members, wanted := g.current().members, min(offset, maxOffset)+limit
	parts := make([]wire.Page[Item], len(members))
	return parts, g.each(ctx, members, func(ctx context.Context, i, n int) error {
		for part := &parts[i]; ; {
			have := len(part.Items)
			page, err := ask(ctx, g, n, q, request(wire.Paging{Offset: have, Limit: new(min(wanted-have, wire.MaxLimit))}))
			part.Items, part.TotalCount = append(part.Items, page.Items...), page.TotalCount
			if err != nil || len(page.Items) == 0 || len(part.Items) >= min(wanted, part.TotalCount) {
				return err
			}
		}
	})
}
