package consumer

import (
	"context"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/failpoint"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A step is a batch on its way through the pipeline, with the messages that it completes.
type step struct {
	Batch
	messages []*Message
	// reached, if set, makes this no batch. It is closed when all steps before it are settled.
	reached chan struct{}
}

// run works until the deliveries break off or a transaction fails. When ctx ends it stops fetching
// and finishes what it holds, within stopTimeout.
func (s *session) run(ctx context.Context) error {
	work, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	stages, work := errgroup.WithContext(work)
	// One batch may wait for each stage, which keeps reads going through an fsync. Beyond that,
	// messages gather in the inbox and the next group grows.
	prepared, applied := make(chan step, 1), make(chan step, 1)
	stages.Go(func() error {
		defer close(prepared)
		return store.Guard(func() error { return s.prepare(work, prepared) })
	})
	stages.Go(func() error {
		defer close(applied)
		return store.Guard(func() error { return s.apply(work, prepared, applied) })
	})
	stages.Go(func() error {
		return store.Guard(func() error { return s.settle(work, applied) })
	})

	intake, stopIntake := context.WithCancel(ctx)
	defer stopIntake()
	defer context.AfterFunc(work, stopIntake)()
	interrupted := s.fetch(intake)
	grace := stopTimeout
	if s.stepErr() != nil {
		grace = 0
	}
	defer time.AfterFunc(grace, abandon).Stop()
	if err := stages.Wait(); err != nil {
		return err
	}
	return interrupted
}

func (s *session) prepareGroup(ctx context.Context, group []*Message, out chan<- step) error {
	failpoint.Reach(s.config.Stream, "after-fetch")
	for _, m := range group {
		failpoint.Handle(s.config.Stream, m.Sequence)
	}
	return s.retry(ctx, s.preparing, func() error {
		return s.feed.Prepare(ctx, group, func(batch Batch) error {
			s.preparing.Report(nil)
			next := step{Batch: batch, messages: group[:batch.Completes]}
			group = group[batch.Completes:]
			return send(ctx, out, next)
		})
	})
}

func (s *session) apply(ctx context.Context, in <-chan step, out chan<- step) error {
	defer s.repeating.Store(false)
	applied := s.settled.Load()
	for next := range in {
		if next.reached != nil {
			if err := send(ctx, out, next); err != nil {
				return err
			}
			continue
		}
		if s.config.Permit() != nil {
			if err := s.applying.Retry(ctx, s.config.Permit); err != nil {
				return err
			}
		}
		s.repeating.Store(applied < s.start.Sequence)
		tx := &Tx{config: &s.config, messages: next.messages}
		err := s.config.Store.Update(func(btx *bolt.Tx) error {
			tx.Tx = btx
			if err := next.Apply(tx); err != nil {
				return err
			}
			return s.advance(tx)
		})
		if s.panicIn(err) == nil {
			s.applying.Report(err)
		}
		if err != nil {
			return err
		}
		failpoint.Reach(s.config.Stream, "after-fsync")
		if n := len(next.messages); n > 0 {
			applied = next.messages[n-1].Sequence
			s.repeating.Store(applied < s.start.Sequence)
			if applied >= s.tail {
				s.signalCaughtUp()
			}
		}
		for _, o := range tx.outcomes {
			// A sender that misses its outcome sends again.
			publish := func() { _ = s.config.Conn.Publish(wire.ResultPrefix+o.requestID, o.body) }
			if next.Answer == nil {
				publish()
			} else {
				next.Answer(o.body, publish)
			}
		}
		next.Apply = nil // lets go of what only the transaction needed
		if err := send(ctx, out, next); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) settle(ctx context.Context, in <-chan step) error {
	for next := range in {
		if next.reached != nil {
			close(next.reached)
		}
		if next.After != nil {
			failpoint.Reach(s.config.Stream, "before-after-commit")
			if err := s.retry(ctx, s.settling, func() error { return next.After(ctx) }); err != nil {
				return err
			}
		}
		if n := len(next.messages); n > 0 {
			failpoint.Reach(s.config.Stream, "before-ack")
			last := next.messages[n-1]
			s.settled.Store(last.Sequence)
			s.backlog.settle(last.Sequence)
			s.noteWorking()
			// A lost acknowledgement costs nothing: the stored position decides what comes next.
			if last.delivery != nil {
				_ = last.delivery.Ack()
			}
		}
	}
	return nil
}

func send(ctx context.Context, to chan<- step, next step) error {
	select {
	case to <- next:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
