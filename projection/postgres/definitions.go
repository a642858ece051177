package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A draft is a table on its way to a definition.
type draft struct {
	table
	definition wire.Definition
	columns    []tableColumn
	// localized has the field of each column that holds translations.
	localized map[string]string
}

// Definitions describes tables as projected dictionaries of the template's bundle and locales. A table
// that they refer to and that was not named is added unprojected, with only its key and label. The
// notes tell a person what else to know.
func Definitions(ctx context.Context, db Database, template wire.Definition, tables []string) (_ []wire.Definition, notes []string, _ error) {
	template.Name, template.Projection = "template", true
	checked, err := dictschema.Compile(template)
	if err != nil {
		return nil, nil, err
	}
	template.Locales = checked.Definition.Locales
	conn, err := db.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer hangUp(conn)
	w := &drafter{conn: conn, template: template}
	for _, name := range tables {
		if err := w.addNamed(ctx, name); err != nil {
			return nil, nil, err
		}
	}
	for _, d := range slices.Clone(w.drafts) {
		if err := w.addReferenced(ctx, d); err != nil {
			return nil, nil, err
		}
	}
	var definitions []wire.Definition
	for _, d := range w.drafts {
		if d.definition.Schema, err = w.schemaOf(d); err != nil {
			return nil, nil, err
		}
		definitions = append(definitions, d.definition)
	}
	return definitions, w.notes, nil
}

type drafter struct {
	conn     *pgx.Conn
	template wire.Definition
	drafts   []*draft
	notes    []string
}

func (w *drafter) find(oid uint32) *draft {
	for _, d := range w.drafts {
		if d.OID == oid {
			return d
		}
	}
	return nil
}

func (w *drafter) addNamed(ctx context.Context, name string) error {
	t, err := findTable(ctx, w.conn, name)
	if err != nil || w.find(t.OID) != nil {
		return err
	}
	_, err = w.add(ctx, t, nil)
	return err
}

// add takes a table's key from its primary key, else its replica identity, else the fallback.
func (w *drafter) add(ctx context.Context, t table, fallbackKey []string) (*draft, error) {
	d := &draft{table: t, definition: w.template, localized: map[string]string{}}
	d.definition.Name = w.freeName(t)
	d.definition.Source = &wire.Source{Table: t.SQL, Key: t.PrimaryKey}
	for _, key := range [][]string{t.IdentityColumns, fallbackKey} {
		if len(d.definition.Source.Key) == 0 {
			d.definition.Source.Key = key
		}
	}
	if len(d.definition.Source.Key) == 0 {
		return nil, setupErrorf("%s has no primary key; give it one, or write its definition with source.key yourself", t.SQL)
	}
	if err := t.checkFollowable(); err != nil {
		w.notes = append(w.notes, err.Error())
	}
	var err error
	if d.columns, err = columnsOf(ctx, w.conn, t); err != nil {
		return nil, err
	}
	if err := d.findTranslations(ctx, w.conn); err != nil {
		return nil, err
	}
	d.definition.LabelField = d.labelField()
	w.drafts = append(w.drafts, d)
	return d, nil
}

// freeName is the table's name in the characters that a dictionary's may have, and no other draft's.
func (w *drafter) freeName(t table) string {
	base := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII || !wire.IsName(string(r)) {
			return '_'
		}
		return r
	}, t.Name)
	name := base
	for n := 2; slices.ContainsFunc(w.drafts, func(d *draft) bool { return d.definition.Name == name }); n++ {
		name = fmt.Sprint(base, "_", n)
	}
	return name
}

func (w *drafter) addReferenced(ctx context.Context, from *draft) error {
	composite, err := compositeReferences(ctx, w.conn, from.table)
	if err != nil {
		return err
	}
	for _, name := range composite {
		w.notes = append(w.notes, fmt.Sprintf("the foreign key %s of %s has several columns, and gets no label; "+
			"a query can join them into one with a colon between", name, from.SQL))
	}
	for _, c := range from.columns {
		if c.References == 0 {
			continue
		}
		target := w.find(c.References)
		if target == nil {
			if target, err = w.addLabels(ctx, c); err != nil {
				return err
			}
			w.notes = append(w.notes, fmt.Sprintf("%s is added for its labels alone, since %s refers to it", target.SQL, from.SQL))
		}
		if only := &target.definition.Source.Columns; len(*only) > 0 && !slices.Contains(*only, c.ReferencedColumn) {
			*only = append(*only, c.ReferencedColumn)
		}
	}
	return nil
}

// addLabels copies no more of a table than its labels need, since nobody asked for the rest.
func (w *drafter) addLabels(ctx context.Context, reference tableColumn) (*draft, error) {
	tables, err := tablesByOID(ctx, w.conn, []uint32{reference.References})
	if err != nil {
		return nil, err
	}
	if len(tables) == 0 {
		return nil, errReshaped
	}
	d, err := w.add(ctx, tables[0], []string{reference.ReferencedColumn})
	if err != nil {
		return nil, err
	}
	d.definition.Projection = false
	source := d.definition.Source
	for _, c := range d.columns {
		if d.isKey(c) || d.fieldOf(c) == d.definition.LabelField {
			source.Columns = append(source.Columns, c.Name)
		}
	}
	return d, nil
}

func (d *draft) isKey(c tableColumn) bool { return slices.Contains(d.definition.Source.Key, c.Name) }

func (d *draft) fieldOf(c tableColumn) string { return cmp.Or(d.localized[c.Name], c.Name) }

func (d *draft) findTranslations(ctx context.Context, conn *pgx.Conn) error {
	isPlainText := func(c tableColumn) bool { return c.isText() && c.References == 0 && !d.isKey(c) }
	var names []string
	for _, c := range d.columns {
		names = append(names, c.Name)
	}
	for _, c := range d.columns {
		if c.isJSON() {
			holds, err := holdsTranslations(ctx, conn, d.table, c.Name, wantedLocales(d.definition))
			if err != nil {
				return err
			}
			if holds {
				d.localized[c.Name] = c.Name
			}
		}
		field, locale := splitLocale(c.Name, names, d.definition)
		taken := slices.ContainsFunc(d.columns, func(bare tableColumn) bool { return bare.Name == field && !isPlainText(bare) })
		if locale != "" && isPlainText(c) && !taken {
			d.localized[c.Name], d.localized[field] = field, field
		}
	}
	return nil
}

// labelField goes by name alone, and else takes the key: a guess could publish a secret as a label.
func (d *draft) labelField() string {
	var fields []string
	for _, c := range d.columns {
		if (c.isText() || d.localized[c.Name] != "") && c.References == 0 {
			fields = append(fields, d.fieldOf(c))
		}
	}
	for _, fits := range []func(string) bool{
		func(name string) bool { return name == "name" },
		func(name string) bool { return name == "title" || name == "label" || name == "caption" },
		func(name string) bool { return strings.HasSuffix(name, "name") || strings.HasSuffix(name, "title") },
		func(name string) bool { return d.localized[name] != "" },
		func(name string) bool { return name == "description" },
		func(name string) bool { return name == "code" },
	} {
		for _, field := range fields {
			if fits(strings.ToLower(field)) {
				return field
			}
		}
	}
	return d.definition.Source.Key[0]
}
