package integration

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/integration/rig"
)

var updateSchemas = flag.Bool("update-schemas", false, "write docs/schemas anew")

const schemaDir = "../docs/schemas"

func TestPublishedSchemasAreCurrent(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	served := map[string]string{"openapi.json": getAPI(r, "openapi.json").Body}
	for _, name := range gjson.Get(getAPI(r, "schemas").Body, "items").Array() {
		served[name.Str] = getAPI(r, "schemas/"+name.Str).Body
	}
	require.Contains(t, served, "dag.log.commit.json")
	if *updateSchemas {
		require.NoError(t, os.RemoveAll(schemaDir))
		require.NoError(t, os.MkdirAll(schemaDir, 0o755))
		for name, body := range served {
			require.NoError(t, os.WriteFile(filepath.Join(schemaDir, name), []byte(body), 0o644))
		}
	}
	const remedy = "run: go test ./integration -run TestPublishedSchemasAreCurrent -update-schemas"
	files, err := os.ReadDir(schemaDir)
	require.NoError(t, err)
	require.Equal(t, len(served), len(files), remedy)
	for _, file := range files {
		published, err := os.ReadFile(filepath.Join(schemaDir, file.Name()))
		require.NoError(t, err)
		require.True(t, served[file.Name()] == string(published), "%s is out of date; %s", file.Name(), remedy)
	}
}

// validatorOf checks JSON against parts of a schema document, with another library than the one that wrote it.
func validatorOf(t *testing.T, document string) func(pointer, value string) error {
	t.Helper()
	parsed, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("urn:rp-dag", parsed))
	return func(pointer, value string) error {
		schema, err := compiler.Compile("urn:rp-dag#" + pointer)
		require.NoError(t, err)
		instance, err := jsonschema.UnmarshalJSON(strings.NewReader(value))
		require.NoError(t, err)
		return schema.Validate(instance)
	}
}

func TestRealMessagesFitTheirSchemas(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	run := `{"id":"a","workflow":"w.js","status":"failed","params":[1],"startedAt":1,"endedAt":null,"labels":{"order":"42"},"own":1}`
	node := `{"seq":1,"node":"n","kind":"node","state":"failed","startedAt":1,"endedAt":2,"input":"x","error":"boom","own":1}`
	r.Commit(rig.RunEntry("a", run), rig.NodeEntry("a", 1, node))
	require.NoError(t, validatorOf(t, getAPI(r, "schemas/entry.run.json").Body)("", run))
	require.NoError(t, validatorOf(t, getAPI(r, "schemas/entry.node.json").Body)("", node))

	openAPI := getAPI(r, "openapi.json").Body
	for _, c := range []struct{ name, subject, body string }{
		{"createTrigger", "dag.triggers.create", `{"requestId":"1",` + invoiceTriggerJSON + `}`},
		{"updateTrigger", "dag.triggers.update", `{"requestId":"2","id":"invoice","enabled":false,"params":null}`},
		{"defineDictionary", "dag.dict.define", `{"requestId":"3","bundle":"b","name":"d","locales":["en"],"schema":{"type":"object"}}`},
		{"changeRecords", "dag.dict.records", `{"requestId":"4","bundle":"b","dictionary":"d","changes":[{"key":"k","data":{}}]}`},
		{"executionTree", "dag.query.executionTree", `{"id":"a"}`},
		{"entry", "dag.query.entry", `{"key":"dag:log:a:exec"}`},
		{"listRecords", "dag.query.listRecords", `{"bundle":"b","dictionary":"d","locale":"en"}`},
	} {
		validate, reply := validatorOf(t, getAPI(r, "schemas/"+c.subject+".json").Body), postUntilAnswered(r, c.name, c.body)
		require.Equal(t, http.StatusOK, reply.Status, reply.Body)
		require.NoError(t, validate("", c.body), c.name)
		require.Error(t, validate("", `{"unknown":1,`+c.body[1:]), c.name)
		answer := "/$defs/outcome"
		if strings.HasPrefix(c.subject, "dag.query.") {
			answer = "/$defs/reply"
		}
		require.NoError(t, validate(answer, reply.Body), c.name)
	}

	checked, validate := 0, validatorOf(t, openAPI)
	for path, item := range gjson.Get(openAPI, "paths").Map() {
		reference := item.Get("get.responses.200.content.application/json.schema.$ref").Str
		if reference != "" && !item.Get("get.parameters.#(required==true)").Exists() {
			reply := r.Fetch(http.MethodGet, path, "")
			require.Equal(t, http.StatusOK, reply.Status, "%s: %s", path, reply.Body)
			require.NoError(t, validate(reference[1:], reply.Body), path)
			checked++
		}
	}
	require.Greater(t, checked, 8)
}

func TestFilterSchemasAllowWhatTheWorkerTakes(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	for query, definition := range map[string]string{"listExecutions": "RunFilter", "listTriggers": "TriggerFilter"} {
		document := getAPI(r, "schemas/dag.query."+query+".json").Body
		validate := validatorOf(t, document)
		agree := func(filter string) (taken bool) {
			request := `{"filter":` + filter + `}`
			taken = postUntilAnswered(r, query, request).Status == http.StatusOK
			require.Equal(t, taken, validate("", request) == nil, "%s of %s", filter, query)
			return taken
		}
		require.False(t, agree(`42`))
		require.True(t, agree(`{"OR":[{"id":{"eq":"a"}},{"NOT":{"AND":[{"id":{"in":["b"]}}]}}]}`))
		require.False(t, agree(`{"NOT":{"nothing":{"eq":1}}}`))

		_, listed, _ := strings.Cut(gjson.Get(postUntilAnswered(r, query, `{"filter":{"x":{"eq":1}}}`).Body, "error.message").Str, "the fields are ")
		fields := strings.Split(listed, ", ")
		for name := range gjson.Get(document, "$defs."+definition+".properties").Map() {
			require.Contains(t, append(fields, "AND", "OR", "NOT"), name)
		}
		for _, field := range fields {
			for _, condition := range []string{
				`"eq":"a"`, `"notEq":1`, `"eq":true`, `"in":[null]`, `"gt":1`, `"lte":"a"`, `"between":[1,2]`, `"between":[1]`, `"contains":"a"`, `"like":"a"`,
			} {
				agree(`{"` + field + `":{` + condition + `}}`)
			}
		}
	}
}

func TestEntrySchemasRequireWhatTheWorkerWouldMiss(t *testing.T) {
	t.Parallel()
	for file, entries := range map[string][]string{
		"entry.run.json":  {`{}`, `{"workflow":"w","state":"done","startedAt":1}`, `{"workflow":"w","status":"unknown","startedAt":1}`},
		"entry.node.json": {`{}`, `{"node":"n","state":"done"}`, `{"node":"n","state":"ok","startedAt":1}`},
	} {
		document := readDoc(t, "schemas/"+file)
		require.NotRegexp(t, `"(pairedChild|stalled|depth|link|omitted|damaged)"`, document, "a mark of the worker's")
		for _, entry := range entries {
			require.Error(t, validatorOf(t, document)("", entry), entry)
		}
	}
}
