package api

import (
	"maps"
	"slices"
)

// A filter holds filters, so its schema needs a name. definitions is where OpenAPI keeps those.
const (
	definitions   = "#/components/schemas/"
	runFilter     = "RunFilter"
	triggerFilter = "TriggerFilter"
)

// filterSchemas describes the filters of the lists, by name.
func filterSchemas() map[string]*schema {
	runs := filterSchema(runFilter, map[string]string{
		"id": "string", "workflow": "string", "status": "string", "parentExecutionId": "string",
		"startedAt": "number", "endedAt": "number", "durationMs": "number", "stalled": "boolean",
	})
	// Generators of TypeScript make one type of all patterns, which each named member must fit as well.
	runs.PatternProperties = map[string]*schema{
		`^labels\.`: conditionSchema("string", "number", "boolean"), "^(AND|OR)$": runs.Properties["AND"], "^NOT$": runs.Properties["NOT"],
	}
	triggers := filterSchema(triggerFilter, map[string]string{
		"id": "string", "name": "string", "topic": "string", "script": "string", "schedule": "string",
		"enabled": "boolean", "durable": "boolean",
	})
	return map[string]*schema{runFilter: runs, triggerFilter: triggers}
}

// filterSchema takes the JSON type of each field.
func filterSchema(name string, fields map[string]string) *schema {
	s := closedObject(map[string]*schema{
		"AND": {Type: "array", Items: ref(name)}, "OR": {Type: "array", Items: ref(name)}, "NOT": ref(name),
	})
	for name, kind := range fields {
		s.Properties[name] = conditionSchema(kind)
	}
	s.Description = "Conditions as {\"field\":{\"op\":value}}, which must all hold."
	return s
}

// conditionSchema describes the operators for operands of these JSON types.
func conditionSchema(kinds ...string) *schema {
	value, valueOrNull := &schema{Types: kinds}, &schema{Types: append(slices.Clip(kinds), "null")}
	list := &schema{Type: "array", Items: valueOrNull}
	operators := map[string]*schema{"eq": valueOrNull, "notEq": valueOrNull, "in": list, "notIn": list}
	if !slices.Equal(kinds, []string{"boolean"}) {
		bounds := &schema{Type: "array", Items: value, MinItems: new(2), MaxItems: new(2)}
		maps.Copy(operators, map[string]*schema{"gt": value, "gte": value, "lt": value, "lte": value, "between": bounds})
	}
	if slices.Contains(kinds, "string") {
		operators["contains"], operators["startsWith"] = &schema{Type: "string"}, &schema{Type: "string"}
	}
	return closedObject(operators)
}

func closedObject(properties map[string]*schema) *schema {
	return &schema{Type: "object", Properties: properties, AdditionalProperties: &schema{Not: &schema{}}}
}

// bundleFilter makes a request's schema stand alone: it gets the filter that it refers to, under $defs.
func bundleFilter(request *schema) {
	property := request.Properties["filter"]
	if property == nil {
		return
	}
	name := property.Ref[len(definitions):]
	filter, local := filterSchemas()[name], "#/$defs/"+name
	request.Defs[name] = filter
	for _, reference := range []*schema{property, filter.Properties["AND"].Items, filter.Properties["OR"].Items, filter.Properties["NOT"]} {
		reference.Ref = local
	}
}
