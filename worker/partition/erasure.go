package partition

import (
	"context"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
)

// MergeErasurePreview gathers the trees of all partitions. An id is not found if none of them holds it.
func (g *Group) MergeErasurePreview(ctx context.Context, req wire.PreviewErasureRequest) (any, error) {
	parts, err := askAll(ctx, g, g.current().members, wire.PreviewErasure, req)
	if err != nil {
		return nil, err
	}
	total := &parts[0]
	for _, part := range parts[1:] {
		total.Trees, total.Partitions = append(total.Trees, part.Trees...), append(total.Partitions, part.Partitions...)
		total.NotFound = slices.DeleteFunc(total.NotFound, func(id string) bool { return !slices.Contains(part.NotFound, id) })
	}
	return total, nil
}

// MergeErasures merges the partitions' records by time.
func (g *Group) MergeErasures(ctx context.Context, paging wire.Paging) (any, error) {
	parts, err := askFromTop(ctx, g, wire.ListErasures, paging, func(p wire.Paging) wire.Paging { return p })
	if err != nil {
		return nil, err
	}
	page, err := wire.MergePages(parts, paging, func(a, b wire.Erasure) int { return b.Time.Compare(a.Time) })
	return &page, err
}
