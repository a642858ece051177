package api_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/web"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/web/api"
)

// echo answers with the request that it was given.
var echo = wire.Query[wire.ListExecutionsRequest, wire.ListExecutionsRequest]{Name: "echo"}

type server struct{ http.Handler }

// newServer serves the API behind the worker's guards. It has no outbox, so no command may get through.
func newServer(tokens access.Tokens) server {
	table := query.NewTable(zerolog.Nop(), nil)
	query.Handle(table, echo, func(_ context.Context, req wire.ListExecutionsRequest) (wire.ListExecutionsRequest, error) {
		return req, nil
	})
	query.Handle(table, wire.ExecutionTree, func(_ context.Context, req wire.TreeRequest) (wire.Tree, error) {
		if req.ID == "absent" {
			return wire.Tree{}, wire.Errorf(wire.NotFound, "there is no such run")
		}
		run := wire.Run{ID: req.ID, Status: wire.Done}
		return wire.Tree{Execution: run, Executions: []wire.Run{run}}, nil
	})
	query.Handle(table, wire.PreviewRevert, func(_ context.Context, req wire.PreviewRevertRequest) (wire.RevertPreview, error) {
		return wire.RevertPreview{Oldest: wire.DictChange{Time: req.To}}, nil
	})
	query.Describe(table, wire.CreateTrigger)
	return server{web.Handler(web.Config{
		Gate: access.NewGate(tokens, ""), API: api.New(api.Config{Table: table}), Console: http.NotFoundHandler(),
	})}
}

type reply struct{ *httptest.ResponseRecorder }

func (r reply) field(path string) string { return gjson.Get(r.Body.String(), path).String() }

// send makes a request with headers given as name, value, name, value.
func (s server) send(method, path, body string, headers ...string) reply {
	req := httptest.NewRequest(method, "http://localhost"+api.Prefix+path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	recorded := httptest.NewRecorder()
	s.ServeHTTP(recorded, req)
	return reply{recorded}
}

func (s server) get(path string) reply { return s.send(http.MethodGet, path, "") }

func (s server) post(path, body string, headers ...string) reply {
	return s.send(http.MethodPost, path, body, headers...)
}

func TestParametersMeanWhatTheBodyDoes(t *testing.T) {
	s := newServer(access.Tokens{})
	const body = `{"offset":2,"limit":1,"filter":{"status":{"eq":"done"}},"search":"42"}`
	parameters := "offset=2&limit=1&search=42&filter=" + url.QueryEscape(`{"status":{"eq":"done"}}`)
	for _, got := range []reply{s.get("echo?" + parameters), s.post("echo", body)} {
		require.Equal(t, "application/json", got.Header().Get("Content-Type"))
		require.JSONEq(t, body, got.Body.String())
	}
}

func TestATimeIsGivenAsAParameterWithoutQuotes(t *testing.T) {
	const to = "2026-08-29T14:30:00Z"
	require.Equal(t, to, newServer(access.Tokens{}).get("previewRevert?to="+to).field("oldest.time"))
}

func TestTheDocumentHasEveryErrorCodeOfHTTP(t *testing.T) {
	codes := newServer(access.Tokens{}).get("openapi.json").field("components.schemas.Error.properties.error.properties.code.enum")
	for _, code := range []wire.Code{access.Unauthorized, access.Forbidden, access.TooManyTries} {
		require.Contains(t, codes, string(code))
	}
}

func TestRefusalsNameWhatIsWrong(t *testing.T) {
	s := newServer(access.Tokens{})
	for _, c := range []struct {
		got     reply
		status  int
		message string
	}{
		{s.get("listRuns"), 404, "openapi.json lists them"},
		{s.get("createTrigger"), 405, "takes POST"},
		{s.get("echo?limit=1&limit=2"), 400, `"limit" is given 2 times`},
		{s.get("echo?search=100%"), 400, "not URL-encoded"},
		{s.get("echo?filter=failed"), 400, `"filter" must be JSON`},
		{s.get("echo?limt=1"), 400, "limt"},
		{s.get("echo?limit=many"), 400, `"limit" must be a whole number`},
		{s.post("echo?limit=1", `{"offset":1}`), 400, "not in both"},
		{s.post("echo", strings.Repeat(" ", 9<<20)), 413, "more than 8388608 bytes"},
		{s.get("export?id=a&format=xml"), 400, "json or otlp"},
		{s.get("export?id=absent"), 404, "no such run"},
	} {
		require.Equal(t, c.status, c.got.Code, c.got.Body.String())
		require.Contains(t, c.got.field("error.message"), c.message)
	}
}

func TestRefusalOfACommandIsAnOutcomeHoweverEarly(t *testing.T) {
	s := newServer(access.Tokens{Write: "full", Read: "view"})
	const auth, full = "Authorization", "Bearer full"
	for path, ok := range map[string]string{"createTrigger": "false", "admin/projections/d/backfill": "false", "echo": ""} {
		refusals := map[int]reply{
			http.StatusUnauthorized:          s.post(path, "{}"),
			http.StatusForbidden:             s.post(path, "{}", auth, full, "Sec-Fetch-Site", "cross-site"),
			http.StatusMethodNotAllowed:      s.send(http.MethodPut, path, "", auth, full),
			http.StatusRequestEntityTooLarge: s.post(path, strings.Repeat(" ", 9<<20), auth, full),
			http.StatusBadRequest:            s.post(path+"?a=100%", "", auth, full),
		}
		for status, got := range refusals {
			require.Equal(t, status, got.Code, "%s: %s", path, got.Body)
			require.Equal(t, ok, got.field("ok"), "%s: %s", path, got.Body)
			require.NotEmpty(t, got.field("error.code"), path)
		}
	}
	require.JSONEq(t, `{"ok":false,"error":{"code":"forbidden","message":"this token may only read"}}`,
		s.post("createTrigger", "{}", auth, "Bearer view").Body.String())
}

func TestExportIsADownloadWithASafeName(t *testing.T) {
	listening := httptest.NewServer(newServer(access.Tokens{}))
	defer listening.Close()
	got, err := listening.Client().Get(listening.URL + api.Prefix + "export?id=" + url.QueryEscape(`a/"b`))
	require.NoError(t, err)
	defer func() { _ = got.Body.Close() }()
	require.Equal(t, `attachment; filename="a_b.json"`, got.Header.Get("Content-Disposition"))
	var tree wire.Tree
	require.NoError(t, json.NewDecoder(got.Body).Decode(&tree))
	require.Equal(t, `a/"b`, tree.Execution.ID)
}
