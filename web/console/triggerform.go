package console

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
)

// A triggerForm holds what was typed, so that a refusal loses none of it, and what it was typed over, so that
// a save changes nothing else and undoes nothing that its author has not seen.
type triggerForm struct {
	ID, Reason  string
	Typed, Seen fieldTexts
	// Enabled is asked only for a new trigger.
	Enabled bool
	// Revision and CreatedAt tell which trigger was seen, of all that have had this id.
	Revision  uint64
	CreatedAt time.Time
	// Nonce tells one showing of the form from the next.
	Nonce string
}

func formOf(t wire.Trigger) triggerForm {
	return triggerForm{ID: t.ID, Typed: textsOf(t), Seen: textsOf(t), Enabled: t.Enabled, Revision: t.Revision, CreatedAt: t.CreatedAt}
}

func readTriggerForm(r *request) triggerForm {
	f := triggerForm{
		ID: strings.TrimSpace(r.get("id")), Reason: r.attribution().Reason, Typed: readTexts(r, ""), Seen: readTexts(r, "seen."),
		Enabled: r.get("enabled") != "", Nonce: r.get("nonce"),
	}
	// A form that does not say has seen no trigger, which is a conflict.
	f.Revision, _ = strconv.ParseUint(r.get("revision"), 10, 64)
	f.CreatedAt, _ = time.Parse(time.RFC3339Nano, r.get("createdAt"))
	return f
}

// request is the same when one form is sent twice, as by a double click, and differs once anything is retyped.
func (f triggerForm) request() wire.Request {
	if f.Nonce == "" {
		return wire.Request{}
	}
	return wire.Request{RequestID: "console-" + digest(f)}
}

func (f triggerForm) retyped(name string) bool { return !f.Typed.same(f.Seen, name) }

// Unsaved reports whether any field was retyped.
func (f triggerForm) Unsaved() bool { return slices.ContainsFunc(sortedKeys(f.Typed), f.retyped) }

func ifRetyped[T any](f triggerForm, name string, value T) *T {
	if f.retyped(name) {
		return &value
	}
	return nil
}

// update holds only the fields that were retyped. current supplies the exact values of what was seen, where a
// form can only show something like them.
func (f triggerForm) update(current wire.Trigger) (wire.TriggerUpdate, error) {
	wanted, _ := f.wanted(textsOf(current))
	typed, err := wanted.trigger()
	if err != nil {
		return wire.TriggerUpdate{}, err
	}
	u := wire.TriggerUpdate{
		Request: f.request(), ID: f.ID, Attribution: wire.Attribution{Actor: actor, Reason: f.Reason},
		Name: ifRetyped(f, "name", typed.Name), Topic: ifRetyped(f, "topic", typed.Topic), Script: ifRetyped(f, "script", typed.Script),
		Durable: ifRetyped(f, "durable", typed.Durable), When: ifRetyped(f, "when", typed.When),
		Schedule: ifRetyped(f, "schedule", typed.Schedule), TimeZone: ifRetyped(f, "timeZone", typed.TimeZone),
		Concurrency: ifRetyped(f, "concurrency", typed.Concurrency),
		IfSeen: &wire.Trigger{
			ID: f.ID, Revision: f.Revision, CreatedAt: f.CreatedAt,
			Name: current.Name, Topic: current.Topic, Script: current.Script, Durability: current.Durability,
		},
	}
	if (typed.Topic == "") == (typed.Schedule == "") {
		return u, wire.Errorf(wire.BadRequest, "give either a topic or a schedule")
	}
	// The one that is set replaces the other.
	if typed.Topic == "" {
		u.Topic = nil
	}
	if f.retyped("params") {
		u.Params, u.IfSeen.Params = typed.Params, current.Params
		if typed.Params == nil {
			u.Params = json.RawMessage("null")
		}
	}
	return u, nil
}

// wanted is what was typed, with the changes that others have made to the parameters since. It also reports
// whether they changed a parameter that was retyped, which keeps the typed value.
func (f triggerForm) wanted(now fieldTexts) (texts fieldTexts, paramsClash bool) {
	seen, typed := []byte(f.Seen["params"]), []byte(f.Typed["params"])
	if now.same(f.Seen, "params") {
		return f.Typed, false
	}
	if len(seen) > 0 && !json.Valid(seen) || !json.Valid(typed) {
		return f.Typed, true
	}
	merged, paramsClash := jsondiff.Merge(seen, typed, []byte(now["params"]))
	texts = maps.Clone(f.Typed)
	texts["params"] = indented(merged)
	return texts, paramsClash
}

// A clash is a field that someone else has changed too.
type clash struct {
	Label        string
	Theirs, Mine string
}

// clashes lists the retyped fields that no longer hold what was seen, nor already what was typed.
func (f triggerForm) clashes(current wire.Trigger) (found []clash) {
	now, remade := textsOf(current), !f.CreatedAt.Equal(current.CreatedAt)
	// A topic and a schedule replace each other, so a change of either meets a change of the other.
	causeMoved := !now.same(f.Seen, "topic") || !now.same(f.Seen, "schedule")
	wanted, paramsClash := f.wanted(now)
	for _, field := range triggerFields {
		moved := !now.same(f.Seen, field.name)
		switch field.name {
		case "topic", "schedule":
			moved = causeMoved
		case "params":
			moved = paramsClash
		}
		if (moved || remade) && f.retyped(field.name) && !now.same(wanted, field.name) {
			theirs, mine := jsondiff.Excerpts(now[field.name], wanted[field.name], 2000)
			found = append(found, clash{field.label, theirs, mine})
		}
	}
	return found
}

// over returns the form as if its fields had been retyped over the current trigger.
func (f triggerForm) over(current wire.Trigger) triggerForm {
	next := formOf(current)
	next.Reason = f.Reason
	wanted, _ := f.wanted(next.Seen)
	for name, text := range wanted {
		if f.retyped(name) {
			next.Typed[name] = text
		}
	}
	return next
}
