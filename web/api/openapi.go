package api

import (
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

// routeDocuments serves the descriptions of the table, each made when it is first asked for.
func (a *API) routeDocuments() {
	document := sync.OnceValue(func() *openAPI { return describe(a.Table) })
	schemas := sync.OnceValue(func() map[string]*schema { return messageSchemas(a.Table) })
	a.route("openapi.json", access.Reader, func(w http.ResponseWriter, _ *http.Request) error {
		return writeIndented(w, document())
	}, http.MethodGet)
	a.route("schemas", access.Reader, func(w http.ResponseWriter, _ *http.Request) error {
		return writeIndented(w, schemaIndex{slices.Sorted(maps.Keys(schemas()))})
	}, http.MethodGet)
	a.route("schemas/{file}", access.Reader, func(w http.ResponseWriter, r *http.Request) error {
		s, ok := schemas()[r.PathValue("file")]
		if !ok {
			return wire.Errorf(wire.NotFound, "there is no schema %q; %sschemas lists them", r.PathValue("file"), Prefix)
		}
		return writeIndented(w, s)
	}, http.MethodGet)
}

type schemaIndex struct {
	Items []string `json:"items" jsonschema:"file names"`
}

func writeIndented(w http.ResponseWriter, v any) error {
	body, err := json.MarshalIndent(v, "", "  ")
	if err == nil {
		writeBody(w, http.StatusOK, body)
	}
	return err
}

// The part of OpenAPI 3.1 that describes this API.
type (
	openAPI struct {
		OpenAPI    string                          `json:"openapi"`
		Info       info                            `json:"info"`
		Security   []map[string][]string           `json:"security"`
		Paths      map[string]map[string]operation `json:"paths"`
		Components components                      `json:"components"`
	}
	info struct {
		Title       string `json:"title"`
		Version     string `json:"version"`
		Description string `json:"description"`
	}
	components struct {
		Schemas         map[string]*schema        `json:"schemas"`
		SecuritySchemes map[string]securityScheme `json:"securitySchemes"`
	}
	securityScheme struct {
		Type   string `json:"type"`
		Scheme string `json:"scheme"`
	}
	operation struct {
		ID          string          `json:"operationId"`
		Summary     string          `json:"summary"`
		Tags        []string        `json:"tags"`
		Parameters  []parameter     `json:"parameters,omitempty"`
		RequestBody *body           `json:"requestBody,omitempty"`
		Responses   map[string]body `json:"responses"`
	}
	parameter struct {
		Name        string           `json:"name"`
		In          string           `json:"in"`
		Description string           `json:"description,omitempty"`
		Required    bool             `json:"required,omitempty"`
		Schema      *schema          `json:"schema,omitempty"`
		Content     map[string]media `json:"content,omitempty"`
	}
	body struct {
		Description string           `json:"description"`
		Content     map[string]media `json:"content,omitempty"`
	}
	media struct {
		Schema *schema `json:"schema"`
	}
)

func describe(table *query.Table) *openAPI {
	d := &openAPI{
		OpenAPI:  "3.1.0",
		Info:     info{"rp-dag", "1", "The queries and commands that rp-dag also takes over NATS."},
		Security: []map[string][]string{{"token": {}}, {}},
		Paths:    map[string]map[string]operation{},
		Components: components{
			Schemas: map[string]*schema{
				"Error":   replySchema(reflect.TypeFor[wire.ErrorReply]()),
				"Refusal": replySchema(reflect.TypeFor[wire.Result]()),
				"Queued":  replySchema(reflect.TypeFor[Queued]()),
				// No route takes these two. They are here for generated types.
				"RunEntry":  runEntrySchema(),
				"NodeEntry": nodeEntrySchema(),
			},
			SecuritySchemes: map[string]securityScheme{"token": {"http", "bearer"}},
		},
	}
	maps.Copy(d.Components.Schemas, filterSchemas())
	for _, q := range table.Queries() {
		d.addQuery(q)
	}
	for _, c := range table.Commands() {
		d.addCommand(c)
	}
	d.addOthers()
	return d
}

func (d *openAPI) add(path, method string, op operation) {
	failure := ref("Error")
	if slices.Contains(op.Tags, "commands") {
		failure = ref("Refusal")
	}
	op.Responses["default"] = jsonBody("bad_request 400, unauthorized 401, forbidden 403, not_found 404, conflict 409, "+
		"too_large 413, too_many_tries 429, internal 500 or unavailable 503.", failure)
	if d.Paths[Prefix+path] == nil {
		d.Paths[Prefix+path] = map[string]operation{}
	}
	d.Paths[Prefix+path][method] = op
}

func (d *openAPI) addQuery(q *query.Entry) {
	request, reply := requestSchema(q.Request), replySchema(q.Reply)
	if q.Name == wire.ListAvailableWorkflows.Name {
		without(reply.Properties["items"].Items, "sourceUrl")
	}
	op := operation{
		ID: q.Name, Summary: q.Doc, Tags: []string{"queries"}, Parameters: queryParameters(request),
		Responses: map[string]body{"200": jsonBody("The reply.", d.define(q.Name, "Reply", reply))},
	}
	d.add(q.Name, "get", op)
	op.ID, op.Parameters = q.Name+"ByPost", nil
	op.RequestBody = new(jsonBody("The request.", d.define(q.Name, "Request", request)))
	d.add(q.Name, "post", op)
}

func (d *openAPI) addCommand(c query.CommandEntry) {
	request := requestSchema(c.Request)
	op := operation{
		ID: c.Name, Summary: c.Doc, Tags: []string{"commands"},
		RequestBody: new(jsonBody("The message for "+c.Subject+".", d.define(c.Name, "Request", request))),
		Responses: map[string]body{
			"200": jsonBody("The outcome.", d.define(c.Name, "Outcome", replySchema(c.Outcome))),
			"202": jsonBody("The command is safe, and will be carried out in its turn.", ref("Queued")),
		},
	}
	d.add(c.Name, "post", op)
	if c.Name == wire.Backfill.Name {
		op.ID, op.RequestBody = "backfillProjection", nil
		op.Parameters = append(queryParameters(without(requestSchema(c.Request), "dictionary")), pathParameter("dict"))
		d.add("admin/projections/{dict}/backfill", "post", op)
	}
}

// addOthers describes the routes that have no counterpart on NATS.
func (d *openAPI) addOthers() {
	get := func(path, id, summary string, reply body, parameters ...parameter) {
		d.add(path, "get", operation{ID: id, Summary: summary, Tags: []string{"http only"}, Parameters: parameters, Responses: map[string]body{"200": reply}})
	}
	object := &schema{Type: "object"}
	get("export", "exportRun", "A run's whole tree with every field in full, as a download.",
		jsonBody("An executionTree reply, or an OTLP/JSON trace.", object), queryParameters(requestSchema(reflect.TypeFor[exportRequest]()))...)
	get("outbox", "listOutbox", "Trigger edits that wait on this worker's disk for the bus.",
		jsonBody("The edits.", replySchema(reflect.TypeFor[outbox.Contents]())))
	get("admin/backup", "backup", "A consistent copy of the stores. It needs the full token.", body{Description: "The archive."})
	d.add("admin/skip", "post", operation{
		ID: "skip", Summary: "Go on without the message at which a feed has stopped.", Tags: []string{"commands"},
		RequestBody: new(jsonBody("The message.", requestSchema(reflect.TypeFor[wire.SkipRequest]()))),
		Responses:   map[string]body{"200": jsonBody("The feed goes on.", replySchema(reflect.TypeFor[wire.Result]()))},
	})
	get("openapi.json", "openAPI", "This document.", jsonBody("An OpenAPI document.", object))
	get("schemas", "listSchemas", "The JSON Schemas of the NATS messages and log entries.",
		jsonBody("Their file names.", replySchema(reflect.TypeFor[schemaIndex]())))
	get("schemas/{file}", "getSchema", "One JSON Schema.", jsonBody("The schema.", object), pathParameter("file"))
}

// define adds a schema to the components, and returns a reference to it.
func (d *openAPI) define(operation, part string, s *schema) *schema {
	name := strings.ToUpper(operation[:1]) + operation[1:] + part
	d.Components.Schemas[name] = s
	return ref(name)
}

func ref(name string) *schema { return &schema{Ref: definitions + name} }

func jsonBody(description string, s *schema) body {
	return body{description, map[string]media{"application/json": {s}}}
}

func pathParameter(name string) parameter {
	return parameter{Name: name, In: "path", Required: true, Schema: &schema{Type: "string"}}
}

func queryParameters(request *schema) (parameters []parameter) {
	for _, name := range request.PropertyOrder {
		field := request.Properties[name]
		p := parameter{Name: name, In: "query", Description: field.Description, Required: slices.Contains(request.Required, name), Schema: field}
		if !slices.Contains([]string{"string", "integer", "number", "boolean"}, field.Type) {
			p.Schema, p.Content = nil, jsonBody("", field).Content
		}
		parameters = append(parameters, p)
	}
	return parameters
}
