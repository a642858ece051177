package retention

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/runlog"
)

// txWork bounds one transaction, in runs looked at and records deleted, to a few milliseconds:
// intake waits for it.
const txWork = 4096

// announceLagMs allows for a runtime's queue and for clocks that differ.
const announceLagMs = 1000

// A pass removes the excess that one snapshot showed. Runs that arrive meanwhile wait for the next.
type pass struct {
	trustSilence bool
	// reached is the time of the last announcement that is stored, or math.MaxInt64 if no more are coming.
	reached int64
	// What is still to go: so many runs, so many bytes, and whatever was last written before a time.
	runs          int
	bytes         int64
	writtenBefore int64

	// after is the Order up to which runs have been dealt with, and skip holds later ones to pass over.
	after uint64
	skip  map[uint64]bool
	// removing is the rest of a tree that is too large for one transaction, its root first.
	removing []string
	done     bool
}

// Pass removes whole trees, the one written longest ago first, until the limits hold or ctx ends.
// It returns how long it took to work out what may go.
func (k *Keeper) Pass(ctx context.Context) (planning time.Duration, err error) {
	log := k.config.Log
	p := &pass{trustSilence: k.trustsSilence(log.Now()), skip: map[uint64]bool{}}
	if p.reached, err = k.reached(log.Now()); err != nil {
		return 0, err
	}
	start := time.Now()
	err = log.View(func(s *runlog.Snapshot) error {
		p.plan(s, k.config.Limits)
		return nil
	})
	planning = time.Since(start)
	for err == nil && !p.done && ctx.Err() == nil && !k.config.Repeating() {
		err = log.DB.Update(func(tx *bolt.Tx) error {
			return log.Write(tx, func(w *runlog.Writer) {
				removed := p.step(w)
				tx.OnCommit(func() { k.removed.Add(float64(removed)) })
			})
		})
	}
	return planning, err
}

func (p *pass) plan(s *runlog.Snapshot, limits Limits) {
	p.runs = s.RunCount() - cmp.Or(limits.MaxRuns, math.MaxInt)
	p.bytes = s.LiveBytes() - cmp.Or(limits.MaxBytes, math.MaxInt64)
	p.writtenBefore = math.MinInt64
	if limits.MaxAge > 0 {
		p.writtenBefore = s.Now.Add(-limits.MaxAge).UnixMilli()
	}
	if root := s.PartlyRemovedRoot(); root != nil {
		// A crash or a stop came in the middle of this tree.
		p.startRemoving(s.Tree(root))
	} else if p.next(s) == nil {
		p.done = true
		return
	}
	for run := range s.OpenRuns() {
		if p.skip[run.Order] || !p.spares(s, run) {
			continue
		}
		for _, member := range s.Tree(run) {
			p.skip[member.Order] = true
			p.discount(member)
		}
	}
	p.done = len(p.removing) == 0 && p.nextTree(s, new(math.MaxInt)) == nil
}

func (p *pass) spares(s *runlog.Snapshot, run *runlog.Summary) bool {
	if !run.Open() {
		return p.endsInBacklog(run)
	}
	return !p.trustSilence || !s.Stalled(run)
}

// endsInBacklog reports whether more of a closed run may still wait in the stream. Valkey holds only
// a key's last value, so a worker that is behind reads a run's close when its open is announced.
func (p *pass) endsInBacklog(run *runlog.Summary) bool {
	plausible := run.HasEnd && run.EndedAt <= run.WrittenAt+announceLagMs
	return plausible && p.reached < min(run.EndedAt+announceLagMs, run.WrittenAt-announceLagMs)
}

func (p *pass) discount(run *runlog.Summary) { p.runs, p.bytes = p.runs-1, p.bytes-run.Bytes }

// next returns the run written longest ago that is still in question, or nil once the limits hold.
func (p *pass) next(s *runlog.Snapshot) *runlog.Summary {
	run := s.WrittenAfter(p.after, p.skip)
	if run == nil || p.runs <= 0 && p.bytes <= 0 && run.WrittenAt >= p.writtenBefore {
		return nil
	}
	return run
}

// nextTree returns the tree that goes next, or nil if there is none or the work is used up.
// A tree is as old as the member that was written last.
func (p *pass) nextTree(s *runlog.Snapshot, work *int) []*runlog.Summary {
	for *work > 0 {
		run := p.next(s)
		if run == nil {
			p.done = true
			return nil
		}
		tree := s.Tree(run)
		*work -= len(tree)
		newest := slices.MaxFunc(tree, func(a, b *runlog.Summary) int { return cmp.Compare(a.Order, b.Order) })
		spared := slices.ContainsFunc(tree, func(member *runlog.Summary) bool { return p.spares(s, member) })
		if !spared && newest.Order == run.Order {
			p.after = run.Order - 1
			return tree
		}
		p.after = run.Order
		for _, member := range tree {
			p.skip[member.Order] = spared || member != newest
			if spared {
				p.discount(member)
			}
		}
	}
	return nil
}

func (p *pass) startRemoving(tree []*runlog.Summary) {
	for _, run := range tree {
		p.removing = append(p.removing, string(run.ID))
		p.discount(run)
	}
}

// step is one transaction's worth of the pass. It returns the number of runs removed.
func (p *pass) step(w *runlog.Writer) (removed int) {
	for work := txWork; work > 0 || removed == 0 && len(p.removing) > 0; {
		if len(p.removing) == 0 {
			tree := p.nextTree(w.Snapshot, &work)
			if tree == nil {
				break
			}
			p.startRemoving(tree)
		}
		// Children go before their parents, so what is left of a tree can be found from its root.
		last := len(p.removing) - 1
		if run := w.Run([]byte(p.removing[last])); run != nil {
			work -= 1 + w.Delete(run)
			removed++
		}
		p.removing = p.removing[:last]
	}
	var root string
	if len(p.removing) > 0 {
		root = p.removing[0]
	}
	w.SetPartlyRemovedRoot(root)
	return removed
}
