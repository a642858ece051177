package worker

import (
	"cmp"
	"context"
	"errors"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/commit"
	"github.com/rp-dag/rp-dag/internal/disk"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/version"
	"github.com/rp-dag/rp-dag/worker/partition"
)

func (w *Worker) wireStatus() error {
	partition.Handle(w.partitions, wire.GetStatus, w.status, w.partitions.MergeStatus)
	partition.Handle(w.partitions, wire.ListRejects, w.listRejects, w.partitions.MergeRejects)
	return w.registerMetrics()
}

// Ready says why the worker is not consuming or Valkey does not answer, or is nil.
func (w *Worker) Ready() error {
	if err := cmp.Or(w.diskErr(), w.bus.Err(), w.cache.Err(), w.lease.Err()); err != nil {
		return err
	}
	if !w.isAnswering() {
		return errors.New("not answering queries yet")
	}
	for _, c := range w.consumers {
		if err := c.Err(); err != nil {
			return w.bus.Explain(err)
		}
	}
	return nil
}

func (w *Worker) status(ctx context.Context, _ wire.Empty) (wire.Status, error) {
	status := wire.Status{
		Version:   version.String(),
		Ready:     true,
		StartedAt: w.started.UTC(),
		Streams:   make([]wire.StreamStatus, len(w.consumers)),
		Dependencies: []wire.Dependency{
			dependency("nats", w.bus.Err()), dependency("valkey", w.cache.Err()),
			dependency("disk", w.diskErr()), dependency("lease", w.lease.Err()),
		},
	}
	if err := w.Ready(); err != nil {
		status.Ready, status.Cause = false, err.Error()
	}
	// If this fails, the disk dependency says so.
	usage, _ := disk.Measure(w.config.Data)
	status.Disk = wire.DiskStatus{FreeBytes: usage.Free, TotalBytes: usage.Total, ReserveBytes: usage.Reserve()}
	var asking sync.WaitGroup
	for i, c := range w.consumers {
		asking.Go(func() { status.Streams[i] = c.Status(ctx) })
	}
	asking.Wait()
	for _, db := range w.stores {
		size := db.Size()
		status.Stores = append(status.Stores, wire.StoreStatus{Name: db.Name(), Bytes: size, FreeBytes: db.FreeBytes()})
		status.StoreBytes += size
	}
	err := w.logStore.View(func(tx *bolt.Tx) error {
		status.FailedKeys = commit.FailedKeys(tx)
		return nil
	})
	return status, err
}

func dependency(name string, err error) wire.Dependency {
	if err != nil {
		return wire.Dependency{Name: name, Error: err.Error()}
	}
	return wire.Dependency{Name: name, OK: true}
}

func (w *Worker) listRejects(_ context.Context, paging wire.Paging) (page wire.Page[wire.Reject], err error) {
	offset, limit, err := paging.Window()
	if err != nil {
		return page, err
	}
	lists := make([]wire.Page[wire.Reject], len(w.stores))
	for i, db := range w.stores {
		if lists[i].Items, lists[i].TotalCount, err = db.Rejects(max(offset, offset+limit)); err != nil {
			return page, err
		}
	}
	return store.MergeRejects(lists, paging)
}
