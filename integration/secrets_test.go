package integration

import (
	"encoding/base64"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// secret is in every value that must be masked, and nowhere else.
const secret = "hunter2"

var (
	tokenFlags = []string{"--token", "full", "--read-token", "read"}
	asWriter   = []string{"Authorization", "Bearer full"}
	asReader   = []string{"Authorization", "Bearer read"}
)

// secretRun has a secret in each place and at each size at which the store treats an entry differently.
func secretRun(id, status, value string) []rig.Entry {
	const times = `"startedAt":1788000000000,"endedAt":1788000000001`
	node := func(seq int, fields string) rig.Entry {
		return rig.NodeEntry(id, seq, fmt.Sprintf(`{"seq":%d,"node":"n%[1]d","kind":"node","state":%q,%s,%s}`, seq, status, times, fields))
	}
	padded := func(size int) string {
		return fmt.Sprintf(`{"Authorization":%q,"pad":%q,"last":{"token":[%[1]q]}}`, value, strings.Repeat("x", size))
	}
	entries := []rig.Entry{
		rig.RunEntry(id, fmt.Sprintf(`{"workflow":"pay.js","status":%q,%s,"params":{"user":"ann","db":[{"pass_word":%q}]},`+
			`"labels":{"order":"42","apiKey":%[3]q,"auth":{"token":%[3]q},"db":"pg://u:%[3]s@db"},"result":{"cookie":%[3]q}}`, status, times, value)),
		node(1, fmt.Sprintf(`"input":{"passwor\u0064":%q},"clientSecret":%[1]q,"error":{"secret":%[1]q}`, value)),
		node(2, `"input":`+padded(8<<10)+`,"error":`+padded(8<<10)),
		node(3, `"result":`+padded(1<<20)+`,"error":`+padded(64<<10)),
		node(4, fmt.Sprintf(`"input":"https://api?token=%s","result":%q`, value, padded(1))),
		// A reply cuts this error between the name and the secret.
		node(5, `"error":"password=`+strings.Repeat("x", 64<<10)+value+` is wrong"`),
	}
	entries[1].Value = wire.EntryMagic + entries[1].Value
	return entries
}

func TestNoReaderSeesASecretInTheLog(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, tokenFlags...)
	entries := secretRun("a", wire.Failed, secret)
	r.Commit(append(secretRun("good", wire.Done, "other-"+secret), entries...)...)
	r.Commit(secretRun("open", wire.Running, secret)...)
	r.Publish(wire.SubjectLogCommit, `{"keys":[{"password":"`+secret+`"}]}`)
	r.AwaitDrained()

	masked := func(what, text string) {
		t.Helper()
		assert.False(t, strings.Contains(text, secret), "%s shows the secret", what)
		assert.True(t, strings.Contains(text, "[masked]"), "%s shows nothing masked: %s", what, wire.Clip(text, 500))
	}
	for query, body := range map[string]string{"executionTree": `{"id":"a"}`, "listExecutions": `{}`, "listRejects": `{}`} {
		masked(query+" over NATS", r.RawReply(query, body))
		masked(query+" to the full token", r.PostAPI(query, body, asWriter...).Body)
	}
	masked("an open run", r.RawReply("executionTree", `{"id":"open"}`))
	for _, path := range []string{
		"/api/v1/export?id=a", "/api/v1/export?id=a&format=otlp", "/runs", "/run?id=a",
		"/payload?field=result&key=" + url.QueryEscape(entries[3].Key),
	} {
		masked(path, r.Fetch(http.MethodGet, path, "", asWriter...).Body)
		masked(path, r.Fetch(http.MethodGet, path, "", asReader...).Body)
	}
	for _, command := range []string{"runs list", "runs show a --json", "runs export a", "runs export a --format otlp", "runs diff a good --json"} {
		masked(command, r.MustCLI(strings.Fields(command)...))
	}
	assert.NotContains(t, r.MustCLI("runs", "diff", "a", "good"), secret)

	// No answer depends on whether a guess is right, from the index or from the run that is still open.
	awaitSealed(r, 2)
	count := func(selection string) int {
		var page wire.Page[wire.Run]
		require.NoError(t, wire.Decode([]byte(r.RawReply("listExecutions", "{"+selection+"}")), &page))
		return page.TotalCount
	}
	for _, guess := range []string{
		`"words":"hunter2"`, `"search":"HUNTER"`, `"search":"pass_word\":\"h"`, `"filter":{"labels.apiKey":{"eq":"hunter2"}}`,
		`"filter":{"labels.apiKey":{"in":["hunter2"]}}`, `"filter":{"labels.apiKey":{"startsWith":"h"}}`,
		`"filter":{"labels.auth":{"contains":"hunter"}}`, `"filter":{"labels.auth":{"eq":"{\"token\":\"hunter2\"}"}}`,
		`"filter":{"labels.db":{"contains":"hunter"}}`, `"filter":{"labels.db":{"eq":"pg://u:hunter2@db"}}`,
	} {
		assert.Zero(t, count(guess), guess)
	}
	for _, selection := range []string{
		`"filter":{"labels.apiKey":{"notEq":"hunter2"}}`, `"filter":{"labels.apiKey":{"eq":"[masked]"}}`,
		`"filter":{"labels.order":{"eq":"42"}}`, `"search":"ann"`, `"words":"ann"`,
		`"filter":{"labels.db":{"eq":"pg://u:[masked]@db"}}`,
	} {
		assert.Equal(t, 3, count(selection), selection)
	}

	for _, e := range entries {
		overHTTP := func(headers []string) string {
			reply := r.PostAPI("entry", fmt.Sprintf(`{"key":%q}`, e.Key), headers...)
			return string(rig.Surely(base64.StdEncoding.DecodeString(reply.Field("data"))))
		}
		assert.True(t, e.Value == string(rig.Surely(r.Client.Entry(r.Ctx(), e.Key))), "entry over NATS")
		assert.True(t, strings.HasPrefix(overHTTP(asWriter), e.Value[:min(len(e.Value), 64<<10)]), "entry to the full token")
		masked("entry to the read token", overHTTP(asReader))
	}

	// The store holds what came, so the names can change.
	r.Stop()
	r.Start("--mask", "user,state,id")
	tree := r.TreeOf("a")
	assert.JSONEq(t, `{"user":"[masked]","db":[{"pass_word":"hunter2"}]}`, string(tree.Execution.Params))
	assert.Equal(t, wire.Failed, tree.Rows[0].State)
	assert.Zero(t, count(`"search":"ann"`)+count(`"words":"ann"`))
	r.Stop()
	r.Start("--mask", "")
	assert.NotContains(t, r.RawReply("executionTree", `{"id":"a"}`), "[masked]")
	assert.Equal(t, 3, count(`"search":"HUNTER"`))
	assert.Equal(t, 3, count(`"words":"hunter2"`))
}

func TestOnlyTheFullTokenGetsASecretFromAnotherPartition(t *testing.T) {
	t.Parallel()
	fleet := rig.StartFleet(onOwnNATS(t), 2)
	fleet[0].Stop()
	fleet[0].Start(append(rig.PartitionFlags(0, 2), tokenFlags...)...)
	fleet[0].CommitTo(1, secretRun("a", wire.Done, secret)[0])
	entry := func(headers []string) string {
		reply := fleet[0].PostAPI("entry", `{"key":"dag:log:a:exec"}`, headers...)
		return string(rig.Surely(base64.StdEncoding.DecodeString(reply.Field("data"))))
	}
	assert.Contains(t, entry(asWriter), secret)
	assert.NotContains(t, entry(asReader), secret)
	assert.Contains(t, entry(asReader), "[masked]")
}

func TestNoReaderSeesOrOverwritesASecretOfATrigger(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, tokenFlags...)
	params := func(password, region string) string {
		// The secret lies past the point at which a change's text is cut.
		return fmt.Sprintf(`{"token":%q,"db":{"note":%q,"password":%[1]q},"region":%[3]q}`, password, strings.Repeat("x", 400), region)
	}
	shown := r.MustCLI("triggers", "create", "--id", "t", "--name", "T", "--topic", "order.paid", "--script", "w.js", "--json",
		"--params", params("old-"+secret, "eu"), "--when", `headers["Key"] == params.token`)
	shown += r.MustCLI("triggers", "update", "t", "--params", params(secret, "eu"), "--json")
	runtimeGets := func() string {
		return string(rig.Ask(r, wire.ActiveTriggersFor, wire.ActiveRequest{}).Durable[0].Params)
	}

	// What was listed is edited and sent back.
	listed := string(rig.Surely(r.Client.Triggers(r.Ctx(), nil)).Items[0].Params)
	require.Equal(t, params("[masked]", "eu"), listed)
	assert.Equal(t, "true", r.PostAPI("updateTrigger", `{"id":"t","params":`+listed+`}`, asWriter...).Field("unchanged"))
	shown += r.PostAPI("updateTrigger", `{"id":"t","params":`+params("[masked]", "us")+`}`, asWriter...).Body
	require.Equal(t, params(secret, "us"), runtimeGets())
	copied := r.PostAPI("createTrigger", `{"name":"Copy","topic":"a","script":"w.js","params":`+listed+`}`, asWriter...)
	assert.Contains(t, copied.Field("error.message"), `in params, token is "[masked]"`)

	exported := r.MustCLI("triggers", "export")
	require.Equal(t, 2, strings.Count(exported, secret))
	for _, file := range []string{exported, strings.ReplaceAll(exported, secret, "'[masked]'")} {
		assert.Contains(t, r.MustCLI("triggers", "apply", "-f", r.TriggerFile(file), "--exit-code"), "1 unchanged")
	}
	rotated := r.TriggerFile(strings.ReplaceAll(exported, secret, "new-"+secret))
	plan := r.MustCLI("triggers", "apply", "-f", rotated, "--dry-run")
	assert.Contains(t, plan, "params.token")
	shown += plan + r.MustCLI("triggers", "apply", "-f", rotated, "--json")
	require.JSONEq(t, params("new-"+secret, "us"), runtimeGets())

	history := rig.Ask(r, wire.TriggerHistory, wire.HistoryRequest{})
	assert.Contains(t, history.Items[0].Changes, wire.FieldChange{Field: "params.token", From: "[masked]", To: "[masked]"})
	assert.Equal(t, []wire.FieldChange{{Field: "params.region", From: `"eu"`, To: `"us"`}}, history.Items[1].Changes)

	guess := `{"topic":"order.paid","data":{},"headers":{"Key":"new-` + secret + `"}}`
	assert.Equal(t, "1", r.PostAPI("matchTriggers", guess, asWriter...).Field("items.#"))
	assert.Equal(t, "0", r.PostAPI("matchTriggers", guess, asReader...).Field("items.#"), "a reader cannot try a guess")
	for query, body := range map[string]string{"listTriggers": `{}`, "triggerHistory": `{"id":"t"}`, "matchTriggers": guess} {
		assert.NotContains(t, r.RawReply(query, body)+r.PostAPI(query, body, asWriter...).Body, secret, query)
	}
	for query, body := range map[string]string{"listTriggers": `{"reveal":true}`, "activeTriggers": `{}`} {
		assert.Contains(t, r.PostAPI(query, body, asWriter...).Body, secret)
		reply := r.PostAPI(query, body, asReader...).Body
		assert.Contains(t, reply, "[masked]")
		assert.NotContains(t, reply, secret, query)
	}
	for _, path := range []string{"/triggers", "/trigger?id=t"} {
		page := r.Fetch(http.MethodGet, path, "", asWriter...)
		assert.Equal(t, http.StatusOK, page.Status, path)
		assert.NotContains(t, page.Body, secret, path)
	}
	shown += r.MustCLI("triggers", "list", "--json") + r.MustCLI("triggers", "history") + r.MustCLI("triggers", "delete", "t", "--json")
	assert.NotContains(t, shown+r.RawReply("triggerHistory", `{}`), secret)
}

func TestNoPageOrLogLineHasASecret(t *testing.T) {
	t.Parallel()
	collector := rig.StartCollector(t)
	r := rig.Start(t, append([]string{"--otlp-endpoint", collector.URL, "--otlp-payloads"}, tokenFlags...)...)
	payload := `{"user":"ann","db":{"password":"` + secret + `"}}`
	r.Commit(append(secretRun("good", wire.Done, secret)[:2], secretRun("a", wire.Failed, secret)[:3]...)...)
	r.Commit(rig.RunEntry("odd", `{"status":"failed","error":`+payload+`}`))
	refused := r.Set(rig.NodeEntry("a", 8, `{"input":`+payload), rig.NodeEntry("a", 9, `[`+payload+`]`))
	r.Publish(wire.SubjectLogCommit, string(rig.Surely(wire.Encode(wire.Announcement{Keys: refused}))))
	for id, when := range map[string]string{"pay": "true", "broken": "int(data.db.password) > int(params.db.password)", "never": "false"} {
		r.MustCLI("triggers", "create", "--id", id, "--name", id, "--topic", "order.paid", "--script", "w.js", "--params", payload, "--when", when)
	}
	r.MustCLI("triggers", "update", "pay", "--params", strings.ReplaceAll(payload, secret, secret+"-new"))
	require.NoError(t, r.NC.PublishMsg(&nats.Msg{Subject: "order.paid", Header: nats.Header{"Authorization": {secret}}, Data: []byte(payload)}))
	r.MustCLI("triggers", "fire", "pay", "--data", payload)
	firing := r.AwaitFirings("pay", wire.FiringWaiting, 2)[0].ID
	require.NoError(t, r.NC.Publish(wire.SubjectHandlerErrors, fmt.Appendf(nil, `{"firing":%q,"error":%q}`, firing, "cannot use "+payload)))
	for _, subject := range []string{
		wire.SubjectLogCommit, wire.CreateTrigger.Subject, wire.UpdateTrigger.Subject, wire.FireTrigger.Subject, wire.EraseSubject(0), "dag.dict.define",
	} {
		for _, form := range []string{`%s`, `[%s]`, `{"params":%s`, `{"params":[%s]}`, `{"id":%s}`, `{"ids":[%s]}`, `{"name":%s,}`, `{"requestId":%s}`} {
			r.Publish(subject, fmt.Sprintf(form, payload))
		}
	}
	r.AwaitDrained()

	// Every kind of page that links lead to, a few of each.
	link := regexp.MustCompile(`(?:href|src)="(/[^"#]*)`)
	queue, seen, ofKind := []string{"/", "/metrics"}, map[string]bool{}, map[string]int{}
	for ; len(queue) > 0; queue = queue[1:] {
		path := queue[0]
		kind, _, _ := strings.Cut(path, "?")
		if seen[path] || ofKind[kind] == 12 {
			continue
		}
		seen[path] = true
		ofKind[kind]++
		body := r.Fetch(http.MethodGet, path, "", asReader...).Body
		if at := strings.Index(body, secret); at >= 0 {
			t.Errorf("%s shows the secret: %s", path, body[max(0, at-200):at])
		}
		for _, found := range link.FindAllStringSubmatch(body, -1) {
			queue = append(queue, html.UnescapeString(found[1]))
		}
	}
	for _, kind := range []string{"/runs", "/trigger", "/firing", "/rejects", "/failures"} {
		assert.Contains(t, ofKind, kind)
	}
	for _, command := range []string{"status", "failures", "stats", "rejects -n 0", "firings list", "firings show " + firing} {
		assert.NotContains(t, r.MustCLI(append(strings.Fields(command), "--json")...), secret, command)
	}
	r.Stop()
	assert.NotContains(t, r.Worker.Output(), secret)
	require.NotEmpty(t, collector.Spans())
	for _, span := range collector.Spans() {
		assert.NotContains(t, fmt.Sprint(span.Attributes().AsRaw(), span.Status().Message()), secret)
	}
}

func TestASecretInATriggersURLIsMaskedAndOutlastsAnEdit(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	params := func(password, host string, n int) string {
		return fmt.Sprintf(`{"db":"postgres://ann:%s@%s/shop","n":%d}`, password, host, n)
	}
	shown := r.MustCLI("triggers", "create", "--id", "t", "--name", "T", "--topic", "a", "--script", "w.js", "--json",
		"--params", params(secret, "db", 1))
	shown += r.MustCLI("triggers", "update", "t", "--params", params("[masked]", "db", 2), "--json")
	cliFails(r, "give the whole text", "triggers", "update", "t", "--params", params("[masked]", "elsewhere", 2))
	require.Equal(t, params(secret, "db", 2), string(rig.Ask(r, wire.ActiveTriggersFor, wire.ActiveRequest{}).Items[0].Params))
	require.NotContains(t, shown+r.RawReply("listTriggers", `{}`)+r.RawReply("triggerHistory", `{}`), secret)
}
