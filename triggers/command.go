package triggers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rp-dag/rp-dag/client/wire"
)

// maxIDBytes leaves room in a subscription's protocol line, since an id names a queue group.
const maxIDBytes = 512

// Validate makes every check of a command that needs no stored state. Its error is a *wire.Error.
func Validate(subject string, body []byte) error {
	command, err := parse(subject, body)
	if err != nil {
		return err
	}
	return checkTopicIsNoSchedule(command)
}

// parse returns a pointer to a valid body of one of the commands.
func parse(subject string, body []byte) (any, error) {
	if !utf8.Valid(body) {
		return nil, wire.Errorf(wire.BadRequest, "the body is not UTF-8")
	}
	switch subject {
	case wire.CreateTrigger.Subject:
		return decode(body, checkCreate)
	case wire.UpdateTrigger.Subject:
		return decode(body, checkUpdate)
	case wire.DeleteTrigger.Subject:
		return decode(body, checkDelete)
	case wire.FireTrigger.Subject:
		return decode(body, checkFire)
	case wire.RetryFirings.Subject, wire.DiscardFirings.Subject:
		return decode(body, checkFailedFirings)
	case wire.EraseFirings.Subject:
		return decode(body, checkErasure)
	case wire.ReleaseSubject.Subject:
		return decode(body, checkRelease)
	}
	return nil, wire.Errorf(wire.BadRequest, "%s is not a trigger command", subject)
}

func decode[T any](body []byte, check func(*T) error) (any, error) {
	command := new(T)
	if err := wire.Decode(body, command); err != nil {
		return nil, err
	}
	return command, check(command)
}

func checkCreate(c *wire.NewTrigger) error {
	var badID error
	if c.ID != "" {
		badID = CheckField("id", c.ID)
	}
	return cmp.Or(badID, CheckField("name", c.Name), checkCause(c.Topic, c.Durability), CheckField("script", c.Script),
		checkParams(c.Params), checkEnvelope(c.Request, c.Attribution))
}

func checkUpdate(u *wire.TriggerUpdate) error {
	ifSet := func(field string, value *string) error {
		if value == nil {
			return nil
		}
		return CheckField(field, *value)
	}
	var given wire.Durability
	assignDurability(&given, u)
	badTopic := ifSet("topic", u.Topic)
	if given.Schedule != "" && u.Topic != nil {
		badTopic = CheckEither(*u.Topic, given.Schedule)
	}
	return cmp.Or(checkTarget(u.ID), ifSet("name", u.Name), badTopic, ifSet("script", u.Script),
		checkParams(u.Params), CheckDurability(given), checkEnvelope(u.Request, u.Attribution))
}

func checkDelete(d *wire.TriggerDeletion) error {
	return cmp.Or(checkTarget(d.ID), checkEnvelope(d.Request, d.Attribution))
}

func checkFire(f *wire.FireRequest) error {
	var fault error
	switch {
	case f.Rerun == "":
		fault = checkTarget(f.ID)
	case f.ID != "" || f.Data != nil || f.Subject != "":
		fault = wire.Errorf(wire.BadRequest, `field "rerun" takes the place of "id", "data" and "subject"`)
	}
	if fault == nil && f.Subject != "" {
		fault = checkSubject(f.Subject)
	}
	return cmp.Or(fault, checkEnvelope(f.Request, f.Attribution))
}

func checkFailedFirings(f *wire.FailedFirings) error {
	if (len(f.IDs) == 0) == (f.Trigger == "") {
		return wire.Errorf(wire.BadRequest, `give either "ids" or "trigger"`)
	}
	if len(f.IDs) > wire.MaxLimit {
		return wire.Errorf(wire.BadRequest, `field "ids" has %d firings and may have %d`, len(f.IDs), wire.MaxLimit)
	}
	return checkEnvelope(f.Request, f.Attribution)
}

func checkErasure(e *wire.FiringErasure) error {
	if len(e.IDs) == 0 || len(e.IDs) > wire.MaxLimit {
		return wire.Errorf(wire.BadRequest, `field "ids" must have from 1 to %d firings, not %d`, wire.MaxLimit, len(e.IDs))
	}
	return checkEnvelope(e.Request, wire.Attribution{})
}

func checkRelease(r *wire.SubjectRelease) error {
	if r.Subject == "" {
		return missing("subject")
	}
	return cmp.Or(checkTopic(r.Subject), checkEnvelope(r.Request, r.Attribution))
}

// CheckField returns a bad_request unless value will do as a trigger's id, name, topic or script.
func CheckField(field, value string) error {
	switch {
	case strings.TrimSpace(value) == "":
		return missing(field)
	case field == "topic":
		return checkTopic(value)
	case field == "script" && (value != strings.TrimSpace(value) || strings.ContainsFunc(value, isInvisible)):
		return wire.Errorf(wire.BadRequest, "script %q has a space at one end or an invisible character", wire.Clip(value, 200))
	case field == "id" && len(value) > maxIDBytes:
		return tooLong(field, value, maxIDBytes)
	case field == "id" && strings.ContainsFunc(value, isBlank):
		return wire.Errorf(wire.BadRequest, "id %q has a space or an invisible character, which the name of its queue group cannot have", wire.Clip(value, 200))
	}
	return nil
}

// checkTarget takes any id: one that no trigger can have is simply not found.
func checkTarget(id string) error {
	if id == "" {
		return missing("id")
	}
	return nil
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || isInvisible(r) }

func isInvisible(r rune) bool { return !unicode.IsGraphic(r) }

func checkParams(params json.RawMessage) error {
	if len(params) > 0 && params[0] != '{' && string(params) != "null" {
		return wire.Errorf(wire.BadRequest, `field "params" must be an object`)
	}
	return nil
}

func checkEnvelope(request wire.Request, by wire.Attribution) error {
	if request.RequestID != "" {
		if err := wire.CheckRequestID(request.RequestID); err != nil {
			return err
		}
	}
	return by.Check()
}

func missing(field string) error {
	return wire.Errorf(wire.BadRequest, "field %q is missing or empty", field)
}

func tooLong(field, value string, limit int) error {
	return wire.Errorf(wire.BadRequest, "field %q has %d bytes and may have %d", field, len(value), limit)
}

// storedParams is checked params as they are kept: compact, with every digit, and nil for null.
func storedParams(params json.RawMessage) json.RawMessage {
	var compact bytes.Buffer
	if string(params) == "null" || json.Compact(&compact, params) != nil {
		return nil
	}
	return compact.Bytes()
}
