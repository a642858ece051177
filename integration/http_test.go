package integration

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func getAPI(r *rig.Rig, path string, headers ...string) rig.HTTPReply {
	r.T.Helper()
	return r.Fetch(http.MethodGet, "/api/v1/"+path, "", headers...)
}

// postUntilAnswered repeats a command, which must have a requestId, while a slow machine says "queued".
func postUntilAnswered(r *rig.Rig, name, body string, headers ...string) (reply rig.HTTPReply) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		if reply = r.PostAPI(name, body, headers...); reply.Status == http.StatusAccepted {
			return wire.Errorf(wire.Unavailable, "%s", reply.Body)
		}
		return nil
	})
	return reply
}

const invoiceTriggerJSON = `"id":"invoice","name":"Invoice","topic":"order.paid.>","script":"wf-invoice.js"`

func TestHTTPQueriesAnswerAsNATSDoes(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	r.Commit(
		rig.RunEntry("42", `{"workflow":"a.js","status":"failed","startedAt":1000,"endedAt":2000,"params":{"n":9007199254740993}}`),
		rig.RunEntry("b/c?d", `{"workflow":"b.js","status":"done","startedAt":3000,"endedAt":4000}`),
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
		overNATS, err := r.NC.Request(wire.QueryPrefix+c.name, []byte(c.body), testenv.Patience)
		require.NoError(t, err)
		for _, reply := range []rig.HTTPReply{getAPI(r, c.name+"?"+c.parameters), r.PostAPI(c.name, c.body)} {
			require.Equal(t, c.status, reply.Status, reply.Body)
			require.Equal(t, "application/json", reply.Header.Get("Content-Type"))
			require.Equal(t, string(overNATS.Data)+"\n", reply.Body)
		}
	}
}

func TestHTTPNamesWhatIsWrongWithACommand(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	for _, c := range []struct {
		reply   rig.HTTPReply
		status  int
		message string
	}{
		{r.PostAPI("createTrigger", `{"name":`), 400, "invalid JSON"},
		{r.PostAPI("createTrigger", `{`+invoiceTriggerJSON+`,"enbled":true}`), 400, "enbled"},
		{postUntilAnswered(r, "changeRecords", `{"requestId":"r","bundle":"b","dictionary":"d","changes":[{}],"changes":[]}`), 400, `one array "changes"`},
		{r.PostAPI("changeRecords", `{"bundle":"`+strings.Repeat("x", 2<<20)+`"}`), 413, "bytes"},
	} {
		require.Equal(t, c.status, c.reply.Status, c.reply.Body)
		require.Contains(t, c.reply.Field("error.message"), c.message)
	}
}

func TestHTTPCommandsGoThroughTheStreams(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	created := postUntilAnswered(r, "createTrigger", `{"requestId":"one",`+invoiceTriggerJSON+`,"params":{"n":9007199254740993}}`)
	require.Equal(t, http.StatusOK, created.Status, created.Body)
	require.Contains(t, created.Body, `"params":{"n":9007199254740993}`)
	stream, err := r.JS.Stream(r.Ctx(), wire.StreamTriggers)
	require.NoError(t, err)
	stored, err := stream.GetMsg(r.Ctx(), 1)
	require.NoError(t, err)
	require.Equal(t, "invoice", gjson.GetBytes(stored.Data, "id").Str)

	require.Equal(t, created.Body, postUntilAnswered(r, "createTrigger", `{"requestId":"one",`+invoiceTriggerJSON+`}`).Body)
	taken := postUntilAnswered(r, "createTrigger", `{"requestId":"two",`+invoiceTriggerJSON+`}`)
	require.Equal(t, http.StatusConflict, taken.Status)
	require.Equal(t, "false", taken.Field("ok"))
	require.Equal(t, "conflict", taken.Field("error.code"))
	require.Equal(t, http.StatusNotFound, postUntilAnswered(r, "updateTrigger", `{"requestId":"three","id":"absent","enabled":false}`).Status)

	keys, _ := json.Marshal(r.Set(rig.RunEntry("a", `{"status":"done"}`)))
	require.Equal(t, "1", postUntilAnswered(r, "commitLog", `{"requestId":"four","keys":`+string(keys)+`}`).Field("committed"))
}

func TestHTTPBackfillRoute(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	rig.Send(r, wire.DefineDictionary, wire.DefineRequest{Definition: wire.Definition{
		Bundle: "space", Name: "craft", Projection: true, Locales: []string{"en"}, Schema: json.RawMessage(`{"type":"object"}`),
	}})
	started := postUntilAnswered(r, "admin/projections/craft/backfill?bundle=space", `{"requestId":"one"}`)
	require.Equal(t, http.StatusOK, started.Status, started.Body)
	require.Equal(t, "craft", started.Field("job.dictionary"))
	require.Equal(t, http.StatusNotFound, postUntilAnswered(r, "admin/projections/absent/backfill?bundle=space&requestId=two", "").Status)
	require.Equal(t, http.StatusBadRequest, postUntilAnswered(r, "admin/projections/craft/backfill?requestId=three", "").Status)
}

func TestHTTPNeverGivesAWorkflowsSource(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = []string{`WORKFLOWS=[{"name":"Invoice","script":"wf.js"}]`, `WORKFLOW_ENDPOINTS={"wf.js":"https://u:hunter2@modules.example/wf"}`}
	r.Start()
	require.Contains(t, rig.Ask(r, wire.ListAvailableWorkflows, wire.Empty{}).Items[0].SourceURL, "hunter2")
	for _, reply := range []rig.HTTPReply{getAPI(r, "listAvailableWorkflows"), r.PostAPI("listAvailableWorkflows", ""), r.Fetch(http.MethodGet, "/triggers/new", "")} {
		require.Contains(t, reply.Body, "wf.js")
		require.NotContains(t, reply.Body, "hunter2")
	}
	require.NotContains(t, getAPI(r, "openapi.json").Body, "sourceUrl")
}
