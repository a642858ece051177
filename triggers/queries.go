package triggers

import (
	"context"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query/filter"
)

// catchUpWait is how long a query waits for the store to catch up, which hides an ordinary restart.
const catchUpWait = time.Second

var filterFields = filter.Fields[*wire.Trigger]{
	"id":      filter.String(func(t *wire.Trigger) string { return t.ID }),
	"name":    filter.String(func(t *wire.Trigger) string { return t.Name }),
	"topic":   filter.String(func(t *wire.Trigger) string { return t.Topic }),
	"script":  filter.String(func(t *wire.Trigger) string { return t.Script }),
	"enabled": filter.Bool(func(t *wire.Trigger) bool { return t.Enabled }),
}

// Active answers wire.ActiveTriggers.
func (s *Service) Active(ctx context.Context, _ wire.Empty) (wire.ActiveSet, error) {
	if err := s.awaitCaughtUp(ctx); err != nil {
		return wire.ActiveSet{}, err
	}
	now := s.current.Load()
	active := wire.ActiveSet{Items: make([]wire.Trigger, 0, len(now.triggers)), Revision: now.revision}
	for _, t := range now.triggers {
		if t.Enabled {
			active.Items = append(active.Items, t)
		}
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
	for _, t := range s.current.Load().triggers {
		switch {
		case !wire.TopicMatches(t.Topic, req.Topic):
		case t.Enabled:
			matches.Items = append(matches.Items, s.flagged(t))
		default:
			matches.Disabled = append(matches.Disabled, s.flagged(t))
		}
	}
	return matches, nil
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
	var passed []*wire.Trigger
	for i := range now.triggers {
		if t := &now.triggers[i]; passes(t) {
			passed = append(passed, t)
		}
	}
	page, err := wire.PageOf(passed, req.Paging)
	list.Items, list.TotalCount, list.Revision = make([]wire.Trigger, len(page.Items)), page.TotalCount, now.revision
	for i, t := range page.Items {
		list.Items[i] = s.flagged(*t)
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
		return err
	})
	return page, err
}

func (s *Service) flagged(t wire.Trigger) wire.Trigger {
	t.UnknownScript = len(s.scripts) > 0 && !s.scripts[t.Script]
	return t
}

// awaitListable waits until the store has caught up with the stream. While NATS is down it cannot,
// so listings show what is stored and are marked as stale.
func (s *Service) awaitListable(ctx context.Context) (stale bool, err error) {
	if !s.config.Connected() {
		return true, s.config.Store.Err()
	}
	return false, s.awaitCaughtUp(ctx)
}

func (s *Service) awaitCaughtUp(ctx context.Context) error {
	if s.caughtUp() {
		return nil
	}
	if err := s.config.Store.Err(); err != nil {
		return wire.Errorf(wire.Unavailable, "%v", err)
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
