package dictfile

import (
	"cmp"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A merger lays a row over a record: object by object and locale by locale. An array is one value.
type merger struct {
	fields *shape
	// nullRemoves makes null take a field away. Otherwise null never replaces a value.
	nullRemoves bool
	// replaced is the JSON of a value that a row has replaced with another.
	replaced string
}

// undescribed stands for a field of which the schema says nothing.
var undescribed = &dictschema.Field{}

// merge takes an empty record for none.
func (m *merger) merge(record, rowData []byte) []byte {
	out := make([]byte, 0, len(record)+len(rowData))
	return m.appendValue(out, m.fields.Root, gjson.ParseBytes(record), gjson.ParseBytes(rowData), maxDepth)
}

func (m *merger) appendValue(out []byte, field *dictschema.Field, old, given gjson.Result, levels int) []byte {
	if field.Localized && old.IsObject() != given.IsObject() && !isBlank(old.Raw) && given.Type != gjson.Null {
		old, given = m.byLocale(old, true), m.byLocale(given, false)
	}
	if given.IsObject() && levels > 0 {
		return m.appendObject(out, field, old, given, levels-1)
	}
	if !isBlank(old.Raw) && old.Raw != given.Raw {
		m.replaced = old.Raw
	}
	return append(out, given.Raw...)
}

// byLocale makes a plain value that of the default locale. Without fallback that would take a stored
// one away from the other locales, so they each get it.
func (m *merger) byLocale(value gjson.Result, isStored bool) gjson.Result {
	definition := &m.fields.Definition
	if value.IsObject() || definition.DefaultLocale == "" {
		return value
	}
	tags := []string{definition.DefaultLocale}
	if isStored && !*definition.Fallback {
		tags = definition.Locales
	}
	object := []byte("{")
	for _, tag := range tags {
		object = append(appendName(object, tag), value.Raw...)
	}
	return gjson.ParseBytes(append(object, '}'))
}

// appendObject keeps the order of the old members, and puts the new ones after them.
func (m *merger) appendObject(out []byte, field *dictschema.Field, old, given gjson.Result, levels int) []byte {
	identity := func(name gjson.Result) string {
		if field.Localized {
			return m.fields.canonicalLocale(name.Str)
		}
		return name.Str
	}
	out = append(out, '{')
	unused := map[string]gjson.Result{}
	for name, value := range given.ForEach {
		unused[identity(name)] = value
	}
	if old.IsObject() {
		for name, value := range old.ForEach {
			out = m.appendMember(out, field, name.Str, value, unused[identity(name)], levels)
			delete(unused, identity(name))
		}
	}
	for name, value := range given.ForEach {
		if _, isNew := unused[identity(name)]; isNew {
			out = m.appendMember(out, field, name.Str, gjson.Result{}, value, levels)
		}
	}
	return append(out, '}')
}

func (m *merger) appendMember(out []byte, parent *dictschema.Field, name string, old, given gjson.Result, levels int) []byte {
	field := cmp.Or(parent.Properties[name], undescribed)
	isNull := given.Raw == "null"
	switch {
	case !given.Exists(), isNull && old.Raw == "null", isNull && old.Exists() && !m.nullRemoves:
		return append(appendName(out, name), old.Raw...)
	case isNull && m.nullRemoves && !field.Required:
		return out
	}
	return m.appendValue(appendName(out, name), field, old, given, levels)
}

// appendName starts a member of the object that is open at the end of out.
func appendName(out []byte, name string) []byte {
	if out[len(out)-1] != '{' {
		out = append(out, ',')
	}
	return append(wire.AppendJSONString(out, name), ':')
}
