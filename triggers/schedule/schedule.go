// Package schedule works out when a trigger's schedule fires, also while a time zone's clocks change.
package schedule

import (
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"time"
	_ "time/tzdata" // A small container has no zone files.

	cron "github.com/netresearch/go-cron"
)

const (
	allHours   = 1<<24 - 1
	allMinutes = 1<<60 - 1
	// searchYears reaches the next 29 February from any day.
	searchYears = 9
)

// A day fires if either of its two fields says so, as in the cron of Unix.
var parser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom).
	WithMaxSearchYears(searchYears)

// A Schedule is either a period or a set of times on the clocks of a zone.
type Schedule struct {
	period time.Duration
	anchor time.Time

	// times is asked in UTC, where no clock ever changes, and its answers are read as the zone's clock times.
	times *cron.SpecSchedule
	zone  *time.Location
	// frequent says that it repeats within an hour.
	frequent bool
}

// Zone returns an IANA time zone, which is UTC for an empty name.
func Zone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "Local" {
		return nil, errors.New("is not an IANA time zone, such as Europe/Lisbon or UTC")
	}
	return zone, nil
}

// Parse reads five cron fields, @daily and its like, or @every with a duration, which counts from anchor.
func Parse(text string, zone *time.Location, anchor time.Time) (*Schedule, error) {
	text = strings.ToLower(strings.Join(strings.Fields(text), " "))
	if strings.Contains(text, "tz=") {
		return nil, errors.New("names a time zone, which belongs in timeZone")
	}
	if written, ok := strings.CutPrefix(text, "@every "); ok {
		period, err := time.ParseDuration(written)
		if err != nil || period < time.Second || period%time.Second != 0 {
			return nil, errors.New("needs a whole number of seconds after @every, such as 90s, 15m or 24h")
		}
		return &Schedule{period: period, anchor: anchor.Truncate(time.Second), zone: zone}, nil
	}
	parsed, err := parser.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("is not five cron fields (minute hour day month weekday), @daily or @every 90s: %w", err)
	}
	times, ok := parsed.(*cron.SpecSchedule)
	if ok {
		times.Location = time.UTC
	}
	if !ok || times.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, errors.New("names no time that ever comes")
	}
	frequent := times.Hour&allHours == allHours || bits.OnesCount64(times.Minute&allMinutes) > 1
	return &Schedule{times: times, zone: zone, frequent: frequent}, nil
}

// Next returns the first time later than after, in the schedule's zone.
//
// A clock time that comes twice fires the first time, and one that is skipped fires as the gap ends. A schedule
// that repeats within an hour keeps its pace through both.
func (s *Schedule) Next(after time.Time) time.Time {
	if s.period > 0 {
		periods := max(after.Sub(s.anchor), 0)/s.period + 1
		return s.anchor.Add(periods * s.period).In(s.zone)
	}
	// Each round searches one stretch of time in which the zone's offset stays the same.
	for at := after.In(s.zone); ; {
		start, end := at.ZoneBounds()
		if !end.IsZero() && !end.After(at) {
			// ZoneBounds may end a leap year one day early.
			end = at.Add(24 * time.Hour)
		}
		before, offset := offsetAt(start.Add(-time.Second)), offsetAt(at)
		from := after
		if start.After(after) {
			from = start.Add(-time.Second)
			if offset > before && s.firesAfterGap(start, before, offset) {
				return start
			}
		}
		repeatEnds := start.Add(before - offset - time.Second)
		if offset < before && !s.frequent && from.Before(repeatEnds) {
			from = repeatEnds
		}
		next := s.nextAt(offset, from)
		if end.IsZero() || next.Before(end) {
			return next.In(s.zone)
		}
		at = end
	}
}

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

// nextAt is Next in a zone that always has the given offset.
func (s *Schedule) nextAt(offset time.Duration, after time.Time) time.Time {
	return s.times.Next(after.UTC().Add(offset)).Add(-offset)
}

// firesAfterGap reports whether clocks that go forward skip a time that must be made up for.
func (s *Schedule) firesAfterGap(change time.Time, before, after time.Duration) bool {
	lastSecond := change.Add(-time.Second)
	if !s.nextAt(before, lastSecond).Before(change.Add(after - before)) {
		return false
	}
	following := s.nextAt(after, lastSecond)
	keepsPace := s.nextAt(before, following.Add(-time.Hour-time.Second)).Before(change)
	return !s.frequent || !keepsPace
}

// Latest returns the last time that is later than after and no later than now.
func (s *Schedule) Latest(after, now time.Time) (latest time.Time, found bool) {
	// Looking back ever further keeps a long outage from being stepped through.
	for reach := time.Second; ; reach *= 2 {
		from := now.Add(-reach)
		reachedAfter := !from.After(after)
		if reachedAfter {
			from = after
		}
		for next := s.Next(from); !next.After(now); next = s.Next(next) {
			latest, found = next, true
		}
		if found || reachedAfter {
			return latest, found
		}
	}
}
