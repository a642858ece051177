package dictfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A layout turns a table's rows into records.
type layout struct {
	// columns ends with the last one that has a name.
	columns []column
	root    node
	key     []int
	version int
	cells   cellReader
	size    int
}

// A node is a field of the record, with the columns that fill it and the fields inside it.
type node struct {
	name     string
	columns  []int
	children []*node
	// nullIfEmpty marks a field that the schema requires and lets be null.
	nullIfEmpty bool
}

func (n *node) descend(path []string) *node {
	if len(path) == 0 {
		return n
	}
	i := slices.IndexFunc(n.children, func(child *node) bool { return child.name == path[0] })
	if i < 0 {
		i, n.children = len(n.children), append(n.children, &node{name: path[0]})
	}
	return n.children[i].descend(path[1:])
}

func newLayout(h header, fields *shape, options ReadOptions) (*layout, error) {
	names := make([]string, len(h.cells))
	for i, cell := range h.cells {
		names[i] = unguard(cell)
	}
	for len(names) > 0 && names[len(names)-1] == "" {
		names = names[:len(names)-1]
	}
	key, version, err := findKeyAndVersion(names, options)
	if err != nil {
		return nil, err
	}
	l := &layout{columns: make([]column, len(names)), version: version, cells: newCellReader(h.separator, options)}
	var unknown []string
	for i, name := range names {
		c := fields.column(name)
		l.columns[i] = c
		isKey := i == key || key >= 0 && name == names[key]+jsonSuffix
		if isKey {
			l.key = append(l.key, i)
		}
		if name == "" || options.skips(name) || isKey && !fields.keepsKey(c) || i == version && !c.known {
			continue
		}
		if err := l.addColumn(i); err != nil {
			return nil, err
		}
		if fields.refuses(c) {
			return nil, fmt.Errorf("the schema allows no field for column %s; rename it, or pass --skip-column %[1]s", quote(name))
		}
		if !c.known && !isKey && !c.isJSON {
			unknown = append(unknown, quote(name))
		}
	}
	l.markNullable(fields)
	if len(unknown) > 0 && len(fields.Root.Properties) > 0 {
		options.notef("the schema does not describe %s: read as text", strings.Join(unknown, ", "))
	}
	return l, nil
}

func (l *layout) markNullable(fields *shape) {
	for _, n := range l.root.children {
		field := fields.Root.Properties[n.name]
		n.nullIfEmpty = field != nil && field.Required && field.Allows("null") && len(l.root.columns) == 0
	}
}

func (l *layout) addColumn(i int) error {
	c := l.columns[i]
	n := l.root.descend(c.path)
	for _, other := range n.columns {
		if l.columns[other].isJSON == c.isJSON {
			return fmt.Errorf("columns %d (%s) and %d (%s) are the same field", other+1, quote(l.columns[other].name), i+1, quote(c.name))
		}
	}
	n.columns = append(n.columns, i)
	return nil
}

func (l *layout) read(r tableRow) row {
	result := row{line: r.line, fault: r.fault}
	if result.fault == nil {
		result.fault = l.fill(&result, r)
	}
	return result
}

func (l *layout) fill(result *row, r tableRow) (err error) {
	if err := l.checkWidth(r); err != nil {
		return err
	}
	cells := r.cells
	cells = append(cells, make([]string, max(0, len(l.columns)-len(r.cells)))...)
	for _, i := range l.key {
		if result.Key != "" {
			break
		}
		result.Key, err = l.cells.key(l.columns[i], cells[i])
		if err != nil {
			return l.columns[i].blame(err)
		}
	}
	if result.Key == "" {
		return l.columns[l.key[0]].blame(errors.New("the key is empty"))
	}
	if l.isTotal(result.Key, cells) {
		return errors.New("this looks like a row of totals; remove it, or give the record a name")
	}
	if l.version >= 0 && !l.cells.isEmpty(kindNumber, cells[l.version]) {
		result.Version, err = parseVersion(cells[l.version])
		if err != nil {
			return l.columns[l.version].blame(err)
		}
	}
	data, err := l.appendNode(make([]byte, 0, l.size+l.size/4), &l.root, cells)
	if len(data) == 0 {
		data = []byte("{}")
	}
	result.Data, l.size = data, len(data)
	return err
}

var totalWords = []string{"total", "totals", "grand total", "subtotal", "sum", "итого", "всего"}

// isTotal spots a spreadsheet's sums: such a word for a key, then numbers and nothing else.
// An export has none.
func (l *layout) isTotal(key string, cells []string) bool {
	isWord := func(word string) bool { return strings.EqualFold(word, strings.TrimSuffix(key, ":")) }
	if !slices.ContainsFunc(totalWords, isWord) || l.columns[l.key[0]].name == wire.FieldBusinessKey {
		return false
	}
	return filled(cells) > 1 && !slices.ContainsFunc(cells, func(cell string) bool {
		return cell != key && strings.ContainsFunc(cell, unicode.IsLetter)
	})
}

// checkWidth lets a row leave off its last empty cells, as spreadsheets do.
func (l *layout) checkWidth(r tableRow) error {
	for i, cell := range r.cells {
		if cell != "" && (i >= len(l.columns) || l.columns[i].name == "") {
			return fmt.Errorf("cell %d holds %s, but its column has no name; a value that holds the separator needs quotes", i+1, quote(cell))
		}
	}
	switch {
	case len(r.cells) >= len(l.columns):
	case len(r.cells) == 1:
		return fmt.Errorf("%s is alone in its row, and the header has %d columns; remove it if it is a footer", quote(r.cells[0]), len(l.columns))
	case r.unended:
		return fmt.Errorf("the file ends after %d of the row's %d cells; is it cut short?", len(r.cells), len(l.columns))
	}
	return nil
}

// appendNode appends a field's value, or nothing if all its cells are empty.
func (l *layout) appendNode(out []byte, n *node, cells []string) ([]byte, error) {
	start := len(out)
	out, err := l.appendChildren(out, n, cells)
	if err != nil {
		return nil, err
	}
	for _, i := range n.columns {
		c, end := l.columns[i], len(out)
		out, err = l.cells.appendValue(out, c, cells[i])
		if err != nil {
			return nil, c.blame(err)
		}
		// An export may give a field two columns, such as name and name:json. If someone fills one,
		// that value wins over a null or "" in the other.
		switch {
		case end == start:
		case isBlank(out[end:]):
			out = out[:end]
		case isBlank(out[start:end]):
			out = append(out[:start], out[end:]...)
		default:
			return nil, c.blame(errors.New("another column gives this field, or a part of it, too; fill only one"))
		}
	}
	return out, nil
}

func (l *layout) appendChildren(out []byte, n *node, cells []string) (_ []byte, err error) {
	opener := byte('{')
	for _, child := range n.children {
		start := len(out)
		out = append(wire.AppendJSONString(append(out, opener), child.name), ':')
		named := len(out)
		out, err = l.appendNode(out, child, cells)
		if err != nil {
			return nil, err
		}
		if len(out) == named && child.nullIfEmpty {
			out = append(out, "null"...)
		}
		if len(out) == named {
			out = out[:start]
		} else {
			opener = ','
		}
	}
	if opener == ',' {
		out = append(out, '}')
	}
	return out, nil
}

func isBlank(value []byte) bool {
	switch string(value) {
	case "", "null", `""`, "{}", "[]":
		return true
	}
	return false
}
