package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/triggers"
)

func (r *rig) addTrigger(id, topic string) wire.Trigger {
	r.t.Helper()
	return send(r, wire.CreateTrigger, wire.NewTrigger{ID: id, Name: "Trigger " + id, Topic: topic, Script: "wf.js"}).Trigger
}

func (r *rig) switchTrigger(id string, on bool) {
	r.t.Helper()
	send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: id, Enabled: &on})
}

func (r *rig) storedTriggers() wire.TriggerList {
	r.t.Helper()
	var list wire.TriggerList
	testenv.Eventually(r.t, func() (err error) {
		list, err = r.client.Triggers(r.ctx(), nil)
		return err
	})
	return list
}

// watchTriggerSubject subscribes, and returns a function that waits for the next message.
func (r *rig) watchTriggerSubject(subject string) (next func() *nats.Msg) {
	sub, err := r.nc.SubscribeSync(subject)
	require.NoError(r.t, err)
	require.NoError(r.t, r.nc.FlushTimeout(testenv.Patience))
	return func() *nats.Msg {
		r.t.Helper()
		msg, err := sub.NextMsg(testenv.Patience)
		require.NoError(r.t, err)
		return msg
	}
}

// triggerOutcome publishes a raw command once, and returns the outcome of its requestId.
func (r *rig) triggerOutcome(subject, body string) gjson.Result {
	r.t.Helper()
	outcome := r.watchTriggerSubject(wire.ResultPrefix + gjson.Get(body, "requestId").Str)
	r.publish(subject, body)
	return gjson.ParseBytes(outcome().Data)
}

// checkTriggerStore verifies the file of a worker that has stopped, and counts its transactions.
func (r *rig) checkTriggerStore() (transactions int) {
	r.t.Helper()
	db, err := store.Open(r.data, triggers.Format)
	require.NoError(r.t, err)
	require.NoError(r.t, db.View(func(tx *bolt.Tx) error {
		transactions = tx.ID()
		return triggers.Check(tx)
	}))
	require.NoError(r.t, db.Close())
	return transactions
}

func idsOfTriggers(list []wire.Trigger) (ids []string) {
	for _, t := range list {
		ids = append(ids, t.ID)
	}
	return ids
}

func TestTriggerCommandsOnTheWire(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.useNATS(testenv.StartNATS(t).URL)
	// One channel keeps the order in which announcements and outcomes arrive.
	heard := make(chan *nats.Msg, 16)
	for _, subject := range []string{wire.SubjectTriggersChanged, wire.ResultPrefix + "*"} {
		_, err := r.nc.ChanSubscribe(subject, heard)
		require.NoError(t, err)
	}
	next := func() string { return string(testenv.Receive(t, heard).Data) }
	require.NoError(t, r.nc.FlushTimeout(testenv.Patience))
	r.start()
	require.Equal(t, `{"revision":0}`, next())

	const create = `{"requestId":"c","id":"a","name":"A","topic":"order.>","script":"wf.js","params":{"n": 9007199254740993},"actor":"ops","reason":"launch"}`
	r.publish("dag.triggers.create", create)
	require.Equal(t, `{"revision":1}`, next())
	created := next()
	at := gjson.Get(created, "trigger.createdAt").Raw
	require.Equal(t, `{"ok":true,"trigger":{"id":"a","name":"A","topic":"order.>","script":"wf.js","params":{"n":9007199254740993},`+
		`"enabled":true,"revision":1,"createdAt":`+at+`,"updatedAt":`+at+`}}`, created)

	r.publish("dag.triggers.update", `{"requestId":"u","id":"a","enabled":false,"params":null,"ifRevision":1}`)
	require.Equal(t, `{"revision":2}`, next())
	require.Equal(t, `[2,false,`+at+`]`, gjson.Get(next(), "trigger.[revision,enabled,params,createdAt]").Raw)
	r.publish("dag.triggers.update", `{"requestId":"same","id":"a","enabled":false}`)
	require.Equal(t, `[true,true,2]`, gjson.Get(next(), "[ok,unchanged,trigger.revision]").Raw)

	r.publish("dag.triggers.delete", `{"requestId":"d","id":"a"}`)
	require.Equal(t, `{"revision":3}`, next())
	require.Equal(t, `{"ok":true,"deleted":true}`, next())
	r.publish("dag.triggers.delete", `{"requestId":"d2","id":"a"}`)
	require.Equal(t, `{"ok":true,"deleted":false}`, next())
	r.publish("dag.triggers.create", create)
	require.Equal(t, created, next(), "a resend gets the first outcome")
	require.Equal(t, wire.ActiveSet{Items: []wire.Trigger{}, Revision: 3}, ask(r, wire.ActiveTriggers, wire.Empty{}))

	history := ask(r, wire.TriggerHistory, wire.HistoryRequest{ID: "a"}).Items
	require.Len(t, history, 3)
	require.Equal(t, []string{"delete", "update", "create"}, []string{history[0].Action, history[1].Action, history[2].Action})
	require.Equal(t, wire.Attribution{Actor: "ops", Reason: "launch"}, history[2].Attribution)
	require.Equal(t, []wire.FieldChange{{Field: "params", From: `{"n":9007199254740993}`}, {Field: "enabled", From: "true", To: "false"}}, history[1].Changes)
}

func TestABadTriggerCommandIsRefusedByNameAndTheNextGoesOn(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.addTrigger("a", "order.>")
	refusals := []struct{ verb, fields, code, names string }{
		{"create", `"topic":"t","script":"s"`, "bad_request", `"name"`},
		{"create", `"name":"n","script":"s"`, "bad_request", `"topic"`},
		{"create", `"name":"n","topic":"t","script":" "`, "bad_request", `"script"`},
		{"create", `"name":"n","topic":"t","script":"s","enable":false`, "bad_request", `"enable"`},
		{"create", `"name":"n","topic":"t","script":"s","enabled":"no"`, "bad_request", `"enabled"`},
		{"create", `"name":"n","topic":"t","script":"s","params":[1]`, "bad_request", `"params"`},
		{"create", `"name":"n","topic":"a..b","script":"s"`, "bad_request", `"a..b"`},
		{"create", `"name":"n","topic":"t","script":"s","id":"a b"`, "bad_request", `id "a b"`},
		{"create", `"name":"n","topic":"t","script":"s","id":"` + strings.Repeat("x", 513) + `"`, "bad_request", `"id"`},
		{"create", `"name":"n","topic":"t","script":"s.js "`, "bad_request", `script "s.js "`},
		{"create", "\"name\":\"\xff\",\"topic\":\"t\",\"script\":\"s\"", "bad_request", "UTF-8"},
		{"create", `"name":"n","topic":"t","script":"s","id":"a"`, "conflict", `"a"`},
		{"update", `"id":"a","topic":"dag.>"`, "bad_request", "loop"},
		{"update", `"id":"a","name":""`, "bad_request", `"name"`},
		{"update", `"id":"a","name":"n","ifRevision":0`, "conflict", "revision 1"},
		{"update", `"id":"b","name":"n"`, "not_found", `"b"`},
		{"update", `"id":"no such id","name":"n"`, "not_found", `"no such id"`},
		{"delete", `"id":"a","ifRevision":2`, "conflict", "revision 1"},
		{"delete", `"id":"a","reason":"` + strings.Repeat("x", 20_000) + `"`, "bad_request", `"reason"`},
		{"delete", `"actor":"x"`, "bad_request", `"id"`},
	}
	for i, c := range refusals {
		refusal := r.triggerOutcome("dag.triggers."+c.verb, fmt.Sprintf(`{"requestId":"r%d",%s}`, i, c.fields)).Get("error")
		require.Equal(t, c.code, refusal.Get("code").Str, c.fields)
		require.Contains(t, refusal.Get("message").Str, c.names)
	}
	r.publish("dag.triggers.create", "not JSON")
	r.addTrigger("b", "t")
	require.EqualValues(t, 2, r.storedTriggers().Revision)
	require.Equal(t, len(refusals)+1, ask(r, wire.ListRejects, wire.Paging{}).TotalCount)
}

func TestAnyIDThatCanNameAQueueGroupFires(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	ids := []string{"_a", "a", "A", "-a.", "заказы/оплата", "a*>", strings.Repeat("x", 512)}
	for _, id := range ids {
		r.addTrigger(id, "order.paid*")
	}
	require.False(t, send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "no such id"}).Deleted)

	fired := make(chan string, len(ids))
	r.runTriggerCache(r.nc, client.TriggerCacheConfig{Handler: func(f client.Firing) { fired <- f.Trigger.ID }})
	require.NoError(t, r.nc.Publish("order.paid*", nil))
	var got []string
	for range ids {
		got = append(got, testenv.Receive(t, fired))
	}
	require.ElementsMatch(t, ids, got)
	require.Contains(t, r.cli("triggers", "update", "a", "--name", "B").stderr, "warning: order.paid* has a * or > inside a token")
}

func TestTriggerQueries(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.env = []string{`WORKFLOWS=[{"name":"Invoice","script":"wf.js"}]`, `WORKFLOW_ENDPOINTS={"wf.js":"https://user:secret@modules.example/wf.js"}`}
	r.start()
	r.addTrigger("z", "order.>")
	r.addTrigger("off", "order.*.42")
	r.switchTrigger("off", false)
	stray := send(r, wire.CreateTrigger, wire.NewTrigger{Name: "Stray", Topic: "user.*", Script: "gone.js"}).Trigger.ID

	list := r.storedTriggers().Items
	require.Equal(t, []string{"z", "off", stray}, idsOfTriggers(list))
	require.Equal(t, []bool{false, false, true}, []bool{list[0].UnknownScript, list[1].UnknownScript, list[2].UnknownScript})
	page := ask(r, wire.ListTriggers, wire.TriggerListRequest{Paging: wire.Paging{Offset: 1}, Filter: json.RawMessage(`{"enabled":{"eq":true}}`)})
	require.Equal(t, []string{stray}, idsOfTriggers(page.Items))
	require.Equal(t, 2, page.TotalCount)
	require.Equal(t, []string{"z", stray}, idsOfTriggers(ask(r, wire.ActiveTriggers, wire.Empty{}).Items))

	matches := ask(r, wire.MatchTriggers, wire.MatchRequest{Topic: "order.paid.42"})
	require.Equal(t, [][]string{{"z"}, {"off"}}, [][]string{idsOfTriggers(matches.Items), idsOfTriggers(matches.Disabled)})
	_, err := client.Ask(r.ctx(), r.client, wire.MatchTriggers, wire.MatchRequest{Topic: "order.>"})
	require.ErrorContains(t, err, "wildcard")

	require.Equal(t, 2.0, r.metric(`rpdag_triggers{enabled="true"}`))
	require.Equal(t, 1.0, r.metric(`rpdag_triggers{enabled="false"}`))
	require.Equal(t, 1.0, r.metric("rpdag_triggers_unknown_script"))
	require.Equal(t, 4.0, r.metric("rpdag_triggers_revision"))

	require.Contains(t, ask(r, wire.ListAvailableWorkflows, wire.Empty{}).Items[0].SourceURL, "secret")
	require.Regexp(t, `Invoice +Invoice +wf.js`, r.mustCLI("workflows"))
	require.NotContains(t, r.mustCLI("workflows", "--json"), "secret")
	require.Contains(t, r.mustCLI("triggers", "list"), "gone.js (not in the catalogue)")
	require.Contains(t, r.cli("triggers", "update", "z", "--script", "typo.js").stderr, "typo.js is not in the catalogue")
}

func TestABrokenCatalogueStopsServe(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.env = []string{"WORKFLOW_DIGESTS={"}
	r.launch()
	require.Equal(t, 1, r.worker.Wait(t))
	require.Contains(t, r.worker.Output(), "WORKFLOW_DIGESTS")
}

func TestAFullTriggerSetIsOneReplyAndCanBeSwitchedOff(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	stored := r.addTrigger("a", "t")
	room := wire.MaxTriggerSetBytes - triggers.Size(stored) + len(stored.Name)
	_, err := client.Send(r.ctx(), r.client, wire.UpdateTrigger, wire.TriggerUpdate{ID: "a", Name: new(strings.Repeat("<", room+1))})
	require.True(t, wire.HasCode(err, wire.TooLarge), err)
	send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: "a", Name: new(strings.Repeat("<", room))})
	_, err = client.Send(r.ctx(), r.client, wire.CreateTrigger, wire.NewTrigger{Name: "b", Topic: "t", Script: "s"})
	require.True(t, wire.HasCode(err, wire.TooLarge), err)
	require.Len(t, ask(r, wire.ActiveTriggers, wire.Empty{}).Items[0].Name, room)

	r.switchTrigger("a", false)
	history := ask(r, wire.TriggerHistory, wire.HistoryRequest{})
	require.Equal(t, []int{1, 3}, []int{len(history.Items), history.TotalCount}, "a page ends early to fit a message")
	send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "a"})
	r.addTrigger("b", "t")
}
