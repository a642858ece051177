package dictschema

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/rp-dag/rp-dag/client/wire"
)

// An annotation is one keyword's value and the JSON pointer of the object that holds it.
type annotation[T comparable] struct {
	value   T
	pointer string
	found   bool
}

// findAnnotation returns the keyword's first value, so that one beside a $ref wins over the one
// behind it.
func findAnnotation[T comparable](w *walker, parts []*jsonschema.Schema, keyword string) (a annotation[T], ok bool) {
	for _, s := range parts {
		object, pointer := w.source(s)
		if raw, found := object[keyword]; found {
			value, ok := raw.(T)
			return annotation[T]{value, pointer, true}, ok
		}
	}
	return a, true
}

// misspellings are refused. JSON Schema ignores unknown keywords, so they would silently do nothing.
var misspellings = [][2]string{
	{"x-localised", KeywordLocalized}, {"x-localize", KeywordLocalized}, {"x_localized", KeywordLocalized},
	{"x-reference", KeywordReferences}, {"x_references", KeywordReferences},
	{"x-resolve-labels", KeywordResolveLabel}, {"x-resolve_label", KeywordResolveLabel}, {"x_resolve_label", KeywordResolveLabel},
	{"x-resolveLabel", KeywordResolveLabel},
}

func (w *walker) checkSpelling(parts []*jsonschema.Schema, path []string) error {
	for _, s := range parts {
		object, _ := w.source(s)
		for _, m := range misspellings {
			if _, found := object[m[0]]; found {
				return fieldFault(path, m[0]+" is spelt "+m[1])
			}
		}
	}
	return nil
}

func (w *walker) annotate(f *Field, parts []*jsonschema.Schema, path []string) error {
	localized, localizedOK := findAnnotation[bool](w, parts, KeywordLocalized)
	label, labelOK := findAnnotation[bool](w, parts, KeywordResolveLabel)
	target, targetOK := findAnnotation[string](w, parts, KeywordReferences)
	switch {
	case !localizedOK:
		return fieldFault(path, KeywordLocalized+" must be true or false")
	case !labelOK:
		return fieldFault(path, KeywordResolveLabel+" must be true or false")
	case !targetOK:
		return fieldFault(path, KeywordReferences+` must be a string such as "countries" or "countries.code"`)
	case !localized.value && !target.found && !label.value:
		return nil
	case len(path) == 0:
		return fieldFault(path, "annotations belong on a field, not on the whole record")
	case path[0] == wire.FieldBusinessKey || path[0] == wire.FieldResolved:
		return fieldFault(path, "the worker writes this field itself, so it cannot be annotated")
	case localized.value && (target.found || label.value):
		return fieldFault(path, "a localized field cannot be a reference")
	}
	w.annotations++
	if localized.value {
		f.Localized, f.HoldsLocalized = true, true
		return nil
	}
	if !target.found {
		// The two may be split between an array and its items.
		if !w.itemsRefer(parts) && !w.labelArray(path, label) {
			return fieldFault(path, KeywordResolveLabel+" needs "+KeywordReferences)
		}
		w.arrayLabels[strings.Join(path, ".")] = label
		return nil
	}
	if !label.found {
		label = w.arrayLabels[strings.Join(path, ".")]
	}
	return w.refer(f, path, target, label)
}

func (w *walker) itemsRefer(parts []*jsonschema.Schema) bool {
	for _, s := range parts {
		for each, hops := itemsOf(s), 0; each != nil && hops < maxDepth; each, hops = each.Ref, hops+1 {
			if object, _ := w.source(each); object[KeywordReferences] != nil {
				return true
			}
		}
	}
	return false
}

// labelArray gives a label to the reference that the enclosing array has declared, if it has.
func (w *walker) labelArray(path []string, label annotation[bool]) bool {
	if len(w.references) == 0 {
		return false
	}
	last := w.references[len(w.references)-1]
	if last.Path != strings.Join(path, ".") {
		return false
	}
	last.ResolveLabel, last.Pointer = true, label.pointer
	return true
}

func (w *walker) refer(f *Field, path []string, target annotation[string], label annotation[bool]) error {
	dictionary, field, dotted := strings.Cut(target.value, ".")
	if CheckName("", dictionary) != nil || dotted && field == "" {
		return fieldFault(path, fmt.Sprintf(`%s must be "dictionary" or "dictionary.field", not %q`, KeywordReferences, target.value))
	}
	if field == wire.FieldBusinessKey {
		field = ""
	}
	f.Reference = &Reference{
		Path: strings.Join(path, "."), Steps: path, Dictionary: dictionary, TargetField: field,
		ResolveLabel: label.value, Pointer: cmp.Or(label.pointer, target.pointer),
	}
	w.references = append(w.references, f.Reference)
	return nil
}
