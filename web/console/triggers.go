package console

import (
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/triggers"
)

const latestChanges = 8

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
	// Expected is the trigger as its queued edits will leave it.
	Expected             wire.Trigger
	Queued, DeleteQueued bool
	// Unread says that the trigger cannot be read just now, so that only its id and name are known.
	Unread   bool
	CanWrite bool
	Back     string
}

// LiteralWildcard reports a topic that is valid, and seldom what was meant.
func (row triggerRow) LiteralWildcard() bool { return triggers.HasLiteralWildcard(row.Topic) }

func (c *Console) triggers(r *request) (page, error) {
	data := &triggersPage{Search: strings.TrimSpace(r.get("q")), Topic: strings.TrimSpace(r.get("topic"))}
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	// The outbox is read first, so that an edit which leaves it meanwhile is seen in the list.
	if data.Outbox, err = c.readOutbox(); err != nil {
		return page{}, err
	}
	list, err := query.Ask(r.ctx, c.Table, wire.ListTriggers, wire.TriggerListRequest{Paging: paging, Search: data.Search})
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

// summary lists what a trigger is set to, for an entry of the history that made or deleted it.
func summary(t wire.Trigger) (held []heldValue) {
	for _, change := range triggers.Diff(wire.Trigger{Enabled: !t.Enabled}, t) {
		held = append(held, heldValue{change.Field, change.To})
	}
	return held
}
