package worker

import (
	"context"
	"slices"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/commit"
	"github.com/rp-dag/rp-dag/internal/disk"
	"github.com/rp-dag/rp-dag/internal/health"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/textfold"
	"github.com/rp-dag/rp-dag/internal/version"
	"github.com/rp-dag/rp-dag/worker/partition"
)

func (w *Worker) wireStatus() error {
	partition.Handle(w.partitions, wire.GetStatus, w.status, w.partitions.MergeStatus).InLane(query.Cheap)
	partition.Handle(w.partitions, wire.SearchRejects, w.listRejects, w.partitions.MergeRejects)
	w.problems.Add(w.partitions.Problems)
	return w.registerMetrics()
}

func (w *Worker) status(ctx context.Context, _ wire.Empty) (wire.Status, error) {
	status := wire.Status{
		Version:   version.String(),
		StartedAt: w.started.UTC(),
		Streams:   make([]wire.StreamStatus, len(w.consumers)),
	}
	var asking sync.WaitGroup
	for i, c := range w.consumers {
		asking.Go(func() { status.Streams[i] = c.Status(ctx) })
	}
	asking.Wait()
	status.Problems = w.problems.All()
	for i, stream := range status.Streams {
		status.Problems = append(w.withBacklog(status.Problems, stream), w.fullStreamProblems(w.streams[i], stream)...)
		if stream.Name == wire.StreamDict {
			status.Streams[i].Checkpoint = w.checkpoints.Status()
		}
	}
	status.Dependencies = dependencies(status.Problems)
	status.Ready = true
	if err := health.Unready(status.Problems); err != nil {
		status.Ready, status.Cause = false, err.Error()
	}

	// If the disk or the log's store cannot be read, a problem says so.
	usage, _ := disk.Measure(w.config.Data)
	status.Disk = wire.DiskStatus{FreeBytes: usage.Free, TotalBytes: usage.Total, ReserveBytes: usage.Reserve()}
	status.FailedKeys = map[string]uint64{}
	_ = w.logStore.View(func(tx *bolt.Tx) error {
		status.History = runlog.Histories(tx)
		status.FailedKeys = commit.FailedKeys(tx)
		return nil
	})
	for _, db := range w.stores {
		size := db.Size()
		status.Stores = append(status.Stores, wire.StoreStatus{Name: db.Name(), Bytes: size, FreeBytes: db.FreeBytes()})
		status.StoreBytes += size
	}
	return status, nil
}

// dependencies gives each the cause of its first problem. The lease also fails with NATS, which holds it.
func dependencies(problems []wire.Problem) (all []wire.Dependency) {
	for _, name := range []string{wire.PartNATS, wire.PartValkey, wire.PartDisk, wire.PartLease} {
		at := slices.IndexFunc(problems, func(p wire.Problem) bool {
			return p.Part == name || name == wire.PartLease && p.Code == codeNATSUnreachable
		})
		d := wire.Dependency{Name: name, OK: at < 0}
		if !d.OK {
			d.Error = problems[at].Cause
		}
		all = append(all, d)
	}
	return all
}

func (w *Worker) listRejects(_ context.Context, req wire.RejectsRequest) (page wire.Page[wire.Reject], err error) {
	offset, limit, err := req.Window()
	if err != nil {
		return page, err
	}
	terms := textfold.TermsOf(req.Search)
	lists := make([]wire.Page[wire.Reject], len(w.stores))
	for i, db := range w.stores {
		// The other feeds' rejects are still worth having, and a problem names the store that is left out.
		if db.Err() != nil {
			continue
		}
		if lists[i], err = w.rejectsOf(db, max(offset, offset+limit), terms); err != nil {
			return page, err
		}
	}
	return store.MergeRejects(lists, req.Paging)
}

// rejectsOf returns at least the n newest of a store's rejects that hold the terms. A search sees them masked.
func (w *Worker) rejectsOf(db *store.DB, n int, terms textfold.Terms) (list wire.Page[wire.Reject], err error) {
	if len(terms) > 0 {
		n = store.MaxRejects
	}
	list.Items, list.TotalCount, err = db.Rejects(n)
	for i := range list.Items {
		w.maskReject(&list.Items[i])
	}
	if len(terms) == 0 {
		return list, err
	}
	list.Items = slices.DeleteFunc(list.Items, func(reject wire.Reject) bool {
		texts := []string{reject.Stream, reject.Subject, reject.About, reject.Reason}
		for _, failure := range reject.Keys {
			texts = append(texts, failure.Key, failure.Reason)
		}
		return !terms.AllIn(texts...)
	})
	list.TotalCount = len(list.Items)
	return list, err
}

// maskReject hides the secrets that a reject quotes from its message.
func (w *Worker) maskReject(reject *wire.Reject) {
	hide := w.config.Mask.Message
	reject.Reason = hide(reject.Reason)
	for i, failure := range reject.Keys {
		reject.Keys[i] = wire.Failure{Key: hide(failure.Key), Reason: hide(failure.Reason)}
	}
}
