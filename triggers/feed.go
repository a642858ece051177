package triggers

import (
	"context"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
)

// Prepare checks a group of commands and makes one transaction of it.
func (s *Service) Prepare(ctx context.Context, group []*consumer.Message, emit func(consumer.Batch) error) (err error) {
	if s.unreadable != nil {
		return s.unreadable
	}
	if s.milestones == nil {
		if s.milestones, err = s.readMilestones(ctx); err != nil {
			return err
		}
	}
	b := &batch{Service: s, commands: make([]any, len(group)), refusals: make([]error, len(group))}
	for i, m := range group {
		b.commands[i], b.refusals[i] = parse(m.Subject, m.Data)
		if b.refusals[i] == nil && m.Time.After(s.milestones.oldRulesUntil) {
			b.refusals[i] = checkTopicIsNoSchedule(b.commands[i])
		}
	}
	return emit(consumer.Batch{Completes: len(group), Apply: b.apply, Answer: b.answer, After: b.after})
}

// A batch is the commands of one transaction.
type batch struct {
	*Service
	commands []any
	refusals []error

	// rearranges says that streams or consumers must change to fit it.
	rearranges bool
	// lastAction is the time of its last command that acts on firings.
	lastAction time.Time
}

func (b *batch) apply(tx *consumer.Tx) error {
	e := newEdit(tx.Tx, b.current.Load(), b.milestones.oldRulesUntil)
	err := tx.Each(func(i int, m *consumer.Message) (any, error) {
		if b.refusals[i] != nil {
			return nil, b.refusals[i]
		}
		switch c := b.commands[i].(type) {
		case *wire.NewTrigger:
			return b.maskedOutcome(e.create(c, m))
		case *wire.TriggerUpdate:
			return b.maskedOutcome(e.update(c, m))
		case *wire.TriggerDeletion:
			return e.delete(c, m)
		case *wire.FiringErasure:
			// Unlike the other commands on firings, this must be carried out again in a restored store.
			return b.Firings.Erase(e.tx, c)
		}
		return b.act(e, b.commands[i], m)
	})
	if err != nil || len(e.changed) == 0 && !b.rearranges {
		return err
	}
	var converted []string
	for id, now := range e.changed {
		was := e.before.byID[id]
		isDurable, wasDurable := now != nil && now.Durable, was != nil && (was.Durable || b.Firings.IsDraining(*was))
		b.rearranges = b.rearranges || isDurable || wasDurable
		if isDurable && was != nil && !was.Durable && was.Enabled && was.Topic == now.Topic && now.When == "" {
			converted = append(converted, id)
		}
	}
	next := e.before.after(e)
	// This runs before the outcomes, so that runtimes have been told by the time the operator is.
	tx.OnCommit(func() {
		if b.rearranges {
			number := b.Firings.Edited()
			for _, id := range converted {
				b.converting.Store(id, number)
			}
		}
		b.current.Store(next)
		b.Announce()
	})
	return nil
}

func (b *batch) maskedOutcome(outcome any, err error) (any, error) {
	if edited, ok := outcome.(wire.TriggerOutcome); ok {
		edited.Trigger = masked(b.config.Mask, edited.Trigger)
		return edited, err
	}
	return outcome, err
}

// act carries out a command on firings, unless a store that has since been lost or restored did so.
func (b *batch) act(e *edit, command any, m *consumer.Message) (any, error) {
	if !m.Time.After(b.milestones.actedUntil) {
		return wire.Accepted, nil
	}
	b.lastAction = m.Time
	switch c := command.(type) {
	case *wire.FireRequest:
		return b.Firings.Fire(e.tx, c, m, e.find)
	case *wire.FailedFirings:
		return b.Firings.Resolve(e.tx, c, m.Subject == wire.RetryFirings.Subject, e.find)
	}
	b.rearranges = true
	return b.Firings.Release(e.tx, command.(*wire.SubjectRelease)), nil
}

// answer holds an outcome back until the edit is in force. That goes for a command that is sent again too.
func (b *batch) answer(outcome []byte, publish func()) {
	t := gjson.GetBytes(outcome, "trigger")
	needsCapture := t.Get("durable").Bool() && t.Get("enabled").Bool() && t.Get("topic").Str != ""
	if needsCapture || b.rearranges {
		b.Firings.WhenInForce(needsCapture, publish)
	} else {
		publish()
	}
}

func (b *batch) after(ctx context.Context) error {
	if !b.lastAction.IsZero() {
		b.writeMilestone(ctx, actedUntilKey, b.lastAction)
	}
	return nil
}
