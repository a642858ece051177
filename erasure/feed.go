package erasure

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Feed returns the feed of the log's stream: it carries out erasures, and leaves all else to announcements.
func (e *Eraser) Feed(announcements consumer.Feed) consumer.Feed {
	return &feed{Eraser: e, announcements: announcements, subject: wire.EraseSubject(e.config.Partition)}
}

type feed struct {
	*Eraser
	announcements consumer.Feed
	subject       string
}

// Prepare gives each erasure a transaction of its own, between those of the announcements before and after it.
func (f *feed) Prepare(ctx context.Context, group []*consumer.Message, emit func(consumer.Batch) error) (err error) {
	for err == nil && len(group) > 0 {
		n := slices.IndexFunc(group, func(m *consumer.Message) bool { return m.Subject == f.subject })
		switch n {
		case -1:
			return f.announcements.Prepare(ctx, group, emit)
		case 0:
			n, err = 1, emit(consumer.Batch{Completes: 1, Apply: f.apply})
		default:
			err = f.announcements.Prepare(ctx, group[:n], emit)
		}
		group = group[n:]
	}
	return err
}

func (f *feed) apply(tx *consumer.Tx) error {
	return tx.Each(func(_ int, m *consumer.Message) (any, error) {
		if m.Repeat {
			return wire.Accepted, nil
		}
		req, err := wire.DecodeErasure(m.Data)
		if err != nil {
			return nil, err
		}
		if req.RequestID == "" {
			return f.erase(tx.Tx, req, m)
		}
		// The log's consumer remembers no outcomes, but a resend must neither count nothing nor be recorded twice.
		if first := store.Outcome(tx.Tx, req.RequestID); first != nil {
			return json.RawMessage(bytes.Clone(first)), nil
		}
		outcome, err := f.erase(tx.Tx, req, m)
		if err != nil {
			return nil, err
		}
		encoded, err := wire.Encode(outcome)
		return outcome, errors.Join(err, store.RememberOutcome(tx.Tx, req.RequestID, encoded))
	})
}

func (e *Eraser) erase(tx *bolt.Tx, req wire.EraseRequest, m *consumer.Message) (wire.EraseOutcome, error) {
	outcome := wire.EraseOutcome{Result: wire.Accepted}
	var found findings
	err := e.config.Log.Write(tx, func(w *runlog.Writer) {
		trees := w.WholeTrees(req.IDs)
		found = examine(w.Snapshot, trees, req.IDs)
		outcome.Erased, outcome.Damaged = w.Erase(trees, m.Time.Add(wire.ErasedFor)), found.damaged
		w.WantSweep()
	})
	if err == nil {
		err = e.addFollowUps(tx, req.Attribution, found)
	}
	if err == nil && (!req.FollowUp || outcome.Erased > 0) {
		err = record(tx, req, wire.Erasure{Time: m.Time.UTC(), Partition: e.config.Partition, Erased: outcome.Erased})
	}
	tx.OnCommit(func() {
		e.runs.Add(float64(outcome.Erased))
		e.config.Erased(found.stored)
		e.followUps.wake()
		e.sweeps.wake()
	})
	return outcome, err
}

// findings are what an erasure has to know of its trees before they go.
type findings struct {
	stored []string
	// unnamed are the runs that go without the command naming them, and that no earlier one has taken.
	unnamed []string
	firings []string
	damaged int
}

func examine(s *runlog.Snapshot, trees []runlog.WholeTree, named []string) (found findings) {
	named = slices.Sorted(slices.Values(named))
	note := func(id, firingLabel string) {
		if _, isNamed := slices.BinarySearch(named, id); !isNamed && !s.IsErased(id) {
			found.unnamed = append(found.unnamed, id)
		}
		firing := wire.FiringOf(wire.Run{ID: id, Labels: map[string]string{wire.LabelFiring: firingLabel}})
		if firing != "" && len(firing) <= wire.MaxIDBytes {
			found.firings = append(found.firings, firing)
		}
	}
	for _, tree := range trees {
		for _, id := range tree.Absent {
			note(id, "")
		}
		for _, run := range tree.Runs {
			label, _ := run.StoredLabel(wire.LabelFiring)
			note(string(run.ID), string(label))
			found.stored = append(found.stored, string(run.ID))
			if run.Damaged {
				found.damaged++
			}
		}
	}
	slices.Sort(found.firings)
	found.firings = slices.Compact(found.firings)
	return found
}
