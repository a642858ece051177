package console

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

// A triggerForm holds what was typed, so that a refusal loses none of it.
type triggerForm struct {
	ID, Name, Topic, Script, Params, Reason string
	Enabled                                 bool
	// Revision is the one that the form was filled from, and Nonce tells one showing of it from the next.
	Revision, Nonce string
	// Queued is how many waiting updates the form showed on top of that revision.
	Queued int
}

type triggerPage struct {
	Form      triggerForm
	Workflows []wire.Workflow
	// Stored is nil for a new trigger and for a deleted one.
	Stored  *triggerRow
	Deleted bool
	Outbox  outboxView
	History wire.Page[wire.TriggerChange]
}

func readTriggerForm(r *request) triggerForm {
	field := func(name string) string { return strings.TrimSpace(r.get(name)) }
	queued, _ := r.number("queued") // A form that does not say showed none.
	return triggerForm{
		ID: field("id"), Name: field("name"), Topic: field("topic"), Script: field("script"), Params: field("params"),
		Reason: field("reason"), Enabled: field("enabled") != "", Revision: field("revision"), Nonce: field("nonce"), Queued: queued,
	}
}

// request is the same when one form is sent twice, as by a double click, and differs once anything is retyped.
func (f triggerForm) request() wire.Request {
	if f.Nonce == "" {
		return wire.Request{}
	}
	return wire.Request{RequestID: fmt.Sprintf("console-%.16x", sha256.Sum256(fmt.Appendf(nil, "%#v", f)))}
}

// params returns the typed parameters without their spacing, and nil if there are none.
func (f triggerForm) params() (json.RawMessage, error) {
	if f.Params == "" {
		return nil, nil
	}
	if err := wire.Decode([]byte(f.Params), &map[string]json.RawMessage{}); err != nil {
		return nil, wire.Errorf(wire.BadRequest, `the parameters must be a JSON object, such as {"currency": "EUR"} (%v)`, err)
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, []byte(f.Params))
	return compact.Bytes(), err
}

// formOf shows a trigger with its queued updates, so that one of them can be taken back.
func formOf(row triggerRow) triggerForm {
	t := row.after(len(row.updates))
	var params bytes.Buffer
	_ = json.Indent(&params, t.Params, "", "  ") // Stored params are valid, or absent.
	return triggerForm{
		ID: t.ID, Name: t.Name, Topic: t.Topic, Script: t.Script, Params: params.String(),
		Revision: strconv.FormatUint(t.Revision, 10), Queued: len(row.updates),
	}
}

func (c *Console) formPage(r *request, data *triggerPage, failure error) (page, error) {
	catalogue, err := query.Ask(r.ctx, c.Table, wire.ListAvailableWorkflows, wire.Empty{})
	data.Workflows, data.Form.Nonce = catalogue.WithoutSources().Items, rand.Text()
	return page{template: "trigger", Title: "New trigger", Section: "triggers", Data: data, failure: failure}, err
}

func (c *Console) newTrigger(r *request) (page, error) {
	form := readTriggerForm(r)
	return c.formPage(r, &triggerPage{Form: triggerForm{Topic: form.Topic, Enabled: true}}, nil)
}

func (c *Console) createTrigger(r *request) (p page, err error) {
	form := readTriggerForm(r)
	create := wire.NewTrigger{
		Request: form.request(), ID: form.ID, Name: form.Name, Topic: form.Topic, Script: form.Script,
		Enabled: &form.Enabled, Attribution: r.attribution(),
	}
	if create.Params, err = form.params(); err == nil {
		p, err = submit(c, r, wire.CreateTrigger, create, "/triggers", "created")
	}
	if err != nil {
		return c.formPage(r, &triggerPage{Form: form}, err)
	}
	return p, nil
}

func (c *Console) loadTrigger(r *request, id string) (data *triggerPage, err error) {
	data = &triggerPage{Form: triggerForm{ID: id}, Deleted: true}
	if data.Outbox, err = c.readOutbox(r); err != nil {
		return nil, err
	}
	filter, _ := json.Marshal(map[string]map[string]string{"id": {"eq": id}})
	list, err := query.Ask(r.ctx, c.Table, wire.ListTriggers, wire.TriggerListRequest{Filter: filter})
	if err != nil {
		return nil, err
	}
	for _, t := range list.Items {
		row := data.Outbox.row(r, t, link("/trigger", "id", id))
		data.Stored, data.Form, data.Deleted = &row, formOf(row), false
	}
	data.History, err = query.Ask(r.ctx, c.Table, wire.TriggerHistory, wire.HistoryRequest{ID: id, Paging: wire.Paging{Limit: new(latestChanges)}})
	if wire.HasCode(err, wire.NotFound) || err == nil && data.Deleted && (id == "" || data.History.TotalCount == 0) {
		return nil, wire.Errorf(wire.NotFound, "There is no trigger %q, and the history knows of none.", id)
	}
	return data, err
}

func (c *Console) editPage(r *request, data *triggerPage, failure error) (page, error) {
	p, err := c.formPage(r, data, failure)
	p.Title, p.LiveURL = data.Form.ID, link("/trigger", "id", data.Form.ID)
	if data.Stored != nil {
		p.Title = data.Stored.Name
	}
	return p, err
}

func (c *Console) trigger(r *request) (page, error) {
	data, err := c.loadTrigger(r, r.get("id"))
	if err != nil {
		return page{}, err
	}
	return c.editPage(r, data, nil)
}

func (c *Console) updateTrigger(r *request) (p page, err error) {
	form := readTriggerForm(r)
	data, err := c.loadTrigger(r, form.ID)
	if err != nil {
		return page{}, err
	}
	if data.Deleted {
		return c.editPage(r, data, wire.Errorf(wire.NotFound, "the trigger was deleted while you were editing it"))
	}
	update, err := form.changes(r, data.Stored)
	if err == nil {
		p, err = submit(c, r, wire.UpdateTrigger, update, data.Stored.Back, "saved")
	}
	if err == nil {
		return p, nil
	}
	if wire.HasCode(err, wire.Conflict) {
		err = wire.Errorf(wire.Conflict, "the trigger was changed while you were editing it, as its history shows. Save again to replace it with what is in this form")
		form.Revision, form.Queued = data.Form.Revision, data.Form.Queued
	}
	data.Form = form
	return c.editPage(r, data, err)
}

// changes holds only the fields that were retyped, so that it undoes no edit that waits in the outbox.
func (f triggerForm) changes(r *request, stored *triggerRow) (wire.TriggerUpdate, error) {
	retyped := func(typed, was string) *string {
		if typed == strings.TrimSpace(was) {
			return nil
		}
		return &typed
	}
	shown := stored.after(f.Queued)
	update := wire.TriggerUpdate{
		Request: f.request(), ID: f.ID, Attribution: r.attribution(),
		Name: retyped(f.Name, shown.Name), Topic: retyped(f.Topic, shown.Topic), Script: retyped(f.Script, shown.Script),
	}
	revision, err := strconv.ParseUint(f.Revision, 10, 64)
	if err != nil {
		return update, wire.Errorf(wire.Conflict, "the form names no revision")
	}
	// A queued edit will raise the revision before this one has its turn.
	if !stored.Queued || revision != stored.Revision {
		update.IfRevision = &revision
	}
	params, err := f.params()
	if !wire.SameJSON(params, shown.Params) {
		update.Params = params
		if params == nil {
			update.Params = json.RawMessage("null")
		}
	}
	return update, err
}
