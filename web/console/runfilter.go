package console

import (
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
)

// A runFilter is the list's form, which lives in the URL.
type runFilter struct {
	Search, Status, Workflow, Label string
	// From and To are times in UTC, as a datetime-local control spells them. To is not included.
	Since, Day, From, To string
	Roots                bool
}

const formTime = "2006-01-02T15:04:05"

func readRunFilter(r *request) runFilter {
	field := func(name string) string { return strings.TrimSpace(r.get(name)) }
	return runFilter{
		Search: field("q"), Status: wire.NormalState(strings.ToLower(field("status"))), Workflow: r.get("workflow"), Label: field("label"),
		Since: field("since"), Day: field("day"), From: inFormTime(field("from")), To: inFormTime(field("to")), Roots: field("roots") != "",
	}
}

// inFormTime spells a time from an address so that its control can show it. Any other text stays as it is.
func inFormTime(text string) string {
	for _, layout := range []string{time.RFC3339, formTime, "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t.UTC().Format(formTime)
		}
	}
	return text
}

// Narrowed reports whether anything but the status selects runs.
func (f runFilter) Narrowed() bool { return f != runFilter{Status: f.Status} }

// selection reads all of the form but the search.
func (f runFilter) selection(now time.Time) (present.RunSelection, error) {
	s := present.RunSelection{Roots: f.Roots}
	if f.Status != "" {
		s.States = []string{f.Status}
	}
	if f.Workflow != "" {
		s.Workflows = []string{f.Workflow}
	}
	if f.Label != "" {
		name, value, paired := strings.Cut(f.Label, "=")
		if !paired || name == "" {
			return s, wire.Errorf(wire.BadRequest, "Write the label as name=value, such as order=42, not %q.", f.Label)
		}
		s.Labels = []string{strings.TrimSpace(name) + "=" + strings.TrimSpace(value)}
	}
	var err error
	s.Since, s.Until, err = f.period(now)
	return s, err
}

// period is the time that all the form's bounds have in common. An open end is zero.
func (f runFilter) period(now time.Time) (since, until time.Time, err error) {
	if f.From != "" {
		if since, err = time.Parse(formTime, f.From); err != nil {
			return since, until, badTime("from", f.From)
		}
	}
	if f.To != "" {
		if until, err = time.Parse(formTime, f.To); err != nil {
			return since, until, badTime("to", f.To)
		}
		if !since.Before(until) {
			return since, until, wire.Errorf(wire.BadRequest, "The time from must be before the time to.")
		}
	}
	if f.Since != "" {
		length, err := present.ParseDuration(f.Since)
		if err != nil {
			return since, until, wire.Errorf(wire.BadRequest, "The period must be a duration such as 15m or 7d, not %q.", f.Since)
		}
		since = later(since, now.Add(-length))
	}
	if f.Day != "" {
		day, err := time.Parse(time.DateOnly, f.Day)
		if err != nil {
			return since, until, wire.Errorf(wire.BadRequest, "The day must be a date such as 2026-08-29, not %q.", f.Day)
		}
		since, until = later(since, day), earlierEnd(until, day.AddDate(0, 0, 1))
	}
	return since, until, nil
}

func badTime(name, text string) error {
	return wire.Errorf(wire.BadRequest, "The time %s must be written as 2026-08-29T14:30, not %q.", name, text)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// earlierEnd takes a zero first end for an open one.
func earlierEnd(end, other time.Time) time.Time {
	if end.IsZero() || other.Before(end) {
		return other
	}
	return end
}
