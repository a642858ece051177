package console

import (
	"cmp"
	"crypto/rand"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/query/filter"
	"github.com/rp-dag/rp-dag/triggers"
	"github.com/rp-dag/rp-dag/web/access"
)

type triggerPage struct {
	Form      triggerForm
	Workflows []wire.Workflow
	// Stored is nil for a new trigger and for a deleted one.
	Stored  *triggerRow
	Deleted bool
	// Remake says that the form of a deleted trigger is shown, to make it again with what was typed.
	Remake  bool
	Clashes []clash
	// DurableByDefault says that a runtime which takes firings has been seen. It is known only for a new trigger.
	DurableByDefault bool
	Outbox           outboxView
	History          wire.Page[wire.TriggerChange]
}

func triggerURL(id string) string { return link("/trigger", "id", id) }

func (c *Console) formPage(r *request, data *triggerPage, failure error) (page, error) {
	// Whatever else cannot be read, what was typed is shown.
	catalogue, _ := query.Ask(r.ctx, c.Table, wire.ListAvailableWorkflows, wire.Empty{})
	data.Workflows, data.Form.Nonce = catalogue.WithoutSources().Items, rand.Text()
	p := page{template: "trigger", Title: "New trigger", Section: "triggers", Data: data, failure: failure}
	switch {
	case data.Stored != nil:
		p.Title, p.LiveURL = data.Stored.Name, triggerURL(data.Form.ID)
	case data.Deleted:
		p.Title, p.LiveURL = data.Form.ID, triggerURL(data.Form.ID)
	default:
		data.DurableByDefault = c.durableByDefault(r)
	}
	return p, nil
}

func (c *Console) durableByDefault(r *request) bool {
	check, err := query.Ask(r.ctx, c.Table, wire.CheckCapture, wire.CaptureRequest{})
	return err == nil && check.DurableByDefault
}

// checkCapture refuses a durable trigger whose events could not be kept. If that cannot be learnt, as while
// the bus is down, the edit goes ahead, and the trigger shows any problem afterwards.
func (c *Console) checkCapture(r *request, before, after wire.Trigger) error {
	if !after.Durable || after.Topic == "" || before.Durable && before.Topic == after.Topic {
		return nil
	}
	check, err := query.Ask(r.ctx, c.Table, wire.CheckCapture, wire.CaptureRequest{Topics: []string{after.Topic}})
	if err == nil && len(check.Refused) > 0 {
		return wire.Errorf(wire.BadRequest, "the events on %s cannot be kept: %s", after.Topic, check.Refused[0].Reason)
	}
	return nil
}

func (c *Console) newTrigger(r *request) (page, error) {
	blank := wire.Trigger{Topic: r.get("topic"), Enabled: true, Durability: wire.Durability{Durable: c.durableByDefault(r)}}
	return c.formPage(r, &triggerPage{Form: formOf(blank)}, nil)
}

func (c *Console) createTrigger(r *request) (page, error) {
	form := readTriggerForm(r)
	p, err := c.submitNewTrigger(r, form)
	if err != nil {
		return c.formPage(r, &triggerPage{Form: form}, err)
	}
	return p, nil
}

func (c *Console) submitNewTrigger(r *request, form triggerForm) (page, error) {
	t, err := form.Typed.trigger()
	if err != nil {
		return page{}, err
	}
	t.Durable = t.Durable || t.Implied()
	// The form of a deleted trigger may hold masks, which stand for nothing now.
	_, badMask := triggers.RestoreParams(t.Params, nil)
	if err := cmp.Or(badMask, c.checkCapture(r, wire.Trigger{}, t)); err != nil {
		return page{}, err
	}
	create := wire.NewTrigger{
		Request: form.request(), ID: form.ID, Name: t.Name, Topic: t.Topic, Script: t.Script, Params: t.Params,
		Durability: t.Durability, Enabled: &form.Enabled, Attribution: r.attribution(),
	}
	return submit(c, r, wire.CreateTrigger, create, "/triggers", "created")
}

func (c *Console) loadTrigger(r *request, id string) (data *triggerPage, err error) {
	data = &triggerPage{Form: triggerForm{ID: id}, Deleted: true}
	if data.Outbox, err = c.readOutbox(); err != nil {
		return nil, err
	}
	list, err := query.Ask(r.ctx, c.Table, wire.ListTriggers, wire.TriggerListRequest{Filter: filter.Where("id", "eq", id)})
	if err != nil {
		return nil, err
	}
	for _, t := range list.Items {
		row := data.Outbox.row(r, t, triggerURL(id))
		data.Stored, data.Form, data.Deleted = &row, formOf(row.Expected), false
	}
	data.History, err = query.Ask(r.ctx, c.Table, wire.TriggerHistory, wire.HistoryRequest{ID: id, Paging: wire.Paging{Limit: new(latestChanges)}})
	if wire.HasCode(err, wire.NotFound) || err == nil && data.Deleted && (id == "" || data.History.TotalCount == 0) {
		return nil, wire.Errorf(wire.NotFound, "There is no trigger %q, and the history knows of none.", id)
	}
	return data, err
}

func (c *Console) trigger(r *request) (page, error) {
	data, err := c.loadTrigger(r, r.get("id"))
	if err != nil {
		return page{}, err
	}
	return c.formPage(r, data, nil)
}

// revealParams shows a trigger's params with their secrets, on a page of their own that is not refreshed.
func (c *Console) revealParams(r *request) (page, error) {
	if err := access.Require(r.ctx, access.Writer); err != nil {
		return page{}, err
	}
	list, err := query.Ask(r.ctx, c.Table, wire.ListTriggers, wire.TriggerListRequest{Filter: filter.Where("id", "eq", r.get("id")), Reveal: true})
	if err != nil {
		return page{}, err
	}
	if len(list.Items) == 0 {
		return page{}, wire.Errorf(wire.NotFound, "There is no trigger %q.", r.get("id"))
	}
	return page{template: "params", Title: "Parameters", Section: "triggers", Data: list.Items[0]}, nil
}

// errClash is the refusal of an edit that someone else's has overtaken.
var errClash = wire.Errorf(wire.Conflict, "someone else changed the same fields while you were editing. "+
	"The form now has their other changes too. Save again to put your values in place of theirs")

// updateTrigger takes the form of a stored trigger, sent by its Save button or by its switch.
func (c *Console) updateTrigger(r *request) (page, error) {
	form := readTriggerForm(r)
	var p page
	var err error
	if r.get("to") == "" {
		p, err = c.submitUpdate(r, form)
	} else {
		p, err = c.switchTrigger(r, triggerURL(form.ID))
	}
	if err == nil && (r.get("to") == "" || !form.Unsaved()) {
		return p, nil
	}
	notice := p.Notice
	p, err = c.showAgain(r, form, err)
	if p.failure == nil {
		p.Notice = notice + " What you typed is not saved yet."
	}
	return p, err
}

func (c *Console) submitUpdate(r *request, form triggerForm) (page, error) {
	// While the bus is down, only this check tells the second of two editors at once.
	c.savingTrigger.Lock()
	defer c.savingTrigger.Unlock()
	data, err := c.loadTrigger(r, form.ID)
	switch {
	case err != nil:
		return page{}, err
	case data.Deleted || data.Stored.DeleteQueued:
		return page{}, wire.Errorf(wire.NotFound, "the trigger was deleted while you were editing it")
	case !form.Unsaved():
		return page{}, wire.Errorf(wire.BadRequest, "no field was changed, and the history keeps a reason only with a change")
	case len(form.clashes(data.Stored.Expected)) > 0:
		return page{}, errClash
	}
	current := data.Stored.Expected
	update, err := form.update(current)
	if err != nil {
		return page{}, err
	}
	updated, err := triggers.Updated(current, &update)
	if err == nil {
		err = c.checkCapture(r, current, updated)
	}
	if err != nil {
		return page{}, err
	}
	return submit(c, r, wire.UpdateTrigger, update, triggerURL(form.ID), "saved")
}

// showAgain shows a form that was sent and not saved, beside the trigger as it is now.
func (c *Console) showAgain(r *request, form triggerForm, failure error) (page, error) {
	data, err := c.loadTrigger(r, form.ID)
	if err != nil {
		unread := triggerRow{Trigger: wire.Trigger{ID: form.ID, Name: form.Seen["name"]}, Unread: true}
		return c.formPage(r, &triggerPage{Form: form, Stored: &unread}, cmp.Or(failure, err))
	}
	data.Form, data.Remake = form, data.Deleted
	if data.Deleted || !wire.HasCode(failure, wire.Conflict) {
		return c.formPage(r, data, failure)
	}
	current := data.Stored.Expected
	data.Form, data.Clashes = form.over(current), form.clashes(current)
	switch {
	case !form.CreatedAt.Equal(current.CreatedAt):
		failure = wire.Errorf(wire.Conflict, "the trigger was deleted and made again while you were editing it. "+
			"The form now shows the new one, with your changes. Save again to make them to it")
	case len(data.Clashes) > 0:
		failure = errClash
	}
	return c.formPage(r, data, failure)
}

// switchInList sets on or off and does not toggle, so a click on an outdated page does what it says.
func (c *Console) switchInList(r *request) (page, error) {
	return c.switchTrigger(r, localOr(r.get("back"), "/triggers"))
}

func (c *Console) switchTrigger(r *request, then string) (page, error) {
	to := r.get("to")
	if to != "on" && to != "off" {
		return page{}, wire.Errorf(wire.BadRequest, "A trigger is switched on or off, not %q.", to)
	}
	update := wire.TriggerUpdate{ID: r.get("id"), Enabled: new(to == "on"), Attribution: r.attribution()}
	return submit(c, r, wire.UpdateTrigger, update, then, to)
}

// deleteTrigger spares a trigger that is not the one which the page showed.
func (c *Console) deleteTrigger(r *request) (page, error) {
	form := readTriggerForm(r)
	data, err := c.loadTrigger(r, form.ID)
	if err != nil {
		return page{}, err
	}
	if data.Stored != nil && !form.CreatedAt.IsZero() && !form.CreatedAt.Equal(data.Stored.CreatedAt) {
		return c.formPage(r, data, wire.Errorf(wire.Conflict, "the trigger was deleted and made again meanwhile. This is the new one, and it stays"))
	}
	return submit(c, r, wire.DeleteTrigger, wire.TriggerDeletion{ID: form.ID, Attribution: r.attribution()}, "/triggers", "deleted")
}
