package dictfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/locale"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// jsonSuffix ends the name of a column whose cells are JSON, whatever the schema says.
const jsonSuffix = ":json"

// A kind is how a cell is read.
type kind int

const (
	kindText kind = iota
	kindDate
	kindDateTime
	kindNumber
	kindInteger
	kindBoolean
	kindList
	kindJSON
)

// kindOf prefers text, so that a field that may be text keeps 007 as typed.
func kindOf(f *dictschema.Field) kind {
	switch {
	case f == nil:
		return kindText
	case f.Format == "date":
		return kindDate
	case f.Format == "date-time":
		return kindDateTime
	case f.Allows("string"):
		return kindText
	case f.Allows("number"):
		return kindNumber
	case f.Allows("integer"):
		return kindInteger
	case f.Allows("boolean"):
		return kindBoolean
	case f.Allows("array") || f.Items != nil:
		return kindList
	case f.Allows("object") || len(f.Properties) > 0:
		return kindJSON
	}
	return kindText
}

// A column is what a name in a header stands for.
type column struct {
	name       string
	path       []string
	kind, item kind
	// known is false for a field that the schema does not describe.
	known, localized, isJSON bool
	// takesNumber and takesBoolean say that such a cell of a workbook keeps its type.
	takesNumber, takesBoolean bool
}

func (c *column) blame(err error) error { return fmt.Errorf("column %s: %w", quote(c.name), err) }

// A shape maps the names in a file to the fields of a definition.
type shape struct {
	*dictschema.Schema
	// closed says that the schema refuses fields that it does not describe.
	closed bool
	// locales remembers the canonical spelling of the names in localized values.
	locales map[string]string
}

// canonicalLocale leaves a name that is no locale as it is.
func (s *shape) canonicalLocale(name string) string {
	tag, known := s.locales[name]
	if !known {
		tag, _ = locale.Canonical(name)
		s.locales[strings.Clone(name)] = tag
	}
	return cmp.Or(tag, name)
}

func newShape(definition wire.Definition) (*shape, error) {
	schema, err := dictschema.Compile(definition)
	root := gjson.ParseBytes(definition.Schema)
	closed := root.Get("additionalProperties").Type == gjson.False && !root.Get("patternProperties").Exists()
	return &shape{schema, closed, map[string]string{}}, err
}

// column finds a field by its dotted path or, failing that, as people would write it:
// "Launch year" for launch.year, "Name (RU)" for name.ru.
func (s *shape) column(name string) column {
	c := column{name: name}
	name, c.isJSON = strings.CutSuffix(name, jsonSuffix)
	if name == "" {
		return c
	}
	path, field := s.locate(s.Root, name)
	if path == nil {
		path = splitPath(name)
		if fold(path[0]) == fold(s.Definition.LabelField) {
			path[0] = s.Definition.LabelField
		}
	}
	c.path, c.kind = path, kindOf(field)
	if field != nil {
		c.known, c.localized, c.item = true, field.Localized, kindOf(field.Items)
	}
	// Labels are text, whatever a spreadsheet made of "1984".
	isOpen := (field == nil || len(field.Types) == 0) && c.kind == kindText && path[0] != s.Definition.LabelField
	c.takesNumber = isOpen || c.known && field.Allows("number")
	c.takesBoolean = isOpen || c.known && field.Allows("boolean")
	return c
}

// locate returns no path if the name does not start with a property, and no field if it leaves the schema.
func (s *shape) locate(parent *dictschema.Field, name string) ([]string, *dictschema.Field) {
	if found, field := property(parent, name); field != nil {
		return []string{found}, field
	}
	for i, r := range name {
		if !isPunctuation(r) {
			continue
		}
		found, field := property(parent, name[:i])
		if field == nil {
			continue
		}
		rest := strings.TrimFunc(name[i:], isPunctuation)
		if path, inner := s.locate(field, rest); path != nil {
			return append([]string{found}, path...), inner
		}
		tag, err := locale.Canonical(rest)
		if field.Localized && err == nil && (r == '.' || slices.Contains(s.Definition.Locales, tag)) {
			return []string{found, tag}, oneLocale(field)
		}
		if r == '.' && len(splitPath(name)) > 1 {
			return append([]string{found}, splitPath(name[i+1:])...), nil
		}
	}
	return nil, nil
}

// oneLocale describes a localized field's value in one locale.
func oneLocale(field *dictschema.Field) *dictschema.Field {
	if kindOf(field) == kindJSON {
		return &dictschema.Field{}
	}
	return &dictschema.Field{Types: field.Types, Format: field.Format, Items: field.Items}
}

// property finds a property by its name, or by the one name that differs only in spelling.
func property(parent *dictschema.Field, name string) (found string, field *dictschema.Field) {
	if exact := parent.Properties[name]; exact != nil {
		return name, exact
	}
	folded := fold(name)
	for candidate, f := range parent.Properties {
		if fold(candidate) != folded {
			continue
		}
		if field != nil {
			return "", nil
		}
		found, field = candidate, f
	}
	return found, field
}

// splitPath leaves whole a name whose dots are not steps, such as "No. of parts".
func splitPath(name string) []string {
	path := strings.Split(name, ".")
	if slices.ContainsFunc(path, func(step string) bool { return step == "" || step != strings.TrimSpace(step) }) {
		return []string{name}
	}
	return path
}

// refuses reports whether any value in the column would fail the schema.
func (s *shape) refuses(c column) bool {
	return s.closed && len(c.path) > 0 && s.Root.Properties[c.path[0]] == nil
}

// keepsKey reports whether the key's column is a field of the record too, which lets others refer
// to it as dictionary.code.
func (s *shape) keepsKey(c column) bool {
	if c.known {
		return true
	}
	name := fold(strings.TrimSuffix(c.name, jsonSuffix))
	return !s.closed && name != "businesskey" && name != "key"
}

// countKnown counts the cells of a row that would name the key or a field, were it the header.
func (s *shape) countKnown(cells []string, options ReadOptions) (n int) {
	keys := keyCandidates(cells, options.Keys)
	for i, cell := range cells {
		c := s.column(cell)
		isLabel := len(c.path) > 0 && c.path[0] == s.Definition.LabelField
		if c.known || isLabel || slices.Contains(keys, i) {
			n++
		}
	}
	return n
}
