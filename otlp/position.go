package otlp

import (
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// positionCounter is the Order of the first write whose tree may not have been sent. It is zero while there is no
// collector, so one that is added gets no history.
const positionCounter = "otlp.position"

// findPosition must come before the intake starts.
func (e *Exporter) findPosition() {
	// If the log cannot be read, the store reports why, and nothing is stored or sent.
	_ = e.config.Log.DB.View(func(tx *bolt.Tx) error {
		e.position = store.Counter(tx, positionCounter)
		return nil
	})
	_ = e.config.Log.View(func(s *runlog.Snapshot) error {
		e.orderAtStart = s.LastOrder()
		return nil
	})
	e.queuedThrough.Store(e.orderAtStart)
}

func (e *Exporter) savePosition(position uint64) {
	if position == e.position {
		return
	}
	// A failure, as on a full disk, only has some trees sent again after a restart.
	err := e.config.Log.DB.Update(func(tx *bolt.Tx) error { return store.SetCounter(tx, positionCounter, position) })
	if err == nil {
		e.position = position
	}
}

// resume queues again what the worker's last run may not have sent: the trees that were written from the position
// on, and those whose root has closed while other runs have not.
func (e *Exporter) resume() {
	if e.position == 0 {
		e.savePosition(e.orderAtStart + 1)
		return
	}
	var roots []string
	_ = e.config.Log.View(func(s *runlog.Snapshot) error {
		note := func(run *runlog.Summary) {
			tree := s.StoredTree(run)
			if tree == nil || len(tree.Root()) == 0 {
				return
			}
			if root := s.Run(tree.Root()); root != nil && !root.Open() {
				roots = append(roots, string(root.ID))
			}
		}
		for run := s.WrittenAfter(e.position - 1); run != nil && run.Order <= e.orderAtStart; run = s.WrittenAfter(run.Order) {
			note(run)
		}
		for run := range s.OpenRuns() {
			note(run)
		}
		return nil
	})
	e.drop(queueFull, e.queue.add(roots))
}
