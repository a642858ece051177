package triggers

import (
	"context"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/query/filter"
	"github.com/rp-dag/rp-dag/internal/textfold"
	"github.com/rp-dag/rp-dag/triggers/condition"
	"github.com/rp-dag/rp-dag/triggers/firing"
)

// catchUpWait is how long a query waits for the store to catch up, which hides an ordinary restart.
const catchUpWait = time.Second

// maxDrainingBytes keeps the triggers that activeTriggers lists twice from overfilling its reply. The others have
// their turn when these have drained.
const maxDrainingBytes = 32 << 10

// listedTimes is how many of a schedule's next times a listing has.
const listedTimes = 3

var filterFields = filter.Fields[*wire.Trigger]{
	"id":       filter.String(func(t *wire.Trigger) string { return t.ID }),
	"name":     filter.String(func(t *wire.Trigger) string { return t.Name }),
	"topic":    filter.String(func(t *wire.Trigger) string { return t.Topic }),
	"script":   filter.String(func(t *wire.Trigger) string { return t.Script }),
	"enabled":  filter.Bool(func(t *wire.Trigger) bool { return t.Enabled }),
	"durable":  filter.Bool(func(t *wire.Trigger) bool { return t.Durable }),
	"schedule": filter.String(func(t *wire.Trigger) string { return t.Schedule }),
}

// Active answers wire.ActiveTriggersFor.
func (s *Service) Active(ctx context.Context, req wire.ActiveRequest) (wire.ActiveSet, error) {
	s.noteRuntime(req.Runtime)
	if err := s.awaitCaughtUp(ctx); err != nil {
		return wire.ActiveSet{}, err
	}
	// A runtime should find the consumers that it is told of.
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	captured := s.Firings.AwaitAttempt(ctx)
	now := s.current.Load()
	active := wire.ActiveSet{
		Items: []wire.Trigger{}, Durable: []wire.Trigger{}, Delivery: s.Firings.Delivery(), Revision: now.revision, Damaged: now.damaged,
	}
	drainingRoom := maxDrainingBytes
	for _, t := range now.triggers {
		t.ActiveSince = time.Time{}
		switch {
		case !t.Enabled:
		case t.Durable && !s.isConverting(t.ID, captured):
			t.Consumer = firing.QueueName(t)
			active.Durable = append(active.Durable, t)
		default:
			t.Durability = wire.Durability{}
			active.Items = append(active.Items, t)
			if drainingRoom > 0 && s.Firings.IsDraining(t) {
				drainingRoom -= Size(t)
				t.Consumer = firing.QueueName(t)
				active.Draining = append(active.Draining, t)
			}
		}
	}
	if !query.MayReveal(ctx) {
		maskAll(s.config.Mask, active.Items, active.Durable, active.Draining)
	}
	return active, nil
}

// Match answers wire.MatchTriggers.
func (s *Service) Match(ctx context.Context, req wire.MatchRequest) (wire.Matches, error) {
	matches := wire.Matches{Items: []wire.Trigger{}, Disabled: []wire.Trigger{}}
	if err := checkSubject(req.Topic); err != nil {
		return matches, err
	}
	if err := s.awaitCaughtUp(ctx); err != nil {
		return matches, err
	}
	event := &condition.Event{Subject: req.Topic, Header: map[string][]string{}, Body: req.Data}
	for name, value := range req.Headers {
		event.Header[name] = []string{value}
	}
	for _, t := range s.current.Load().triggers {
		if t.Topic == "" || !wire.TopicMatches(t.Topic, req.Topic) {
			continue
		}
		// A condition that compares a secret with the event would confirm a guess.
		if !query.MayReveal(ctx) {
			t = masked(s.config.Mask, t)
		}
		verdict, err := s.Firings.Judge(t, event)
		switch {
		case err != nil:
			return matches, err
		case !t.Enabled:
			matches.Disabled = append(matches.Disabled, s.annotated(t))
		case verdict.Fires:
			matches.Items = append(matches.Items, s.annotated(t))
		default:
			matches.Skipped = append(matches.Skipped, s.annotated(t))
		}
		if t.Enabled && verdict.Reason != "" {
			matches.Verdicts = append(matches.Verdicts, verdict)
		}
	}
	maskAll(s.config.Mask, matches.Items, matches.Skipped, matches.Disabled)
	return matches, ctx.Err()
}

// CheckCapture answers wire.CheckCapture.
func (s *Service) CheckCapture(ctx context.Context, req wire.CaptureRequest) (check wire.CaptureCheck, err error) {
	for _, topic := range req.Topics {
		if err := checkTopic(topic); err != nil {
			return check, err
		}
	}
	check.DurableByDefault = s.runtimes.firingsSeen.Load()
	check.Refused, err = s.Firings.Refusals(ctx, req.Topics)
	return check, err
}

// ListFirings answers wire.ListFirings.
func (s *Service) ListFirings(ctx context.Context, req wire.FiringListRequest) (wire.FiringList, error) {
	return s.Firings.List(ctx, req)
}

// GetFiring answers wire.GetFiring.
func (s *Service) GetFiring(ctx context.Context, req wire.FiringRequest) (wire.FiringDetail, error) {
	return s.Firings.Get(ctx, req)
}

// List answers wire.ListTriggers.
func (s *Service) List(ctx context.Context, req wire.TriggerListRequest) (list wire.TriggerList, err error) {
	passes, err := filterFields.Compile(req.Filter)
	if err != nil {
		return list, err
	}
	if list.Stale, err = s.awaitListable(ctx); err != nil {
		return list, err
	}
	now := s.current.Load()
	terms := textfold.TermsOf(req.Search)
	var passed []*wire.Trigger
	for i := range now.triggers {
		if t := &now.triggers[i]; passes(t) && terms.AllIn(t.ID, t.Name, t.Topic, t.Schedule, t.Script) {
			passed = append(passed, t)
		}
	}
	page, err := wire.PageOf(passed, req.Paging)
	list.Items, list.TotalCount, list.Revision = make([]wire.Trigger, len(page.Items)), page.TotalCount, now.revision
	list.Damaged = now.damaged
	for i, t := range page.Items {
		list.Items[i] = s.annotated(*t)
	}
	if req.Reveal && query.MayReveal(ctx) {
		list.Mask = s.config.Mask.String()
	} else {
		maskAll(s.config.Mask, list.Items)
	}
	return list, err
}

// History answers wire.TriggerHistory.
func (s *Service) History(ctx context.Context, req wire.HistoryRequest) (page wire.Page[wire.TriggerChange], err error) {
	if _, err := s.awaitListable(ctx); err != nil {
		return page, err
	}
	err = s.config.Store.View(func(tx *bolt.Tx) error {
		page, err = readHistory(tx, req)
		for i, change := range page.Items {
			page.Items[i] = maskedChange(tx, s.config.Mask, change)
		}
		return err
	})
	return page, err
}

// annotated adds what listings show beside the stored fields.
func (s *Service) annotated(t wire.Trigger) wire.Trigger {
	t.UnknownScript = s.isUnknown(t.Script)
	s.Firings.Annotate(&t)
	if s.isUnheard(t) {
		t.Problem = "no runtime is connected, so its events are missed"
	}
	if t.Schedule == "" || !t.Enabled {
		return t
	}
	if times, err := firing.ScheduleOf(t); err == nil {
		for next := time.Now(); len(t.NextTimes) < listedTimes; {
			next = times.Next(next)
			t.NextTimes = append(t.NextTimes, next)
		}
	}
	return t
}

func (s *Service) isUnknown(script string) bool { return len(s.scripts) > 0 && !s.scripts[script] }

// awaitListable waits until the store has caught up with the stream. While NATS is down it cannot,
// so listings show what is stored and are marked as stale.
func (s *Service) awaitListable(ctx context.Context) (stale bool, err error) {
	if !s.config.Bus.Conn.IsConnected() {
		return true, s.storeErr()
	}
	return false, s.awaitCaughtUp(ctx)
}

func (s *Service) awaitCaughtUp(ctx context.Context) error {
	if err := s.storeErr(); err != nil || s.caughtUp() {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	select {
	case <-s.config.CaughtUp:
		return nil
	case <-ctx.Done():
		return wire.Errorf(wire.Unavailable, "the trigger store has not caught up with the stream %s yet; ask again shortly", wire.StreamTriggers)
	}
}
