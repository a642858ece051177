package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/triggers"
)

func switchTrigger(r *rig.Rig, id string, on bool) {
	r.T.Helper()
	rig.Send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: id, Enabled: &on})
}

// triggerOutcome publishes a raw command once, and returns the outcome of its requestId.
func triggerOutcome(r *rig.Rig, subject, body string) gjson.Result {
	r.T.Helper()
	outcome := r.WatchTriggerSubject(wire.ResultPrefix + gjson.Get(body, "requestId").Str)
	r.Publish(subject, body)
	return gjson.ParseBytes(outcome().Data)
}

func idsOfTriggers(list []wire.Trigger) (ids []string) {
	for _, t := range list {
		ids = append(ids, t.ID)
	}
	return ids
}

func TestTriggerCommandsOnTheWire(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t).URL)
	// One channel keeps the order in which announcements and outcomes arrive.
	heard := make(chan *nats.Msg, 16)
	for _, subject := range []string{wire.SubjectTriggersChanged, wire.ResultPrefix + "*"} {
		_, err := r.NC.ChanSubscribe(subject, heard)
		require.NoError(t, err)
	}
	next := func() string { return string(testenv.Receive(t, heard).Data) }
	require.NoError(t, r.NC.FlushTimeout(testenv.Patience))
	r.Start()
	require.Equal(t, `{"revision":0}`, next())

	const create = `{"requestId":"c","id":"a","name":"A","topic":"order.>","script":"wf.js","params":{"n": 9007199254740993},"actor":"ops","reason":"launch"}`
	r.Publish("dag.triggers.create", create)
	require.Equal(t, `{"revision":1}`, next())
	created := next()
	at := gjson.Get(created, "trigger.createdAt").Raw
	require.Equal(t, `{"ok":true,"trigger":{"id":"a","name":"A","topic":"order.>","script":"wf.js","params":{"n":9007199254740993},`+
		`"enabled":true,"revision":1,"createdAt":`+at+`,"updatedAt":`+at+`}}`, created)

	r.Publish("dag.triggers.update", `{"requestId":"u","id":"a","enabled":false,"params":null,"ifRevision":1}`)
	require.Equal(t, `{"revision":2}`, next())
	require.Equal(t, `[2,false,`+at+`]`, gjson.Get(next(), "trigger.[revision,enabled,params,createdAt]").Raw)
	r.Publish("dag.triggers.update", `{"requestId":"same","id":"a","enabled":false}`)
	require.Equal(t, `[true,true,2]`, gjson.Get(next(), "[ok,unchanged,trigger.revision]").Raw)

	r.Publish("dag.triggers.delete", `{"requestId":"d","id":"a"}`)
	require.Equal(t, `{"revision":3}`, next())
	require.Equal(t, `{"ok":true,"deleted":true}`, next())
	r.Publish("dag.triggers.delete", `{"requestId":"d2","id":"a"}`)
	require.Equal(t, `{"ok":true,"deleted":false}`, next())
	r.Publish("dag.triggers.create", create)
	require.Equal(t, created, next(), "a resend gets the first outcome")
	active := rig.Ask(r, wire.ActiveTriggers, wire.Empty{})
	require.Empty(t, active.Items)
	require.EqualValues(t, 3, active.Revision)

	history := rig.Ask(r, wire.TriggerHistory, wire.HistoryRequest{ID: "a"}).Items
	require.Len(t, history, 3)
	require.Equal(t, []string{"delete", "update", "create"}, []string{history[0].Action, history[1].Action, history[2].Action})
	require.Equal(t, wire.Attribution{Actor: "ops", Reason: "launch"}, history[2].Attribution)
	require.Equal(t, []wire.FieldChange{{Field: "params", From: `{"n":9007199254740993}`}, {Field: "enabled", From: "true", To: "false"}}, history[1].Changes)
}

func TestABadTriggerCommandIsRefusedByNameAndTheNextGoesOn(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.AddTrigger("a", "order.>")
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
		refusal := triggerOutcome(r, "dag.triggers."+c.verb, fmt.Sprintf(`{"requestId":"r%d",%s}`, i, c.fields)).Get("error")
		require.Equal(t, c.code, refusal.Get("code").Str, c.fields)
		require.Contains(t, refusal.Get("message").Str, c.names)
	}
	r.Publish("dag.triggers.create", "not JSON")
	r.AddTrigger("b", "t")
	require.EqualValues(t, 2, r.StoredTriggers().Revision)
	require.Equal(t, len(refusals)+1, rig.Ask(r, wire.ListRejects, wire.Paging{}).TotalCount)
}

func TestAnyIDThatCanNameAQueueGroupFires(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	ids := []string{"_a", "a", "A", "-a.", "заказы/оплата", "a*>", strings.Repeat("x", 512)}
	for _, id := range ids {
		r.AddTrigger(id, "order.paid*")
	}
	require.False(t, rig.Send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "no such id"}).Deleted)

	fired := make(chan string, len(ids))
	r.RunTriggerCache(r.NC, client.TriggerCacheConfig{Handler: func(f client.Firing) { fired <- f.Trigger.ID }})
	require.NoError(t, r.NC.Publish("order.paid*", nil))
	var got []string
	for range ids {
		got = append(got, testenv.Receive(t, fired))
	}
	require.ElementsMatch(t, ids, got)
	require.Contains(t, r.CLI("triggers", "update", "a", "--name", "B").Stderr, "warning: order.paid* has a * or > inside a token")
}

func TestTriggerQueries(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = []string{`WORKFLOWS=[{"name":"Invoice","script":"wf.js"}]`, `WORKFLOW_ENDPOINTS={"wf.js":"https://user:secret@modules.example/wf.js"}`}
	r.Start()
	r.AddTrigger("z", "order.>")
	r.AddTrigger("off", "order.*.42")
	switchTrigger(r, "off", false)
	stray := rig.Send(r, wire.CreateTrigger, wire.NewTrigger{Name: "Stray", Topic: "user.*", Script: "gone.js"}).Trigger.ID

	list := r.StoredTriggers().Items
	require.Equal(t, []string{"z", "off", stray}, idsOfTriggers(list))
	require.Equal(t, []bool{false, false, true}, []bool{list[0].UnknownScript, list[1].UnknownScript, list[2].UnknownScript})
	page := rig.Ask(r, wire.ListTriggers, wire.TriggerListRequest{Paging: wire.Paging{Offset: 1}, Filter: json.RawMessage(`{"enabled":{"eq":true}}`)})
	require.Equal(t, []string{stray}, idsOfTriggers(page.Items))
	require.Equal(t, 2, page.TotalCount)
	require.Equal(t, []string{"z", stray}, idsOfTriggers(rig.Ask(r, wire.ActiveTriggers, wire.Empty{}).Items))

	matches := rig.Ask(r, wire.MatchTriggers, wire.MatchRequest{Topic: "order.paid.42"})
	require.Equal(t, [][]string{{"z"}, {"off"}}, [][]string{idsOfTriggers(matches.Items), idsOfTriggers(matches.Disabled)})
	_, err := client.Ask(r.Ctx(), r.Client, wire.MatchTriggers, wire.MatchRequest{Topic: "order.>"})
	require.ErrorContains(t, err, "wildcard")

	require.Equal(t, 2.0, r.Metric(`rpdag_triggers{enabled="true"}`))
	require.Equal(t, 1.0, r.Metric(`rpdag_triggers{enabled="false"}`))
	require.Equal(t, 1.0, r.Metric("rpdag_triggers_unknown_script"))
	require.Equal(t, 4.0, r.Metric("rpdag_triggers_revision"))

	require.Contains(t, rig.Ask(r, wire.ListAvailableWorkflows, wire.Empty{}).Items[0].SourceURL, "secret")
	require.Regexp(t, `Invoice +Invoice +wf.js`, r.MustCLI("workflows"))
	require.NotContains(t, r.MustCLI("workflows", "--json"), "secret")
	require.Contains(t, r.MustCLI("triggers", "list"), "gone.js (not in the catalogue)")
	require.Contains(t, r.CLI("triggers", "update", "z", "--script", "typo.js").Stderr, "typo.js is not in the catalogue")
}

func TestABrokenCatalogueStopsServe(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = []string{"WORKFLOW_DIGESTS={"}
	r.Launch()
	require.Equal(t, 1, r.Worker.Wait(t))
	require.Contains(t, r.Worker.Output(), "WORKFLOW_DIGESTS")
}

func TestAFullTriggerSetIsOneReplyAndCanBeSwitchedOff(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	stored := r.AddTrigger("a", "t")
	room := wire.MaxTriggerSetBytes - triggers.Size(stored) + len(stored.Name)
	_, err := client.Send(r.Ctx(), r.Client, wire.UpdateTrigger, wire.TriggerUpdate{ID: "a", Name: new(strings.Repeat("<", room+1))})
	require.True(t, wire.HasCode(err, wire.TooLarge), err)
	rig.Send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: "a", Name: new(strings.Repeat("<", room))})
	_, err = client.Send(r.Ctx(), r.Client, wire.CreateTrigger, wire.NewTrigger{Name: "b", Topic: "t", Script: "s"})
	require.True(t, wire.HasCode(err, wire.TooLarge), err)
	require.Len(t, rig.Ask(r, wire.ActiveTriggers, wire.Empty{}).Items[0].Name, room)

	switchTrigger(r, "a", false)
	history := rig.Ask(r, wire.TriggerHistory, wire.HistoryRequest{})
	require.Equal(t, []int{1, 3}, []int{len(history.Items), history.TotalCount}, "a page ends early to fit a message")
	rig.Send(r, wire.DeleteTrigger, wire.TriggerDeletion{ID: "a"})
	r.AddTrigger("b", "t")
}
