package console

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/triggers"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

// shownQueued is how many waiting edits are spelled out.
const shownQueued = 20

// A queuedEdit is a command that waits in the outbox, or that was refused when its turn came.
type queuedEdit struct {
	outbox.Command
	What, ID, Name string
	Held           []heldValue
	// Refusal is why it was refused, or will be.
	Refusal string
}

type heldValue struct{ Field, Text string }

var editVerbs = map[string]string{
	wire.CreateTrigger.Subject: "Create", wire.UpdateTrigger.Subject: "Change", wire.DeleteTrigger.Subject: "Delete",
	wire.FireTrigger.Subject: "Fire", wire.RetryFirings.Subject: "Retry firings", wire.DiscardFirings.Subject: "Discard firings",
}

func describeEdit(command outbox.Command) queuedEdit {
	body := gjson.ParseBytes(command.Body)
	edit := queuedEdit{Command: command, What: editVerbs[command.Subject], ID: body.Get("id").Str, Name: body.Get("name").Str}
	for field, value := range body.ForEach {
		if !slices.Contains([]string{"requestId", "id", "actor", "ifSeen", "ifRevision"}, field.Str) {
			edit.Held = append(edit.Held, heldValue{field.Str, value.String()})
		}
	}
	switch enabled := body.Get("enabled"); {
	case edit.What == "":
		edit.What = command.Subject
	case command.Subject == wire.UpdateTrigger.Subject && enabled.Type == gjson.True:
		edit.What = "Switch on"
	case command.Subject == wire.UpdateTrigger.Subject && enabled.Type == gjson.False:
		edit.What = "Switch off"
	}
	return edit
}

type outboxView struct {
	edits, Refused []queuedEdit
}

// Count is the number of waiting edits.
func (o outboxView) Count() int { return len(o.edits) }

// Shown returns the edits that will be sent first.
func (o outboxView) Shown() []queuedEdit { return o.edits[:min(len(o.edits), shownQueued)] }

func (c *Console) readOutbox() (view outboxView, err error) {
	contents, err := c.Outbox.Contents()
	for _, command := range contents.Items {
		view.edits = append(view.edits, describeEdit(command))
	}
	for _, refusal := range contents.Refused {
		edit := describeEdit(outbox.Command{Subject: refusal.Subject, Body: refusal.Body, Time: refusal.Time})
		edit.Refusal = refusal.Reason
		view.Refused = append(view.Refused, edit)
	}
	return view, err
}

// row shows a stored trigger with the queued edits that concern it, and marks those that it will refuse.
func (o outboxView) row(r *request, t wire.Trigger, back string) triggerRow {
	row := triggerRow{Trigger: t, Expected: t, CanWrite: r.canWrite(), Back: back}
	for i, edit := range o.edits {
		if edit.ID != t.ID || row.DeleteQueued {
			continue
		}
		switch edit.Subject {
		case wire.CreateTrigger.Subject:
			o.edits[i].Refusal = "It will be refused, because this id is taken."
		case wire.DeleteTrigger.Subject:
			row.Queued, row.DeleteQueued = true, true
		case wire.UpdateTrigger.Subject:
			row.Queued, row.Expected = true, afterUpdate(row.Expected, edit.Body)
		}
	}
	return row
}

// afterUpdate returns a trigger as a queued update will leave it.
func afterUpdate(t wire.Trigger, body []byte) wire.Trigger {
	var update wire.TriggerUpdate
	_ = json.Unmarshal(body, &update) // It was checked before it was queued.
	updated, err := triggers.Updated(t, &update)
	if err != nil {
		return t
	}
	return updated
}

func (c *Console) dismissRefusal(r *request) (page, error) {
	refusedAt, err := time.Parse(time.RFC3339Nano, r.get("time"))
	if err != nil {
		return page{}, wire.Errorf(wire.BadRequest, "The form does not say which notice to dismiss.")
	}
	return page{redirect: "/triggers"}, c.Outbox.Dismiss(refusedAt)
}
