package dictschema

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/rp-dag/rp-dag/client/wire"
)

// The annotations that a schema may carry.
const (
	KeywordLocalized    = "x-localized"
	KeywordReferences   = "x-references"
	KeywordResolveLabel = "x-resolve-label"
)

// maxFields bounds the fields of a schema with every $ref written out.
const maxFields = 20_000

// A Field is what a schema says of one value in a record, through $ref, allOf, anyOf and oneOf.
type Field struct {
	// Types are the JSON Schema types that it names or that its enum has. None means any.
	Types []string
	// Format is the name of its format, such as date, if that is one which is checked.
	Format    string
	Required  bool
	Localized bool
	// Reference is set on the field that is annotated, which may be an array's Items.
	Reference  *Reference
	Properties map[string]*Field
	Items      *Field
	// HoldsLocalized is true if this field or one below it is Localized.
	HoldsLocalized bool
}

// Allows reports whether the field names this JSON Schema type.
func (f *Field) Allows(jsonType string) bool { return slices.Contains(f.Types, jsonType) }

// A Reference is a field with x-references.
type Reference struct {
	// Path is the dotted path, as in _resolved. Steps are its parts; an array on the way adds none.
	Path  string
	Steps []string
	// Dictionary is the target. TargetField is empty for a reference by key.
	Dictionary, TargetField string
	ResolveLabel            bool
	// Pointer is the JSON pointer, within the schema, of the object that holds x-resolve-label, or
	// else of the one that holds x-references.
	Pointer string
}

// A walker turns a compiled schema into Fields.
type walker struct {
	doc        any
	blank      *jsonschema.Schema
	references []*Reference
	// open holds the schemas that are being walked; meeting one again is a recursion.
	open                map[*jsonschema.Schema]bool
	fields, annotations int
	recursions          map[*jsonschema.Schema]bool
	// arrayLabels holds x-resolve-label of arrays whose items have the x-references, by path.
	arrayLabels map[string]annotation[bool]
	// afterWalk holds changes to the validator. They must wait, because the walk reads it.
	afterWalk []func()
}

func (w *walker) record(schema *jsonschema.Schema) (*Field, error) {
	w.recursions, w.arrayLabels = map[*jsonschema.Schema]bool{}, map[string]annotation[bool]{}
	root, err := w.field([]*jsonschema.Schema{schema}, nil)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(w.references, func(a, b *Reference) int { return strings.Compare(a.Path, b.Path) })
	for i := len(w.references) - 1; i > 0; i-- {
		outer, inner := w.references[i-1], w.references[i]
		if outer.Path != inner.Path {
			continue
		}
		if !slices.Equal(outer.Steps, inner.Steps) || outer.Dictionary != inner.Dictionary || outer.TargetField != inner.TargetField {
			return nil, fieldFault(inner.Steps, "two different references have this path")
		}
		// An array and its items declare the same reference. Keep one.
		if inner.ResolveLabel {
			*outer = *inner
		}
		w.references = slices.Delete(w.references, i, i+1)
	}
	for _, change := range w.afterWalk {
		change()
	}
	return root, nil
}

// field describes the value that all of these schemas apply to.
func (w *walker) field(schemas []*jsonschema.Schema, path []string) (*Field, error) {
	w.fields++
	if w.fields > maxFields {
		return nil, wire.Errorf(wire.TooLarge, "schema: more than %d fields once every $ref is written out", maxFields)
	}
	var parts []*jsonschema.Schema
	for _, s := range schemas {
		parts = w.enter(parts, s)
	}
	f, before := &Field{Types: typesOf(parts), Format: formatOf(parts)}, w.annotations
	if err := cmp.Or(w.checkSpelling(parts, path), w.annotate(f, parts, path)); err != nil {
		return nil, err
	}
	own := w.annotations
	if err := w.descend(f, parts, path); err != nil {
		return nil, err
	}
	if f.Localized && w.annotations > own {
		return nil, fieldFault(path, "a field inside a localized one cannot be annotated")
	}
	for _, s := range parts {
		delete(w.open, s)
		if w.recursions[s] && w.annotations > before {
			return nil, fieldFault(path, "a schema that contains itself through $ref cannot hold annotations")
		}
	}
	return f, nil
}

// enter adds a schema, and all that it applies to the same value, to parts.
func (w *walker) enter(parts []*jsonschema.Schema, s *jsonschema.Schema) []*jsonschema.Schema {
	if s == nil || !strings.HasPrefix(s.Location, schemaURL+"#") || slices.Contains(parts, s) {
		return parts
	}
	if w.open[s] {
		w.recursions[s] = true
		return parts
	}
	w.open[s] = true
	parts = append(parts, s)
	same := slices.Concat([]*jsonschema.Schema{s.Ref, s.RecursiveRef, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf)
	if s.DynamicRef != nil {
		same = append(same, s.DynamicRef.Ref)
	}
	for _, name := range slices.Sorted(maps.Keys(s.DependentSchemas)) {
		same = append(same, s.DependentSchemas[name])
	}
	for _, next := range same {
		parts = w.enter(parts, next)
	}
	return parts
}

func (w *walker) descend(f *Field, parts []*jsonschema.Schema, path []string) (err error) {
	named := map[string][]*jsonschema.Schema{}
	var items, unnamed []*jsonschema.Schema
	for _, s := range parts {
		for name, property := range s.Properties {
			named[name] = append(named[name], property)
		}
		if each := itemsOf(s); each != nil {
			items = append(items, each)
		}
		tuple, _ := s.Items.([]*jsonschema.Schema)
		additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
		unnamed = slices.Concat(unnamed, tuple, s.PrefixItems, slices.Collect(maps.Values(s.PatternProperties)))
		if additional != nil {
			unnamed = append(unnamed, additional)
		}
	}
	f.Properties = make(map[string]*Field, len(named))
	for _, name := range slices.Sorted(maps.Keys(named)) {
		child, err := w.field(named[name], append(slices.Clip(path), name))
		if err != nil {
			return err
		}
		child.Required = slices.ContainsFunc(parts, func(s *jsonschema.Schema) bool { return slices.Contains(s.Required, name) })
		f.Properties[name], f.HoldsLocalized = child, f.HoldsLocalized || child.HoldsLocalized
	}
	if items != nil {
		f.Items, err = w.field(items, path)
		if err != nil {
			return err
		}
		f.HoldsLocalized = f.HoldsLocalized || f.Items.HoldsLocalized
	}
	w.afterWalk = append(w.afterWalk, func() { acceptLocales(f, parts, w.blank) })
	return w.refuseAnnotations(unnamed, path)
}

func (w *walker) refuseAnnotations(unnamed []*jsonschema.Schema, path []string) error {
	if len(unnamed) == 0 {
		return nil
	}
	before := w.annotations
	if _, err := w.field(unnamed, append(slices.Clip(path), "*")); err != nil || w.annotations == before {
		return err
	}
	return fieldFault(path, "annotations work under properties and items, not under additionalProperties, patternProperties or prefixItems")
}

func itemsOf(s *jsonschema.Schema) *jsonschema.Schema {
	if each, ok := s.Items.(*jsonschema.Schema); ok {
		return each
	}
	return s.Items2020
}

func typesOf(parts []*jsonschema.Schema) (types []string) {
	for _, s := range parts {
		var values []any
		switch {
		case s.Types != nil:
			types = append(types, s.Types.ToStrings()...)
		case s.Enum != nil:
			values = s.Enum.Values
		case s.Const != nil:
			values = []any{*s.Const}
		}
		for _, v := range values {
			types = append(types, typeOf(v))
		}
	}
	slices.Sort(types)
	return slices.Compact(types)
}

// formatOf returns the format that every value has, apart from null.
func formatOf(parts []*jsonschema.Schema) (format string) {
	allowsOtherText := func(alternative *jsonschema.Schema) bool {
		isNull := slices.Equal(typesOf([]*jsonschema.Schema{alternative}), []string{"null"})
		return alternative.Format == nil && alternative.Ref == nil && !isNull
	}
	for _, s := range parts {
		if slices.ContainsFunc(slices.Concat(s.AnyOf, s.OneOf), allowsOtherText) && s.Format == nil {
			return ""
		}
		if s.Format == nil {
			continue
		}
		if format != "" && format != s.Format.Name {
			return ""
		}
		format = s.Format.Name
	}
	return format
}

func typeOf(v any) string {
	switch v.(type) {
	case nil:
		return "null"
	case bool:
		return "boolean"
	case string:
		return "string"
	case []any:
		return "array"
	case map[string]any:
		return "object"
	default:
		return "number"
	}
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

// PointerSteps takes a JSON pointer apart into names and indexes.
func PointerSteps(pointer string) []string {
	steps := strings.Split(pointer, "/")[1:]
	for i, step := range steps {
		steps[i] = unescapePointer.Replace(step)
	}
	return steps
}

// source returns the object that a schema was compiled from, and its JSON pointer.
func (w *walker) source(s *jsonschema.Schema) (object map[string]any, pointer string) {
	pointer, _ = url.PathUnescape(strings.TrimPrefix(s.Location, schemaURL+"#"))
	at := w.doc
	for _, token := range PointerSteps(pointer) {
		switch container := at.(type) {
		case map[string]any:
			at = container[token]
		case []any:
			i, _ := strconv.Atoi(token)
			at = container[i]
		}
	}
	object, _ = at.(map[string]any)
	return object, pointer
}

func fieldFault(path []string, fault string) error {
	if len(path) == 0 {
		return wire.Errorf(wire.BadRequest, "schema: %s", fault)
	}
	return wire.Errorf(wire.BadRequest, "schema: field %q: %s", strings.Join(path, "."), fault)
}
