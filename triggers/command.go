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
	_, err := parse(subject, body)
	return err
}

// parse returns a valid *wire.NewTrigger, *wire.TriggerUpdate or *wire.TriggerDeletion.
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
	return cmp.Or(badID, CheckField("name", c.Name), CheckField("topic", c.Topic), CheckField("script", c.Script),
		checkParams(c.Params), checkEnvelope(c.Request, c.Attribution))
}

func checkUpdate(u *wire.TriggerUpdate) error {
	ifSet := func(field string, value *string) error {
		if value == nil {
			return nil
		}
		return CheckField(field, *value)
	}
	return cmp.Or(checkTarget(u.ID), ifSet("name", u.Name), ifSet("topic", u.Topic), ifSet("script", u.Script),
		checkParams(u.Params), checkEnvelope(u.Request, u.Attribution))
}

func checkDelete(d *wire.TriggerDeletion) error {
	return cmp.Or(checkTarget(d.ID), checkEnvelope(d.Request, d.Attribution))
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
