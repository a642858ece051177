package projection

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// misfitStepTime is about how long one step of a search for misfits takes.
const misfitStepTime = 500 * time.Millisecond

// Misfits answers wire.FindMisfits.
func (e *Engine) Misfits(_ context.Context, req wire.MisfitsRequest) (found wire.MisfitSearch, err error) {
	err = e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		judge := func(data string) string { return schemaFault(d.schema, data) }
		if req.Definition != nil {
			next, err := dictschema.Compile(*req.Definition)
			if err != nil {
				return err
			}
			judge = breakageJudge(d.schema, next)
		}
		found = s.searchMisfits(d, judge, req.After, e.misfitStepTime)
		return nil
	})
	return found, err
}

// A judge says why a record's data is a misfit, or returns "".
type judge func(data string) string

// searchMisfits looks at records from beyond a key on, for about this long. A nil judge finds nothing.
func (s snapshot) searchMisfits(d *dictionary, judge judge, after string, patience time.Duration) (found wire.MisfitSearch) {
	if judge == nil {
		return found
	}
	until, last := time.Now().Add(patience), ""
	for key, r := range s.rows().scan(d.Table, after) {
		if found.Checked > 0 && !time.Now().Before(until) {
			found.NextAfter = strings.Clone(last)
			break
		}
		found.Checked++
		last = key
		if !r.damaged {
			addMisfit(&found.MisfitList, key, judge(r.data))
		}
	}
	return found
}

// addMisfit does nothing if there is no reason.
func addMisfit(list *wire.MisfitList, key, reason string) {
	if reason != "" {
		list.Add(wire.MisfitList{MisfitCount: 1, Misfits: []wire.Failure{failure(key, reason)}})
	}
}

func schemaFault(schema *dictschema.Schema, data string) string {
	if _, err := schema.Accept(data); err != nil {
		return err.Error()
	}
	return ""
}

// breakageJudge finds the records that work under one definition and not under the next. It is nil if
// the two differ in nothing that could break a record.
func breakageJudge(old, next *dictschema.Schema) judge {
	was, is := old.Definition.LabelField, next.Definition.LabelField
	sameSchema := bytes.Equal(old.Definition.Schema, next.Definition.Schema)
	if sameSchema && was == is {
		return nil
	}
	annotationsDiffer := !sameLocalized(old.Root, next.Root) || lacksReferences(old, next)
	return func(data string) string {
		if !sameSchema {
			fault := schemaFault(next, data)
			if fault != "" && schemaFault(old, data) == "" {
				return fault
			}
		}
		if was != is && hasText(memberOf(data, was)) && !hasText(memberOf(data, is)) {
			return fmt.Sprintf("it has no text in the new label field %q, so records that refer to it lose their label", is)
		}
		if annotationsDiffer {
			return lostAnnotation(old.Root, next.Root, gjson.Parse(data), "")
		}
		return ""
	}
}

// hasText reports whether a label has a value in any locale.
func hasText(label string) bool {
	if !strings.HasPrefix(label, "{") {
		return label != "" && !isBlank(label)
	}
	found := false
	eachMember(label, func(m member) { found = found || !isBlank(m.value) })
	return found
}

// lostAnnotation says what readers would get wrong of a value, because its field has lost an
// annotation. That happens when a field is renamed in the schema and not in the records.
func lostAnnotation(old, next *dictschema.Field, value gjson.Result, path string) (reason string) {
	switch {
	case old == nil:
		return ""
	case old.Localized && value.IsObject() && (next == nil || !next.Localized):
		return fmt.Sprintf("field %q is no longer localized, so readers get all its locales as one object", path)
	case old.Reference != nil && old.Reference.ResolveLabel && next == nil && !isBlank(value.Raw):
		return fmt.Sprintf("field %q is no longer in the schema, so it loses its label", path)
	case value.Type != gjson.JSON:
		return ""
	case next == nil:
		next = &dictschema.Field{}
	}
	for name, inner := range value.ForEach {
		if value.IsArray() {
			reason = lostAnnotation(old.Items, next.Items, inner, path)
		} else {
			innerPath := strings.TrimPrefix(path+"."+name.Str, ".")
			reason = lostAnnotation(old.Properties[name.Str], next.Properties[name.Str], inner, innerPath)
		}
		if reason != "" {
			break
		}
	}
	return reason
}
