package integration

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func postForm(r *rig.Rig, path, form string) rig.HTTPReply {
	r.T.Helper()
	return r.Fetch(http.MethodPost, path, form, "Content-Type", formType)
}

var (
	blockTag  = regexp.MustCompile(`</?(p|li|td|dt|dd|div|h\d|span|small|strong|mark|summary)\b[^>]*>`)
	anyTag    = regexp.MustCompile(`<[^>]*>`)
	listedRun = regexp.MustCompile(`<tr id="run-([^"]*)"`)
)

// pageText returns the words of a page that has to have this status.
func pageText(r *rig.Rig, status int, path string) string {
	r.T.Helper()
	got, body := r.Get(path)
	require.Equal(r.T, status, got, "%s:\n%s", path, body)
	return html.UnescapeString(strings.Join(strings.Fields(anyTag.ReplaceAllString(blockTag.ReplaceAllString(body, " "), "")), " "))
}

func listedRuns(r *rig.Rig, path string) (ids []string) {
	_, body := r.Get(path)
	for _, match := range listedRun.FindAllStringSubmatch(body, -1) {
		ids = append(ids, match[1])
	}
	return ids
}

func requireTexts(t *testing.T, page string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		require.Contains(t, page, text)
	}
}

// timedNode is a node's entry with times counted from start, and further members as JSON.
func timedNode(id string, seq int, name, state string, start, from, to int64, more string) rig.Entry {
	ended := fmt.Sprint(start + to)
	if state == wire.Running {
		ended = "null"
	}
	quoted, _ := json.Marshal(name)
	return rig.NodeEntry(id, seq, fmt.Sprintf(`{"node":%s,"kind":"node","state":%q,"startedAt":%d,"endedAt":%s%s}`, quoted, state, start+from, ended, more))
}

// commitOrders stores order 41, which went well, and order 42, which failed in a child run.
func commitOrders(r *rig.Rig) {
	r.T.Helper()
	good, bad := time.Now().Add(-3*time.Hour).UnixMilli(), time.Now().Add(-time.Minute).UnixMilli()
	run := func(id, workflow, status string, start, took int64, more string) rig.Entry {
		return rig.RunEntry(id, fmt.Sprintf(`{"workflow":%q,"status":%q,"startedAt":%d,"endedAt":%d%s}`, workflow, status, start, start+took, more))
	}
	r.Commit(
		run("good", "order.js", wire.Done, good, 2000, `,"labels":{"order":"41"}`),
		timedNode("good", 1, "reserve", wire.Done, good, 0, 1000, `,"result":{"stock":5}`),
		timedNode("good", 2, "notify", wire.Done, good, 1000, 2000, ""),

		run("bad", "order.js", wire.Failed, bad, 11000, `,"error":"ship failed","labels":{"order":"42","trigger":"invoice"}`),
		timedNode("bad", 1, "reserve", wire.Done, bad, 0, 1000, `,"result":{"stock":9007199254740993}`),
		timedNode("bad", 2, "ship", wire.Failed, bad, 1000, 11000, `,"childExecutionId":"carrier"`),
		run("carrier", "ship.js", wire.Failed, bad+1000, 10000, `,"parentExecutionId":"bad","parentSeq":2`),
		timedNode("carrier", 1, "quote", wire.Done, bad, 3000, 4000, ""),
		timedNode("carrier", 2, "buy-label", wire.Failed, bad, 3000, 9000, `,"error":"carrier said 503","input":{"parcel":"P-7"}`),
	)
}

func TestConsoleOverviewAndLists(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	requireTexts(t, pageText(r, 200, "/"), "No runs yet", "valkey ok")
	requireTexts(t, pageText(r, 200, "/triggers"), "No triggers yet")
	requireTexts(t, pageText(r, 200, "/dictionaries"), "No dictionaries yet")

	commitOrders(r)
	r.Publish(wire.SubjectLogCommit, "not json")
	r.AwaitPage("/rejects", "dag.log.commit")
	requireTexts(t, pageText(r, 200, "/"), "reaches back 3 hours", "Runs 3 1 done", "Failure rate 66.7%", "order.js 1 50% 2.00 s 11.0 s", "All 1")

	today := time.Now().UTC()
	for parameters, want := range map[string][]string{
		"":                      {"carrier", "bad", "good"},
		"status=failed":         {"carrier", "bad"},
		"status=failed&roots=1": {"bad"},
		"status=stalled":        nil,
		"workflow=order.js":     {"bad", "good"},
		"label=order%3D41":      {"good"},
		"q=SAID+503":            {"carrier"},
		"q=order+42":            {"bad"},
		"q=order+42+failed":     {"bad"},
		"q=order+41+failed":     nil,
		"q=order+42&text=1":     nil,
		"since=1h":              {"carrier", "bad"},
		"offset=2":              {"good"},
		"day=" + today.AddDate(0, 0, -2).Format(time.DateOnly): nil,
	} {
		require.Equal(t, want, listedRuns(r, "/runs?"+parameters), parameters)
	}
	requireTexts(t, pageText(r, 200, "/runs?q=carrier"), "One run has exactly this id")
	requireTexts(t, pageText(r, 400, "/runs?label=42"), "name=value")
	requireTexts(t, pageText(r, 400, "/runs?offset=-1"), "whole number")
	requireTexts(t, pageText(r, 404, "/runs/absent"), `There is no run "absent"`)
	requireTexts(t, pageText(r, 404, "/nowhere"), "There is no page")

	r.Valkey.Kill()
	r.AwaitPage("/runs", "The worker is not ready")
	requireTexts(t, pageText(r, 200, "/"), "valkey failing")
}

func TestConsoleExplainsWhatIsMissingFromARun(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--stall-after", "1ms")
	const start = 1788000000000
	r.Commit(
		rig.RunEntry("a:/..", `{"workflow":"w.js","status":"failed","error":"killed","startedAt":1788000000000,"endedAt":1788000005000}`),
		timedNode("a:/..", 3, "lost-child", wire.Done, start, 0, 1, `,"childExecutionId":"gone","attempt":7`),
		timedNode("a:/..", 4, "loop", wire.Done, start, 1, 2, `,"childExecutionId":"a:/.."`),
		timedNode("a:/..", 5, "cut-off", wire.Running, start, 2, 0, ""),
		timedNode("headless", 1, "alone", wire.Done, start, 0, 1, ""),
		rig.RunEntry("quiet", `{"workflow":"w.js","status":"running","startedAt":1788000000000}`),
		timedNode("quiet", 1, "waiting", wire.Running, start, 0, 0, ""),
		rig.RunEntry("odd", `{"workflow":7,"status":{"a":1},"startedAt":"soon","labels":[1]}`),
		rig.NodeEntry("odd", 0, `{}`),
	)
	requireTexts(t, pageText(r, 200, "/run?id="+url.QueryEscape("a:/..")),
		"2 nodes never arrived", "the run gone, which is not stored", "already shown", "still open when its run ended",
		"Failed while still in cut-off killed", "attempt 7")
	requireTexts(t, pageText(r, 200, "/runs/headless"), "own entry never arrived", "alone")
	requireTexts(t, pageText(r, 200, "/runs/odd"), "node 0")
	r.AwaitPage("/runs/quiet", "Stalled in waiting")
	requireTexts(t, pageText(r, 200, "/runs"), "stalled: still open")
	requireTexts(t, pageText(r, 200, "/compare?run=quiet"), "Nothing to compare with")
}

func TestConsoleTimesAndComparesRuns(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	commitOrders(r)
	requireTexts(t, pageText(r, 200, "/runs/bad"), "Failed at ship › buy-label carrier said 503", "ship ship.js 10.0 s 4.00 s", "9007199254740993")
	requireTexts(t, pageText(r, 200, "/runs/carrier"), "Parent bad")
	requireTexts(t, pageText(r, 200, "/runs/bad?at=bad&seq=99"), "reserve")
	compared := pageText(r, 200, "/compare?run=bad")
	requireTexts(t, compared, "Last good run", "1 changed, 3 added, 1 gone, 0 the same", "reserve result", "notify gone", `"stock": 5`)
	requireTexts(t, pageText(r, 200, "/compare?run=good&with=good&changes=1"), "No differences")

	large := func(id, currency string) rig.Entry {
		return rig.RunEntry(id, fmt.Sprintf(`{"status":"done","params":{"pad":%q,"currency":%q}}`, strings.Repeat("x", 5000), currency))
	}
	r.Commit(large("euro", "EUR"), large("euro2", "EUR"), large("dollar", "USD"))
	requireTexts(t, pageText(r, 200, "/compare?run=euro&with=dollar"), "The parameters differ", `"currency": "EUR"`, `"currency": "USD"`)
	require.NotContains(t, pageText(r, 200, "/compare?run=euro&with=euro2"), "The parameters differ")
}

func TestConsolePagesThroughALargeRun(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	const start, nodes = 1788000000000, 250
	entries := []rig.Entry{rig.RunEntry("long", fmt.Sprintf(`{"workflow":"w.js","status":"failed","startedAt":%d,"endedAt":%d}`, start, start+nodes))}
	for seq := 1; seq <= nodes; seq++ {
		state := wire.Done
		if seq == 230 {
			state = wire.Failed
		}
		entries = append(entries, timedNode("long", seq, fmt.Sprint("step-", seq, "."), state, start, int64(seq-1), int64(seq), ""))
	}
	r.Commit(entries...)

	seen := map[string]int{}
	next, step := regexp.MustCompile(`href="([^"]*)" rel="next"`), regexp.MustCompile(`<span>(step-\d+)\.</span>`)
	for path := "/runs/long"; path != ""; {
		_, body := r.Get(path)
		require.NotContains(t, body, "on the critical path", "one page does not tell the critical path")
		for _, match := range step.FindAllStringSubmatch(body, -1) {
			seen[match[1]]++
			require.Equal(t, 1, seen[match[1]])
		}
		if path = ""; next.MatchString(body) {
			path = html.UnescapeString(next.FindStringSubmatch(body)[1])
		}
	}
	require.Len(t, seen, nodes)

	_, first := r.Get("/runs/long")
	jump := html.UnescapeString(regexp.MustCompile(`id="jump" class="button" href="([^"#]*)`).FindStringSubmatch(first)[1])
	requireTexts(t, pageText(r, 200, jump), "step-229.", "step-230.")
	require.Equal(t, 50, strings.Count(pageText(r, 200, "/runs/long?offset=200&timing=1"), "on the critical path"))

	r.Commit(
		rig.RunEntry("outer", `{"status":"running"}`),
		timedNode("outer", 1, "first", wire.Done, start, 0, 1, `,"childExecutionId":"long"`),
		timedNode("outer", 2, "open-step", wire.Running, start, 1, 0, ""),
	)
	requireTexts(t, pageText(r, 200, "/runs/outer"), "Now in open-step", "Follow", "step-1.")
	requireTexts(t, pageText(r, 200, "/runs/outer?follow=1"), "Stop following", "Node 2 of outer")

	r.Commit(timedNode("headless", 1, "first", wire.Done, start, 0, 300, `,"childExecutionId":"long"`), timedNode("headless", 2, "last", wire.Done, start, 300, 900, ""))
	requireTexts(t, pageText(r, 200, "/runs/headless"), "Took – Nodes")
	requireTexts(t, pageText(r, 200, "/runs/headless?timing=1"), "Took 900 ms or more")
}

func TestConsoleTriggerForms(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	stored := func() []wire.Trigger {
		r.AwaitPage("/api/v1/outbox", `"items":[]`)
		r.AwaitDrained()
		return rig.Ask(r, wire.ListTriggers, wire.TriggerListRequest{}).Items
	}
	for form, cause := range map[string]string{"topic=a.>.b": "topic", "topic=a&params=%7Bcurrency": "JSON object", "topic=a&params=[1]": "JSON object"} {
		refused := postForm(r, "/triggers/new", "name=Typed+with+care&script=s&"+form)
		require.Equal(t, http.StatusBadRequest, refused.Status)
		requireTexts(t, refused.Body, "Not saved", cause, `value="Typed with care"`)
	}
	for range 2 {
		require.Equal(t, http.StatusSeeOther, postForm(r, "/triggers/new", `nonce=n&name=A&topic=a&script=s&params={"n": 9007199254740993}`).Status)
	}
	require.Len(t, stored(), 1, "a double click creates one trigger")
	require.Equal(t, `{"n":9007199254740993}`, string(stored()[0].Params))
	require.False(t, stored()[0].Enabled)

	id := "id=" + stored()[0].ID
	form := readForm(r, "/trigger?"+id)
	require.Equal(t, http.StatusSeeOther, form.save("name", "B", "params", "", "reason", "tidy").Status)
	require.Nil(t, stored()[0].Params)
	late := form.save("name", "C")
	require.Equal(t, http.StatusConflict, late.Status)
	requireTexts(t, late.Body, `value="C"`, `name="revision" value="2"`)
	requireTexts(t, pageText(r, 200, "/triggers?topic=a"), "Nothing would fire", "B matches, but is off", "B was updated by console", "“tidy”")

	postForm(r, "/trigger/delete", id)
	require.Empty(t, stored())
	requireTexts(t, pageText(r, 200, "/trigger?"+id), "has been deleted", "B was deleted")
	pageText(r, 404, "/trigger?id=never")
}

func TestConsoleWarnsOfATriggerThatWillProbablyStartNothing(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = []string{`WORKFLOWS=[{"name":"Invoice","script":"wf.js"}]`}
	r.Start()
	rig.Send(r, wire.CreateTrigger, wire.NewTrigger{ID: "odd", Name: "Odd", Topic: "order.paid*", Script: "fw.js"})
	rig.Send(r, wire.CreateTrigger, wire.NewTrigger{ID: "fine", Name: "Fine", Topic: "order.paid.*", Script: "wf.js"})
	requireTexts(t, pageText(r, 200, "/triggers"), "order.paid* not a wildcard fw.js not in the catalogue", "order.paid.* wf.js")
	for _, warning := range []string{"where it is a letter", "not in the catalogue"} {
		require.Contains(t, pageText(r, 200, "/trigger?id=odd"), warning)
		require.NotContains(t, pageText(r, 200, "/trigger?id=fine"), warning)
	}
}

func TestConsoleLiveViewsAnswerOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	poll := func(etag string) rig.HTTPReply {
		return r.Fetch(http.MethodGet, "/runs", "", "X-Live", "1", "If-None-Match", etag)
	}
	etag := poll("").Header.Get("ETag")
	require.Equal(t, http.StatusNotModified, poll(etag).Status)
	commitOrders(r)
	testenv.Eventually(t, func() error {
		if reply := poll(etag); !strings.Contains(reply.Body, "order.js") {
			return fmt.Errorf("status %d", reply.Status)
		}
		return nil
	})
	r.Commit(rig.RunEntry("new", `{"workflow":"newest.js","status":"done"}`))
	r.AwaitPage("/runs", "newest.js")
	require.Contains(t, poll("").Body, "newest.js", "a page that has just loaded is never sent an older one")
	r.Stop()
}

func TestHTTPExports(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	commitOrders(r)
	whole := getAPI(r, "export?id=bad")
	require.Equal(t, `attachment; filename="bad.json"`, whole.Header.Get("Content-Disposition"))
	require.Equal(t, `["reserve","ship","quote","buy-label"]`, whole.Field("rows.#.node"))

	var trace tracepb.TracesData
	require.NoError(t, protojson.Unmarshal([]byte(getAPI(r, "export?id=bad&format=otlp").Body), &trace))
	spans := trace.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()
	require.Len(t, spans, 6)
	require.Equal(t, "carrier said 503", spans[5].GetStatus().GetMessage())

	require.Equal(t, http.StatusNotFound, getAPI(r, "export?id=absent").Status)
	require.Equal(t, http.StatusBadRequest, getAPI(r, "export?id=bad&format=xml").Status)
	r.Commit(rig.RunEntry("a\"\r\nb", `KVJ0{"status": "done"}`))
	raw := r.Fetch(http.MethodGet, "/entry?key="+url.QueryEscape("dag:log:a\"\r\nb:exec"), "")
	require.Equal(t, `{"status": "done"}`, raw.Body)
	require.Equal(t, `attachment; filename="dag_log_a_b_exec.json"`, raw.Header.Get("Content-Disposition"))
}
