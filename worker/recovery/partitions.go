package recovery

import (
	"context"
	"maps"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A forest maps a run to one that is nearer the root of its tree.
type forest map[string]string

func (f forest) root(id string) string {
	root := id
	for f[root] != "" {
		root = f[root]
	}
	for id != root {
		id, f[id] = f[id], root
	}
	return root
}

// join passes over a link that would close a cycle, or that names no possible run.
func (f forest) join(parent, child string) {
	if min(len(parent), len(child)) == 0 || max(len(parent), len(child)) > wire.MaxIDBytes {
		return
	}
	if parent, child = f.root(parent), f.root(child); parent != child {
		f[child] = parent
	}
}

// assignPartitions returns the partition for each run: the one that holds some of its tree, and otherwise
// one that its root decides.
func (r *recovery) assignPartitions(ctx context.Context) (func(id string) int, error) {
	if r.partitions == 1 {
		return func(string) int { return 0 }, nil
	}
	r.joinPackedRuns()
	ids := slices.Concat(slices.Collect(maps.Keys(r.runs)), slices.Collect(maps.Keys(r.trees)), slices.Collect(maps.Values(r.trees)))
	slices.Sort(ids)
	partitionOfRoot := map[string]int{}
	for some := range slices.Chunk(slices.Compact(ids), max(1, r.messageBytes()/wire.MaxIDBytes)) {
		for partition := range r.partitions {
			has, err := r.askInventory(ctx, partition, inventoryRequest{Runs: some})
			if err != nil {
				return nil, err
			}
			for _, i := range has.Held {
				partitionOfRoot[r.trees.root(some[i])] = partition
			}
		}
	}
	return func(id string) int {
		root := r.trees.root(id)
		if partition, held := partitionOfRoot[root]; held {
			return partition
		}
		// As the Recorder chooses, so that the rest of a tree that is still running joins it.
		return wire.PartitionOf(root, r.partitions)
	}, nil
}
