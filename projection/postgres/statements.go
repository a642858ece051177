package postgres

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/locale"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// The statements here all give rows of one form: the key, the record's JSON, and then as text each
// column of each lookup. They call the source r.

// selectAll gives every row, in the byte order of the keys, which is the order that the worker lists them in.
func (s *source) selectAll() string {
	return fmt.Sprintf("select %s from %s r order by convert_to(%s, 'UTF8')", s.rowExpressions(), s.relation, s.keyExpression())
}

// selectBy takes an array for each column of the lookup, and gives the rows that have those values.
// For each value asked it also gives a row without a record, which spells the value as the source would.
func (s *source) selectBy(lookup int) string {
	var arrays, names []string
	for i, c := range s.lookups[lookup] {
		arrays, names = append(arrays, fmt.Sprintf("$%d::%s[]", i+1, c.Type)), append(names, quote(c.Name))
	}
	asked := fmt.Sprintf("unnest(%s) as r(%s)", strings.Join(arrays, ", "), strings.Join(names, ", "))

	// PostgreSQL takes "= any" into a grouped query and on to its index, which it does not do with a join.
	condition := fmt.Sprintf("r.%s = any(%s)", names[0], arrays[0])
	if len(names) > 1 {
		condition += fmt.Sprintf(" and (r.%s) in (select * from %s)", strings.Join(names, ", r."), asked)
	}

	echo := []string{"null", "null"}
	if lookup == byKey {
		echo[0] = s.keyExpression()
	}
	for i, columns := range s.lookups {
		for _, c := range columns {
			if i == lookup {
				echo = append(echo, c.textExpression())
			} else {
				echo = append(echo, "null")
			}
		}
	}
	return fmt.Sprintf("select %s from %s r where %s union all select %s from %s",
		s.rowExpressions(), s.relation, condition, strings.Join(echo, ", "), asked)
}

func (s *source) rowExpressions() string {
	expressions := []string{s.keyExpression(), s.record}
	for _, c := range slices.Concat(s.lookups...) {
		expressions = append(expressions, c.textExpression())
	}
	return strings.Join(expressions, ", ")
}

// keyExpression is dictschema.JoinKey in SQL, where the rows are sorted by it.
func (s *source) keyExpression() string {
	columns := s.lookups[byKey]
	if len(columns) == 1 {
		return columns[0].textExpression()
	}
	var parts []string
	for _, c := range columns {
		parts = append(parts, `replace(replace(`+c.textExpression()+`, E'\\', E'\\\\'), ':', E'\\:')`)
	}
	return strings.Join(parts, " || ':' || ")
}

// textExpression spells a value as a reference to it in JSON is spelt, so that references find their keys.
func (c resultColumn) textExpression() string {
	column := "r." + quote(c.Name)
	switch {
	case c.Type == "numeric":
		return fmt.Sprintf("case when scale(%s) > 0 then rtrim(rtrim(%[1]s::text, '0'), '.') else %[1]s::text end", column)
	case strings.HasPrefix(c.Type, "timestamp"):
		return fmt.Sprintf("(to_json(%s) #>> '{}')", column)
	}
	return column + "::text"
}

// valueExpression drops the spaces with which char(n) pads its text.
func (c resultColumn) valueExpression() string {
	if c.Type == "bpchar" {
		return c.textExpression()
	}
	return "r." + quote(c.Name)
}

// recordExpression leaves the JSON to PostgreSQL, which knows every type and keeps every digit.
func (s *source) recordExpression(schema *dictschema.Schema, only []string) (string, error) {
	if len(only) == 0 {
		only = columnNames(s.columns)
	}
	columns, err := s.pick(only)
	if err != nil {
		return "", err
	}
	fields := &jsonObject{}
	translated := map[string]*jsonObject{}
	for _, c := range columns {
		name, tag := splitLocale(c.Name, only, schema.Definition)
		if field := schema.Root.Properties[name]; tag == "" || field == nil || !field.Localized {
			fields.set(c.Name, c.valueExpression())
			continue
		}
		if translated[name] == nil {
			translated[name] = &jsonObject{}
			fields.reserve(name)
		}
		translated[name].set(tag, c.valueExpression())
	}
	for name, locales := range translated {
		// A bare column beside its translations holds the default locale.
		if bare := fields.values[name]; bare != "" {
			if own := locales.values[schema.Definition.DefaultLocale]; own != "" {
				bare = fmt.Sprintf("coalesce(%s, %s)", own, bare)
			}
			locales.set(schema.Definition.DefaultLocale, bare)
		}
		fields.set(name, locales.expression())
	}
	return fields.expression() + "::text", nil
}

// splitLocale takes name_ru apart, if the definition has that locale or falls back to it. The locale
// is empty for any other column. The field is spelt as the bare column is, if there is one.
func splitLocale(column string, columns []string, definition wire.Definition) (field, tag string) {
	field, tag, _ = dictschema.SplitLocale(column, wantedLocales(definition))
	if bare := slices.IndexFunc(columns, func(c string) bool { return strings.EqualFold(c, field) }); bare >= 0 {
		field = columns[bare]
	}
	return field, tag
}

func wantedLocales(definition wire.Definition) (wanted []string) {
	for _, declared := range definition.Locales {
		wanted = append(wanted, locale.Chain(declared, cmp.Or(definition.DefaultLocale, declared))...)
	}
	return wanted
}

// A jsonObject is the SQL expression of an object whose members keep the order in which they were first named.
type jsonObject struct {
	names  []string
	values map[string]string
}

func (o *jsonObject) reserve(name string) {
	if !slices.Contains(o.names, name) {
		o.names = append(o.names, name)
	}
}

func (o *jsonObject) set(name, expression string) {
	if o.values == nil {
		o.values = map[string]string{}
	}
	o.reserve(name)
	o.values[name] = expression
}

func (o *jsonObject) expression() string {
	members := make([]string, len(o.names))
	for i, name := range o.names {
		members[i] = o.values[name] + " as " + quote(name)
	}
	return "(select row_to_json(members.*) from (select " + strings.Join(members, ", ") + ") members)"
}
