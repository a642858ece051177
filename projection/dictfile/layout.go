package dictfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// localeColumn names each row's locale in a long table of translations, unless the user names another.
const localeColumn = "locale"

// A layout turns a table's rows into records.
type layout struct {
	fields *shape
	// columns ends with the last one that has a name.
	columns []column
	root    *node
	// keys has, for each part of the key, the columns that may hold it.
	keys [][]int
	// version and locale are the indexes of those columns, or -1.
	version, locale int
	// bareLocales are the locales that a bare column such as name gives: the default one or, in a
	// long table, those of its rows.
	bareLocales []string
	// isExport says that the key's column has the name that exports give it.
	isExport bool
	cells    cellReader
	// size is that of the last record, as a guess at the next.
	size int
}

// A node is a field of the record, with the columns that fill it and the fields inside it.
type node struct {
	name, path string
	columns    []int
	children   []*node
	byName     map[string]*node
	localized  bool
	// nullIfEmpty marks a field that the schema requires and lets be null.
	nullIfEmpty bool
}

func (n *node) pathOf(name string) string {
	if n.path == "" {
		return name
	}
	return n.path + "." + name
}

// descend returns the node at a path below n, whose field this is. It makes the nodes that are missing.
func (n *node) descend(field *dictschema.Field, path []string) *node {
	if len(path) == 0 {
		return n
	}
	name := path[0]
	field = cmp.Or(field.Properties[name], undescribed)
	if n.byName[name] == nil {
		child := &node{name: name, path: n.pathOf(name), byName: map[string]*node{}, localized: field.Localized}
		n.byName[name], n.children = child, append(n.children, child)
	}
	return n.byName[name].descend(field, path[1:])
}

func newLayout(h header, fields *shape, options ReadOptions) (*layout, error) {
	names := make([]string, len(h.cells))
	for i, cell := range h.cells {
		names[i] = unguard(cell)
	}
	for len(names) > 0 && names[len(names)-1] == "" {
		names = names[:len(names)-1]
	}
	keys, version, err := findKeyAndVersion(names, options)
	if err != nil {
		return nil, err
	}
	l := &layout{
		fields: fields, root: &node{byName: map[string]*node{}}, version: version,
		isExport: names[keys[0]] == wire.FieldBusinessKey,
	}
	l.cells, err = newCellReader(h.separator, options)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		l.columns = append(l.columns, fields.column(name))
	}
	for _, key := range keys {
		l.addKey(names, key)
	}
	if err := l.findLocale(names, options); err != nil {
		return nil, err
	}
	return l, l.addFields(options)
}

// addKey adds a part of the key. An export may spread that over a plain column and a JSON one.
func (l *layout) addKey(names []string, key int) {
	columns := []int{key}
	if twin := slices.Index(names, names[key]+jsonSuffix); twin >= 0 {
		columns = append(columns, twin)
	}
	// A code is text even where a workbook holds it as a number, unless the schema wants a number.
	l.columns[key].takesNumber, l.columns[key].takesBoolean = false, false
	l.keys = append(l.keys, columns)
}

func (l *layout) isKey(i int) bool {
	return slices.ContainsFunc(l.keys, func(columns []int) bool { return slices.Contains(columns, i) })
}

func (l *layout) hasBareLocalized() bool {
	return slices.ContainsFunc(l.columns, func(c column) bool { return c.localized && !c.isJSON })
}

// findLocale tells whether the table is a long one, with a row for each key and locale.
func (l *layout) findLocale(names []string, options ReadOptions) error {
	l.locale = -1
	found := candidates(names, cmp.Or(options.LocaleColumn, localeColumn))
	switch {
	case options.LocaleColumn != "" && (len(found) != 1 || l.isKey(found[0])):
		return fmt.Errorf("no single locale column %s beside the key among %s", quote(options.LocaleColumn), listOf(names))
	case options.LocaleColumn != "" && !l.hasBareLocalized():
		return fmt.Errorf("--locale-column needs a column for a field with x-localized, and there is none among %s", listOf(names))
	case options.LocaleColumn != "":
		l.locale = found[0]
	case len(found) == 1 && l.hasBareLocalized() && !l.isExport:
		if i := found[0]; !l.columns[i].known && !l.isKey(i) && !options.skips(names[i]) {
			l.locale = i
		}
	}
	if l.locale < 0 {
		l.bareLocales = []string{l.fields.Definition.DefaultLocale}
	}
	return nil
}

// addFields gives each column that belongs in the record its node.
func (l *layout) addFields(options ReadOptions) error {
	var unknown []string
	for i, c := range l.columns {
		isKey := l.isKey(i)
		isMetadata := i == l.locale || i == l.version && !c.known || isKey && !l.fields.keepsKey(c)
		if c.name == "" || options.skips(c.name) || isMetadata {
			continue
		}
		if err := l.addColumn(i); err != nil {
			return err
		}
		if l.fields.refuses(c) {
			return fmt.Errorf("the schema allows no field for column %s; rename it, or pass --skip-column %[1]s", quote(c.name))
		}
		if !c.known && !isKey && !c.isJSON {
			unknown = append(unknown, quote(c.name))
		}
	}
	for _, n := range l.root.children {
		field := l.fields.Root.Properties[n.name]
		n.nullIfEmpty = field != nil && field.Required && field.Allows("null") && len(l.root.columns) == 0
	}
	if len(unknown) > 0 && len(l.fields.Root.Properties) > 0 {
		options.notef("the schema does not describe %s: kept as it stands", strings.Join(unknown, ", "))
	}
	return nil
}

func (l *layout) addColumn(i int) error {
	c := l.columns[i]
	n := l.root.descend(l.fields.Root, c.path)
	for _, other := range n.columns {
		if l.columns[other].isJSON == c.isJSON {
			return fmt.Errorf("columns %d (%s) and %d (%s) are the same field",
				other+1, quote(l.columns[other].name), i+1, quote(c.name))
		}
	}
	n.columns = append(n.columns, i)
	return nil
}
