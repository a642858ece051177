package consumer

import (
	"cmp"
	"context"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/internal/store"
)

// largestEarlyGroup is the last size of group that a session handles with nothing else under way.
const largestEarlyGroup = 1024

// prepare takes up a backlog in groups of 1, 2, 4 and so on, and lets each be settled before the next. So whatever
// one message does to the process, each attempt gets nearer to it, until it is the first and can be named.
// After an orderly stop no message is under suspicion, and only the first is handled alone.
func (s *session) prepare(ctx context.Context, out chan<- step) error {
	size, largest := 1, largestEarlyGroup
	if s.stoppedInOrder(s.start) {
		largest = 1
	}
	for waiting := s.inbox.take(); waiting != nil; waiting = s.inbox.take() {
		for ; len(waiting) > 0 && waiting[0].Sequence <= s.tail && size <= largest; size *= 2 {
			var err error
			group := waiting[:min(size, len(waiting))]
			if size == 1 {
				err = s.finishFirst(ctx, group[0], out)
			} else {
				err = s.finishGroup(ctx, group, out)
			}
			if err != nil {
				return err
			}
			waiting = waiting[len(group):]
		}
		if len(waiting) > 0 {
			if err := s.prepareGroup(ctx, waiting, out); err != nil {
				return err
			}
		}
	}
	return nil
}

// appliedAtStop is the counter that has Position.Applied as of the last orderly stop.
const appliedAtStop = "applied-at-stop"

// stoppedInOrder reports whether nothing was applied since the store was made, or since an orderly stop.
// Streams of events share a store, and do not keep that.
func (c *Consumer) stoppedInOrder(p store.Position) (inOrder bool) {
	_ = c.config.Store.View(func(tx *bolt.Tx) error {
		inOrder = c.config.Events == nil && store.Counter(tx, appliedAtStop) == p.Applied
		return nil
	})
	return inOrder
}

// noteStop counts a stop as orderly if all that was applied is settled.
func (c *Consumer) noteStop() error {
	if c.config.Events != nil || c.config.Store.Err() != nil || c.config.Permit() != nil {
		return nil
	}
	p, err := c.position()
	if err != nil || c.settled.Load() < p.Sequence || c.stoppedInOrder(p) {
		return err
	}
	return c.config.Store.Update(func(tx *bolt.Tx) error { return store.SetCounter(tx, appliedAtStop, p.Applied) })
}

// finishFirst handles the backlog's first message, or skips it if an operator has ordered that.
func (s *session) finishFirst(ctx context.Context, m *Message, out chan<- step) (err error) {
	if s.sessions == 0 {
		s.config.Log.Info().Uint64("sequence", m.Sequence).Str("subject", m.Subject).Msg("resuming with a waiting message")
	}
	s.alone = m
	ordered := s.orderedSkip()
	if ordered == m.Sequence {
		err = send(ctx, out, step{Batch: skipBatch, messages: []*Message{m}})
	} else {
		err = s.prepareGroup(ctx, []*Message{m}, out)
	}
	if err := cmp.Or(err, s.awaitSettled(ctx, out)); err != nil {
		return err
	}
	s.alone = nil
	if ordered != 0 {
		s.closeSkipOrder(ordered, m)
	}
	return nil
}

func (s *session) finishGroup(ctx context.Context, group []*Message, out chan<- step) error {
	if err := s.prepareGroup(ctx, group, out); err != nil {
		return err
	}
	return s.awaitSettled(ctx, out)
}

// awaitSettled returns once all that was sent is settled, and a restart would not repeat it.
func (s *session) awaitSettled(ctx context.Context, out chan<- step) error {
	reached := make(chan struct{})
	if err := send(ctx, out, step{reached: reached}); err != nil {
		return err
	}
	select {
	case <-reached:
		return s.saveSettled()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
