package api

import (
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

type schema = jsonschema.Schema

const dialect = "https://json-schema.org/draft/2020-12/schema"

// schemaOf describes the JSON of a wire type. It panics on a type that JSON cannot spell.
func schemaOf(t reflect.Type) *schema {
	s, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*schema{
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
	}})
	if err != nil {
		panic(err)
	}
	refine(s, t)
	return s
}

// requestSchema refuses unknown fields, as the worker does. A switch that is left out is off.
func requestSchema(t reflect.Type) *schema {
	return eachObject(schemaOf(t), func(s *schema) {
		s.Required = slices.DeleteFunc(s.Required, func(name string) bool { return s.Properties[name].Type == "boolean" })
	})
}

// replySchema allows unknown fields: entries keep a runtime's own, and later versions add more.
func replySchema(t reflect.Type) *schema {
	return eachObject(schemaOf(t), func(s *schema) { s.AdditionalProperties = nil })
}

// eachObject applies a change to the schema of every struct within s, and returns s.
func eachObject(s *schema, change func(*schema)) *schema {
	if s == nil {
		return nil
	}
	if s.Properties != nil {
		change(s)
	}
	for _, property := range s.Properties {
		eachObject(property, change)
	}
	eachObject(s.Items, change)
	eachObject(s.AdditionalProperties, change)
	return s
}

// messageSchemas returns one JSON Schema for each NATS subject and for each kind of log entry, by file
// name. The root describes the message, and $defs what answers it.
func messageSchemas(table *query.Table) map[string]*schema {
	files := map[string]*schema{}
	add := func(name, doc string, s *schema, answers map[string]*schema) {
		s.Schema, s.Title, s.Description, s.Defs = dialect, name, doc, answers
		bundleFilter(s)
		files[name+".json"] = s
	}
	for _, q := range table.Queries() {
		add(wire.QueryPrefix+q.Name, q.Doc, requestSchema(q.Request),
			map[string]*schema{"reply": replySchema(q.Reply), "error": replySchema(reflect.TypeFor[wire.ErrorReply]())})
	}
	for _, c := range table.Commands() {
		add(c.Subject, c.Doc, requestSchema(c.Request),
			map[string]*schema{"outcome": replySchema(c.Outcome), "error": replySchema(reflect.TypeFor[wire.Result]())})
	}
	add(wire.SubjectTriggersChanged, "The set of triggers has changed.", replySchema(reflect.TypeFor[wire.TriggersChanged]()), nil)
	add(wire.SubjectRunEvents, "Runs were written.", replySchema(reflect.TypeFor[wire.RunsChanged]()), nil)
	add(wire.SubjectBackfillEvents, "A job has made progress or ended.", replySchema(reflect.TypeFor[wire.Job]()), nil)
	add(wire.SubjectSourceReports, "A 'dict sync' tells how it is doing.", replySchema(reflect.TypeFor[wire.SourceReport]()), nil)
	add("entry.run", "The value of dag:log:<executionId>:exec in Valkey.", runEntrySchema(), nil)
	add("entry.node", "The value of dag:log:<executionId>:n:<seq> in Valkey.", nodeEntrySchema(), nil)
	return files
}

func runEntrySchema() *schema {
	s := entrySchema[wire.Run]("stalled")
	s.Required = []string{"workflow", "status", "startedAt"}
	status := s.Properties["status"]
	status.Enum = status.Enum[:len(writtenStates)]
	return s
}

func nodeEntrySchema() *schema {
	s := entrySchema[wire.Row]("depth", "executionId", "interrupted", "gapBefore", "removedBefore", "link", "pairedChild")
	s.Required = []string{"node", "state", "startedAt"}
	return s
}

// entrySchema describes what a runtime writes: the type without the worker's marks.
func entrySchema[T any](marks ...string) *schema {
	return without(replySchema(reflect.TypeFor[T]()), append(marks, "omitted", "refused", "malformed", "damaged")...)
}

func without(s *schema, names ...string) *schema {
	for _, name := range names {
		delete(s.Properties, name)
	}
	named := func(name string) bool { return slices.Contains(names, name) }
	s.PropertyOrder, s.Required = slices.DeleteFunc(s.PropertyOrder, named), slices.DeleteFunc(s.Required, named)
	return s
}
