package integration

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// An httpReply is an answer of the worker, read whole. Redirects are not followed.
type httpReply struct {
	status int
	header http.Header
	body   string
}

func (h httpReply) field(path string) string { return gjson.Get(h.body, path).String() }

// patientTransport never sends a body that the worker is about to refuse, which could lose the answer.
var patientTransport = &http.Transport{ExpectContinueTimeout: testenv.Patience}

// fetch makes a request with headers given as name, value, name, value.
func (r *rig) fetch(method, path, body string, headers ...string) httpReply {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "http://"+r.httpAddr+path, strings.NewReader(body))
	require.NoError(r.t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := patientTransport.RoundTrip(req)
	require.NoError(r.t, err)
	defer func() { _ = resp.Body.Close() }()
	raw, err := io.ReadAll(resp.Body)
	require.NoError(r.t, err)
	return httpReply{resp.StatusCode, resp.Header, string(raw)}
}

func (r *rig) postAPI(name, body string, headers ...string) httpReply {
	r.t.Helper()
	return r.fetch(http.MethodPost, "/api/v1/"+name, body, headers...)
}

func (r *rig) getAPI(path string, headers ...string) httpReply {
	r.t.Helper()
	return r.fetch(http.MethodGet, "/api/v1/"+path, "", headers...)
}

// postUntilAnswered repeats a command, which must have a requestId, while a slow machine says "queued".
func (r *rig) postUntilAnswered(name, body string, headers ...string) (reply httpReply) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		if reply = r.postAPI(name, body, headers...); reply.status == http.StatusAccepted {
			return wire.Errorf(wire.Unavailable, "%s", reply.body)
		}
		return nil
	})
	return reply
}

const invoiceTriggerJSON = `"id":"invoice","name":"Invoice","topic":"order.paid.>","script":"wf-invoice.js"`

func TestHTTPQueriesAnswerAsNATSDoes(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.commit(
		runEntry("42", `{"workflow":"a.js","status":"failed","startedAt":1000,"endedAt":2000,"params":{"n":9007199254740993}}`),
		runEntry("b/c?d", `{"workflow":"b.js","status":"done","startedAt":3000,"endedAt":4000}`),
	)
	for _, c := range []struct {
		name, parameters, body string
		status                 int
	}{
		{"listExecutions", "", "", 200},
		{"listExecutions", "limit=1&offset=1", `{"limit":1,"offset":1}`, 200},
		{"listExecutions", "search=9007199254740993", `{"search":"9007199254740993"}`, 200},
		{"listExecutions", "filter=" + url.QueryEscape(`{"status":{"eq":"done"}}`), `{"filter":{"status":{"eq":"done"}}}`, 200},
		{"executionTree", "id=42", `{"id":"42"}`, 200},
		{"executionTree", "id=b%2Fc%3Fd", `{"id":"b/c?d"}`, 200},
		{"entry", "key=dag:log:42:exec", `{"key":"dag:log:42:exec"}`, 200},
		{"executionTree", "id=absent", `{"id":"absent"}`, 404},
		{"listExecutions", "limt=1", `{"limt":1}`, 400},
		{"listExecutions", "limit=many", `{"limit":"many"}`, 400},
		{"listExecutions", "limit=1001", `{"limit":1001}`, 400},
	} {
		overNATS, err := r.nc.Request(wire.QueryPrefix+c.name, []byte(c.body), testenv.Patience)
		require.NoError(t, err)
		for _, reply := range []httpReply{r.getAPI(c.name + "?" + c.parameters), r.postAPI(c.name, c.body)} {
			require.Equal(t, c.status, reply.status, reply.body)
			require.Equal(t, "application/json", reply.header.Get("Content-Type"))
			require.Equal(t, string(overNATS.Data)+"\n", reply.body)
		}
	}
}

func TestHTTPNamesWhatIsWrongWithARequest(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	for _, c := range []struct {
		reply   httpReply
		status  int
		message string
	}{
		{r.getAPI("listRuns"), 404, "openapi.json lists them"},
		{r.getAPI("createTrigger"), 405, "takes POST"},
		{r.getAPI("listRejects?limit=1&limit=2"), 400, `"limit" is given 2 times`},
		{r.getAPI("listExecutions?search=100%"), 400, "not URL-encoded"},
		{r.getAPI("listExecutions?filter=failed"), 400, `"filter" must be JSON`},
		{r.postAPI("listRejects?limit=1", `{"offset":1}`), 400, "not in both"},
		{r.postAPI("createTrigger", `{"name":`), 400, "invalid JSON"},
		{r.postAPI("createTrigger", `{`+invoiceTriggerJSON+`,"enbled":true}`), 400, "enbled"},
		{r.postUntilAnswered("changeRecords", `{"requestId":"r","bundle":"b","dictionary":"d","changes":[{}],"changes":[]}`), 400, `one array "changes"`},
		{r.postAPI("changeRecords", `{"bundle":"`+strings.Repeat("x", 2<<20)+`"}`), 413, "bytes"},
		{r.postAPI("status", strings.Repeat(" ", 9<<20), "Expect", "100-continue"), 413, "more than 8388608 bytes"},
	} {
		require.Equal(t, c.status, c.reply.status, c.reply.body)
		require.Contains(t, c.reply.field("error.message"), c.message)
	}
}

func TestHTTPRefusalOfACommandIsAnOutcomeHoweverEarly(t *testing.T) {
	t.Parallel()
	r := startRig(t, "--token", "full", "--read-token", "view")
	const auth, full = "Authorization", "Bearer full"
	for path, ok := range map[string]string{"createTrigger": "false", "admin/projections/d/backfill": "false", "stats": ""} {
		refusals := map[int]httpReply{
			http.StatusUnauthorized:          r.postAPI(path, "{}"),
			http.StatusForbidden:             r.postAPI(path, "{}", auth, full, "Sec-Fetch-Site", "cross-site"),
			http.StatusMethodNotAllowed:      r.fetch(http.MethodPut, "/api/v1/"+path, "", auth, full),
			http.StatusRequestEntityTooLarge: r.postAPI(path, strings.Repeat(" ", 9<<20), auth, full, "Expect", "100-continue"),
			http.StatusBadRequest:            r.postAPI(path+"?a=100%", "", auth, full),
		}
		for status, reply := range refusals {
			require.Equal(t, status, reply.status, "%s: %s", path, reply.body)
			require.Equal(t, ok, reply.field("ok"), "%s: %s", path, reply.body)
			require.NotEmpty(t, reply.field("error.code"), path)
		}
	}
	require.JSONEq(t, `{"ok":false,"error":{"code":"forbidden","message":"this token may only read"}}`,
		r.postAPI("deleteTrigger", `{"id":"x"}`, auth, "Bearer view").body)
}

func TestHTTPCommandsGoThroughTheStreams(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	created := r.postUntilAnswered("createTrigger", `{"requestId":"one",`+invoiceTriggerJSON+`,"params":{"n":9007199254740993}}`)
	require.Equal(t, http.StatusOK, created.status, created.body)
	require.Contains(t, created.body, `"params":{"n":9007199254740993}`)
	stream, err := r.js.Stream(r.ctx(), wire.StreamTriggers)
	require.NoError(t, err)
	stored, err := stream.GetMsg(r.ctx(), 1)
	require.NoError(t, err)
	require.Equal(t, "invoice", gjson.GetBytes(stored.Data, "id").Str)

	require.Equal(t, created.body, r.postUntilAnswered("createTrigger", `{"requestId":"one",`+invoiceTriggerJSON+`}`).body)
	taken := r.postUntilAnswered("createTrigger", `{"requestId":"two",`+invoiceTriggerJSON+`}`)
	require.Equal(t, http.StatusConflict, taken.status)
	require.Equal(t, "false", taken.field("ok"))
	require.Equal(t, "conflict", taken.field("error.code"))
	require.Equal(t, http.StatusNotFound, r.postUntilAnswered("updateTrigger", `{"requestId":"three","id":"absent","enabled":false}`).status)

	keys, _ := json.Marshal(r.set(runEntry("a", `{"status":"done"}`)))
	require.Equal(t, "1", r.postUntilAnswered("commitLog", `{"requestId":"four","keys":`+string(keys)+`}`).field("committed"))
}

func TestHTTPBackfillRoute(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	send(r, wire.DefineDictionary, wire.DefineRequest{Definition: wire.Definition{
		Bundle: "space", Name: "craft", Projection: true, Locales: []string{"en"}, Schema: json.RawMessage(`{"type":"object"}`),
	}})
	started := r.postUntilAnswered("admin/projections/craft/backfill?bundle=space", `{"requestId":"one"}`)
	require.Equal(t, http.StatusOK, started.status, started.body)
	require.Equal(t, "craft", started.field("job.dictionary"))
	require.Equal(t, http.StatusNotFound, r.postUntilAnswered("admin/projections/absent/backfill?bundle=space&requestId=two", "").status)
	require.Equal(t, http.StatusBadRequest, r.postUntilAnswered("admin/projections/craft/backfill?requestId=three", "").status)
}

func TestHTTPNeverGivesAWorkflowsSource(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.env = []string{`WORKFLOWS=[{"name":"Invoice","script":"wf.js"}]`, `WORKFLOW_ENDPOINTS={"wf.js":"https://u:hunter2@modules.example/wf"}`}
	r.start()
	require.Contains(t, ask(r, wire.ListAvailableWorkflows, wire.Empty{}).Items[0].SourceURL, "hunter2")
	for _, reply := range []httpReply{r.getAPI("listAvailableWorkflows"), r.postAPI("listAvailableWorkflows", ""), r.fetch(http.MethodGet, "/triggers/new", "")} {
		require.Contains(t, reply.body, "wf.js")
		require.NotContains(t, reply.body, "hunter2")
	}
	require.NotContains(t, r.getAPI("openapi.json").body, "sourceUrl")
}
