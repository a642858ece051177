package triggers

import (
	"cmp"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/triggers/condition"
	"github.com/rp-dag/rp-dag/triggers/firing"
	"github.com/rp-dag/rp-dag/triggers/schedule"
)

const (
	maxConditionBytes = 4096
	maxScheduleBytes  = 512
	maxConcurrency    = 10_000
)

// ErrAlwaysDurable refuses a trigger that is said not to be durable, and has a field which implies that it is.
var ErrAlwaysDurable = wire.Errorf(wire.BadRequest, "a trigger with a condition, a schedule or a concurrency is always durable")

// ErrZoneWithoutSchedule refuses a trigger that has a time zone and no schedule.
var ErrZoneWithoutSchedule = wire.Errorf(wire.BadRequest, `field "timeZone" needs a schedule`)

// NeedsCapture reports whether an edit has the worker begin to keep a topic's events for a trigger.
func NeedsCapture(before, after wire.Trigger) bool {
	return after.Durable && after.Topic != "" && (!before.Durable || before.Topic != after.Topic)
}

// checkCause returns a bad_request unless a topic and the durable fields make up what fires a trigger.
func checkCause(topic string, d wire.Durability) error {
	if d.TimeZone != "" && d.Schedule == "" {
		return ErrZoneWithoutSchedule
	}
	return cmp.Or(CheckEither(topic, d.Schedule), CheckDurability(d))
}

// CheckEither returns a bad_request unless there is either a valid topic or a schedule.
func CheckEither(topic, schedule string) error {
	if schedule == "" {
		return CheckField("topic", topic)
	}
	if topic != "" {
		return wire.Errorf(wire.BadRequest, "a trigger has a topic or a schedule, and not both")
	}
	return nil
}

// CheckDurability checks each field that is set, apart from the others.
func CheckDurability(d wire.Durability) error {
	switch {
	case d.Concurrency < 0 || d.Concurrency > maxConcurrency:
		return wire.Errorf(wire.BadRequest, `field "concurrency" must be from 1 to %d, not %d`, maxConcurrency, d.Concurrency)
	case len(d.When) > maxConditionBytes:
		return tooLong("when", d.When, maxConditionBytes)
	case len(d.Schedule) > maxScheduleBytes:
		return tooLong("schedule", d.Schedule, maxScheduleBytes)
	}
	if d.When != "" {
		if _, err := condition.Compile(d.When); err != nil {
			return wire.Errorf(wire.BadRequest, `the condition in "when" has a fault %s`, wire.Clip(err.Error(), 400))
		}
	}
	if d.Schedule+d.TimeZone == "" {
		return nil
	}
	d.Schedule = cmp.Or(d.Schedule, "@daily")
	_, err := firing.ScheduleOf(wire.Trigger{Durability: d})
	return err
}

// looksLikeSchedule reports whether a topic was meant as one.
func looksLikeSchedule(topic string) bool {
	if !strings.HasPrefix(topic, "@") && !strings.Contains(topic, " ") {
		return false
	}
	_, err := schedule.Parse(topic, time.UTC, time.Time{})
	return err == nil
}

// CheckNoSchedule refuses a topic such as @daily. It is a valid subject, on which no event would ever come.
func CheckNoSchedule(topic string) error {
	if looksLikeSchedule(topic) {
		return badTopic(topic, `is a schedule; give it as "schedule", or with --schedule`)
	}
	return nil
}

func checkTopicIsNoSchedule(command any) error {
	switch c := command.(type) {
	case *wire.NewTrigger:
		return CheckNoSchedule(c.Topic)
	case *wire.TriggerUpdate:
		if c.Topic != nil {
			return CheckNoSchedule(*c.Topic)
		}
	}
	return nil
}

// Updated returns a trigger with the fields of a valid update, or a bad_request if they do not go with the rest.
func Updated(t wire.Trigger, u *wire.TriggerUpdate) (wire.Trigger, error) {
	assign(&t.Name, u.Name)
	assign(&t.Script, u.Script)
	assign(&t.Enabled, u.Enabled)
	if u.Params != nil && !wire.SameJSON(u.Params, t.Params) {
		t.Params = storedParams(u.Params)
	}
	if u.Topic != nil && *u.Topic != "" {
		t.Topic, t.Schedule, t.TimeZone = *u.Topic, "", ""
	}
	assignDurability(&t.Durability, u)
	if t.Schedule != "" {
		t.Topic = ""
	}
	switch {
	case t.Topic == "" && t.Schedule == "":
		return t, wire.Errorf(wire.BadRequest, "without its schedule the trigger needs a topic")
	case t.TimeZone != "" && t.Schedule == "":
		return t, ErrZoneWithoutSchedule
	case t.Implied() && u.Durable != nil && !*u.Durable:
		return t, ErrAlwaysDurable
	}
	t.Durable = t.Durable || t.Implied()
	return t, nil
}

func assignDurability(d *wire.Durability, u *wire.TriggerUpdate) {
	assign(&d.Durable, u.Durable)
	assign(&d.When, u.When)
	assign(&d.Schedule, u.Schedule)
	assign(&d.TimeZone, u.TimeZone)
	assign(&d.Concurrency, u.Concurrency)
}

func assign[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// activeSince is what an edit at a time leaves of Trigger.ActiveSince.
func activeSince(before, after wire.Trigger, edited time.Time) time.Time {
	sameCause := before.Topic == after.Topic && before.Schedule == after.Schedule && before.TimeZone == after.TimeZone
	switch {
	case !after.Durable:
		return time.Time{}
	case before.Durable && sameCause && (before.Enabled || !after.Enabled):
		return before.ActiveSince
	}
	return edited
}
