package erasure

import (
	"context"
	"encoding/json"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

const (
	// maxShownName bounds a workflow or status in a preview, so that a client can tell how many trees fit a reply.
	maxShownName = 100
	// maxPageBytes ends a page of the record early, which bounds the memory of a query.
	maxPageBytes = 1 << 20
)

// Preview answers wire.PreviewErasure for this partition.
func (e *Eraser) Preview(_ context.Context, req wire.PreviewErasureRequest) (wire.ErasurePreview, error) {
	preview := wire.ErasurePreview{Trees: []wire.TreeToErase{}, NotFound: []string{}, Partitions: []int{e.config.Partition}}
	if len(req.IDs) > wire.MaxLimit {
		return preview, wire.Errorf(wire.BadRequest, "a preview takes up to %d ids, not %d", wire.MaxLimit, len(req.IDs))
	}
	if err := wire.CheckRunIDs(req.IDs); err != nil {
		return preview, err
	}
	err := e.config.Log.View(func(s *runlog.Snapshot) error {
		for _, tree := range s.WholeTrees(req.IDs) {
			if len(tree.Runs) == 0 {
				preview.NotFound = append(preview.NotFound, tree.Absent[0])
				continue
			}
			preview.Trees = append(preview.Trees, e.describe(tree.Runs))
		}
		return nil
	})
	return preview, err
}

func (e *Eraser) describe(runs []*runlog.Summary) wire.TreeToErase {
	root := runs[0]
	tree := wire.TreeToErase{
		ID: string(root.ID), Workflow: wire.Clip(string(root.Workflow), maxShownName), Status: wire.Clip(string(root.Status), maxShownName),
		StartedAt: root.StartedAt, Partition: e.config.Partition, Runs: len(runs),
	}
	for _, run := range runs {
		tree.Nodes, tree.Bytes = tree.Nodes+run.Nodes, tree.Bytes+run.Bytes
	}
	return tree
}

// record adds an erasure to the audit record, which is never trimmed.
func record(tx *bolt.Tx, req wire.EraseRequest, erasure wire.Erasure) error {
	for first := range wire.IDBatches(req.IDs, len(req.IDs), wire.MaxErasureIDBytes) {
		erasure.IDs = first
		break
	}
	erasure.Attribution, erasure.MoreIDs = req.Attribution, len(req.IDs)-len(erasure.IDs)
	return appendJSON(store.BucketOf(tx, runlog.ErasuresBucket), erasure)
}

// List answers wire.ListErasures for this partition.
func (e *Eraser) List(_ context.Context, paging wire.Paging) (page wire.Page[wire.Erasure], err error) {
	offset, limit, err := paging.Window()
	if err != nil {
		return page, err
	}
	page.Items = []wire.Erasure{}
	err = e.config.Log.DB.View(func(tx *bolt.Tx) error {
		erasures := store.BucketOf(tx, runlog.ErasuresBucket)
		page.TotalCount = int(erasures.Sequence())
		for n, size := page.TotalCount-offset, 0; n > 0 && len(page.Items) < limit && size < maxPageBytes; n-- {
			erasure := wire.Erasure{Partition: e.config.Partition, IDs: []string{}}
			value, _ := erasures.Lookup(store.Uint64Key(uint64(n)))
			if value == nil {
				erasure.Reason = "the record of this erasure is damaged"
			} else if err := json.Unmarshal(value, &erasure); err != nil {
				return err
			}
			page.Items, size = append(page.Items, erasure), size+len(value)
		}
		return nil
	})
	return page, err
}
