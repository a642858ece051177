package console

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/triggers"
)

const (
	latestChanges = 8
	// shownQueued is how many waiting edits are spelled out.
	shownQueued = 20
	// A queued edit that was refused is pointed out for this long, since its author has not been told.
	refusalsShownFor = 24 * time.Hour
)

type triggersPage struct {
	listPage[triggerRow]
	Search  string
	Stale   bool
	Outbox  outboxView
	History []wire.TriggerChange

	// Topic is the subject in the dry-run box.
	Topic, MatchError string
	Matches           wire.Matches
}

type triggerRow struct {
	wire.Trigger
	// On is the switch's position, which follows queued edits.
	On, Queued, CanWrite bool
	Back                 string
	// updates are those of this trigger that wait in the outbox, oldest first.
	updates []queuedEdit
}

// LiteralWildcard reports a topic that is valid, and seldom what was meant.
func (row triggerRow) LiteralWildcard() bool { return triggers.HasLiteralWildcard(row.Topic) }

// after returns the trigger as its first n queued updates will leave it.
func (row triggerRow) after(n int) wire.Trigger {
	t := row.Trigger
	for _, edit := range row.updates[:min(n, len(row.updates))] {
		t.Name, t.Topic, t.Script = cmp.Or(edit.Name, t.Name), cmp.Or(edit.Topic, t.Topic), cmp.Or(edit.Script, t.Script)
		if string(edit.Params) == "null" {
			t.Params = nil
		} else if edit.Params != nil {
			t.Params = edit.Params
		}
	}
	return t
}

// A queuedEdit is the part of a waiting command that people are told of.
type queuedEdit struct {
	ID, Name, Topic, Script string
	Params                  json.RawMessage
	Enabled                 *bool
	What                    string    `json:"-"`
	Time                    time.Time `json:"-"`
	isUpdate                bool
}

type outboxView struct {
	edits   []queuedEdit
	Refused []wire.Reject
}

// Count is the number of waiting edits.
func (o outboxView) Count() int { return len(o.edits) }

// Shown returns the edits that will be sent first.
func (o outboxView) Shown() []queuedEdit { return o.edits[:min(len(o.edits), shownQueued)] }

func (c *Console) readOutbox(r *request) (view outboxView, err error) {
	contents, err := c.Outbox.Contents()
	for _, command := range contents.Items {
		edit := queuedEdit{Time: command.Time, What: "Change", isUpdate: command.Subject == wire.UpdateTrigger.Subject}
		_ = json.Unmarshal(command.Body, &edit) // It was checked before it was queued.
		switch {
		case command.Subject == wire.CreateTrigger.Subject:
			edit.What = "Create"
		case command.Subject == wire.DeleteTrigger.Subject:
			edit.What = "Delete"
		case edit.Enabled != nil && *edit.Enabled:
			edit.What = "Switch on"
		case edit.Enabled != nil:
			edit.What = "Switch off"
		}
		view.edits = append(view.edits, edit)
	}
	for _, refusal := range contents.Refused {
		if r.now.Sub(refusal.Time) < refusalsShownFor {
			view.Refused = append(view.Refused, refusal)
		}
	}
	return view, err
}

func (o outboxView) row(r *request, t wire.Trigger, back string) triggerRow {
	row := triggerRow{Trigger: t, On: t.Enabled, CanWrite: r.canWrite(), Back: back}
	for _, edit := range o.edits {
		if edit.ID != t.ID {
			continue
		}
		row.Queued = true
		if edit.Enabled != nil {
			row.On = *edit.Enabled
		}
		if edit.isUpdate {
			row.updates = append(row.updates, edit)
		}
	}
	return row
}

func (c *Console) triggers(r *request) (page, error) {
	data := &triggersPage{Search: strings.TrimSpace(r.get("q")), Topic: strings.TrimSpace(r.get("topic"))}
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	// The outbox is read first, so that an edit which leaves it meanwhile is seen in the list.
	if data.Outbox, err = c.readOutbox(r); err != nil {
		return page{}, err
	}
	list, err := query.Ask(r.ctx, c.Table, wire.ListTriggers, wire.TriggerListRequest{Paging: paging, Filter: triggerSearch(data.Search)})
	if err != nil {
		// Triggers live on partition 0. While that is out of reach, what waits for it is still shown.
		return page{template: "triggers", Title: "Triggers", Section: "triggers", Data: data, LiveURL: r.with(), failure: err}, nil
	}
	data.Stale, data.Pager = list.Stale, newPager(r, paging.Offset, len(list.Items), *paging.Limit, list.TotalCount)
	here := r.with()
	for _, t := range list.Items {
		data.Items = append(data.Items, data.Outbox.row(r, t, here))
	}
	if data.Topic != "" {
		if data.Matches, err = query.Ask(r.ctx, c.Table, wire.MatchTriggers, wire.MatchRequest{Topic: data.Topic}); err != nil {
			data.MatchError = err.Error()
		}
	}
	history, err := query.Ask(r.ctx, c.Table, wire.TriggerHistory, wire.HistoryRequest{Paging: wire.Paging{Limit: new(latestChanges)}})
	data.History = history.Items
	return page{template: "triggers", Title: "Triggers", Section: "triggers", Data: data, LiveURL: here}, err
}

func triggerSearch(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	var either []map[string]map[string]string
	for _, field := range []string{"id", "name", "topic", "script"} {
		either = append(either, map[string]map[string]string{field: {"contains": text}})
	}
	filter, _ := json.Marshal(map[string]any{"OR": either})
	return filter
}

type historyPage struct {
	listPage[wire.TriggerChange]
	ID string
}

func (c *Console) triggerHistory(r *request) (page, error) {
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	history, err := query.Ask(r.ctx, c.Table, wire.TriggerHistory, wire.HistoryRequest{Paging: paging, ID: r.get("id")})
	data := historyPage{listOf(r, paging, history), r.get("id")}
	return page{template: "history", Title: "Trigger history", Section: "triggers", Data: data, LiveURL: r.with()}, err
}

// actor is what the history says of an edit made here. A token names no person.
const actor = "console"

func (r *request) attribution() wire.Attribution {
	return wire.Attribution{Actor: actor, Reason: strings.TrimSpace(r.get("reason"))}
}

// switchTrigger sets on or off and does not toggle, so a click on an outdated page does what it says.
func (c *Console) switchTrigger(r *request) (page, error) {
	to := r.get("to")
	if to != "on" && to != "off" {
		return page{}, wire.Errorf(wire.BadRequest, "A trigger is switched on or off, not %q.", to)
	}
	update := wire.TriggerUpdate{ID: r.get("id"), Enabled: new(to == "on"), Attribution: r.attribution()}
	return submit(c, r, wire.UpdateTrigger, update, localOr(r.get("back"), "/triggers"), to)
}

func (c *Console) deleteTrigger(r *request) (page, error) {
	return submit(c, r, wire.DeleteTrigger, wire.TriggerDeletion{ID: r.get("id"), Attribution: r.attribution()}, "/triggers", "deleted")
}
