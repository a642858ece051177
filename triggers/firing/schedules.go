package firing

import (
	"context"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/triggers/condition"
	"github.com/rp-dag/rp-dag/triggers/schedule"
)

// ScheduleOf reads a trigger's schedule. A period counts from the trigger's creation.
func ScheduleOf(t wire.Trigger) (*schedule.Schedule, error) {
	zone, err := schedule.Zone(t.TimeZone)
	if err != nil {
		return nil, wire.Errorf(wire.BadRequest, "timeZone %q %v", wire.Clip(t.TimeZone, 100), err)
	}
	s, err := schedule.Parse(t.Schedule, zone, t.CreatedAt)
	if err != nil {
		return nil, wire.Errorf(wire.BadRequest, "schedule %q %v", wire.Clip(t.Schedule, 100), err)
	}
	return s, nil
}

// A scheduler makes a firing due for each scheduled time.
type scheduler struct {
	engine *Engine

	rules  *rules
	timers map[string]*timer
}

// A timer is the schedule of one trigger that is on.
type timer struct {
	*version
	schedule *schedule.Schedule
	// last is the latest time that has fired or came before the schedule, and next the one after it.
	last, next time.Time
}

// step looks at the clock at least once a second, since that may be set.
func (s *scheduler) step(ctx context.Context) (time.Duration, error) {
	if err := s.load(); err != nil {
		return 0, err
	}
	now, pause := time.Now(), time.Second
	for _, t := range s.timers {
		pause = min(pause, t.next.Sub(now))
	}
	if pause > 0 {
		return pause, nil
	}
	// An edit that waits in the stream may switch the schedule off.
	if _, err := s.engine.awaitCommands(ctx); err != nil {
		return 0, err
	}
	if err := s.load(); err != nil {
		return 0, err
	}
	return 0, s.fire(now)
}

// load brings the timers in line with the triggers.
func (s *scheduler) load() error {
	return s.engine.config.Store.View(func(tx *bolt.Tx) error {
		current := s.engine.rulesAt(tx, endOfTime)
		if current == s.rules {
			return nil
		}
		timers := map[string]*timer{}
		for _, r := range current.durable {
			v := r.current()
			if v.Schedule == "" || !v.Enabled {
				continue
			}
			if known := s.timers[r.queue]; known != nil && known.Revision == v.Revision {
				timers[r.queue] = known
				continue
			}
			parsed, err := ScheduleOf(v.Trigger)
			if err != nil {
				s.engine.config.Log.Error().Err(err).Str("trigger", v.ID).Msg("a stored schedule cannot be read")
				continue
			}
			last, _ := getJSON[time.Time](tx, schedulesBucket, r.queue)
			if last.Before(v.ActiveSince) {
				last = v.ActiveSince
			}
			timers[r.queue] = &timer{v, parsed, last, parsed.Next(last)}
		}
		s.rules, s.timers = current, timers
		return nil
	})
}

// fire stores the latest time of each schedule that is due together with its firing, so that it fires once.
func (s *scheduler) fire(now time.Time) error {
	return s.engine.config.Store.Update(func(tx *bolt.Tx) error {
		for queue, t := range s.timers {
			if t.next.After(now) {
				continue
			}
			at, _ := t.schedule.Latest(t.last, now)
			if err := putJSON(tx, schedulesBucket, queue, at.UTC()); err != nil {
				return err
			}
			tx.OnCommit(func() { t.last, t.next = at, t.schedule.Next(at) })
			ev := &condition.Event{Body: scheduledBody(at)}
			if r := s.engine.decide(t.version, ev, at, "schedule"); r != nil {
				if err := s.engine.putRecords(tx, r); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func scheduledBody(at time.Time) []byte {
	return []byte(`{"scheduledAt":"` + at.UTC().Format(time.RFC3339) + `"}`)
}
