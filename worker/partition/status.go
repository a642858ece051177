package partition

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// MergeStatus is the one merged query that outlasts a silent partition, since it is how an operator finds it.
func (g *Group) MergeStatus(ctx context.Context, req wire.Empty) (any, error) {
	l := g.current()
	parts, failures := make([]wire.Status, len(l.members)), make([]error, len(l.members))
	_ = g.each(ctx, l.members, func(ctx context.Context, i, n int) error {
		parts[i], failures[i] = ask(ctx, g, n, wire.GetStatus, req)
		return nil
	})
	own := slices.Index(l.members, g.config.Partition)
	if failures[own] != nil {
		return nil, failures[own]
	}
	total := &wire.Status{Version: parts[own].Version, StartedAt: parts[own].StartedAt, Disk: parts[own].Disk, FailedKeys: map[string]uint64{}}
	var causes []string
	for i, n := range l.members {
		part := &parts[i]
		state := wire.PartitionStatus{
			Partition: n, Host: l.owners[n].Host, Count: l.owners[n].Partitions, Ready: part.Ready, Cause: part.Cause,
			Version: part.Version, StartedAt: part.StartedAt, StoreBytes: part.StoreBytes, Disk: part.Disk,
		}
		if failures[i] != nil {
			state.Silent, state.Cause, total.Partial = true, failures[i].Error(), true
			causes = append(causes, state.Cause)
		} else {
			addStatus(total, part, n)
			if !part.Ready {
				causes = append(causes, fmt.Sprintf("partition %d: %s", n, part.Cause))
			}
		}
		total.Partitions = append(total.Partitions, state)
	}
	total.Problems = mergeProblems(l.members, own, parts, failures)
	total.Ready, total.Cause = len(causes) == 0, strings.Join(causes, "; ")
	for _, p := range total.Partitions {
		total.Dependencies = append(total.Dependencies, wire.Dependency{Name: fmt.Sprint("partition ", p.Partition), OK: p.Ready, Error: p.Cause})
	}
	if l.disagreement != "" {
		total.Dependencies = append(total.Dependencies, wire.Dependency{Name: "partition count", Error: l.disagreement})
	}
	return total, nil
}

// addStatus sums the counts and sizes. Of the disks it keeps the one with the least room, and of each
// dependency the first failure.
func addStatus(total, part *wire.Status, n int) {
	total.Streams = append(total.Streams, part.Streams...)
	for reason, keys := range part.FailedKeys {
		total.FailedKeys[reason] += keys
	}
	total.History = wire.MergeHistory(total.History, part.History)
	total.StoreBytes += part.StoreBytes
	for _, store := range part.Stores {
		if i := slices.IndexFunc(total.Stores, func(s wire.StoreStatus) bool { return s.Name == store.Name }); i < 0 {
			total.Stores = append(total.Stores, store)
		} else {
			total.Stores[i].Bytes += store.Bytes
			total.Stores[i].FreeBytes += store.FreeBytes
		}
	}
	if part.Disk.FreeBytes-part.Disk.ReserveBytes < total.Disk.FreeBytes-total.Disk.ReserveBytes {
		total.Disk = part.Disk
	}
	for _, d := range part.Dependencies {
		if !d.OK {
			d.Error = fmt.Sprintf("partition %d: %s", n, d.Error)
		}
		if i := slices.IndexFunc(total.Dependencies, func(known wire.Dependency) bool { return known.Name == d.Name }); i < 0 {
			total.Dependencies = append(total.Dependencies, d)
		} else if total.Dependencies[i].OK {
			total.Dependencies[i] = d
		}
	}
}
