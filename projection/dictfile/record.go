package dictfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/rp-dag/rp-dag/client/locale"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// read makes a record of a table's row.
func (l *layout) read(r tableRow) row {
	result := row{line: r.line, fault: r.fault, layout: l}
	if result.fault == nil {
		result.fault = l.fill(&result, r)
	}
	return result
}

func (l *layout) fill(result *row, r tableRow) (err error) {
	if err := l.checkWidth(r); err != nil {
		return err
	}
	r.cells = append(r.cells, make([]string, max(0, len(l.columns)-len(r.cells)))...)
	result.Key, err = l.readKey(r)
	if err != nil {
		return err
	}
	if isTotal(result.Key, r.cells) {
		return errors.New("this looks like a row of totals; remove it, or give the record a name")
	}
	if l.version >= 0 && !l.cells.isEmpty(kindNumber, r.cells[l.version]) {
		result.Version, err = parseVersion(r.cells[l.version])
		if err != nil {
			return l.columns[l.version].blame(err)
		}
	}
	b := recordBuilder{layout: l, row: r, bareLocale: l.fields.Definition.DefaultLocale}
	if l.locale >= 0 {
		b.bareLocale, err = l.readLocale(r.cells[l.locale])
		if err != nil {
			return l.columns[l.locale].blame(err)
		}
	}
	data, err := b.appendNode(make([]byte, 0, l.size+l.size/4), l.root)
	if len(data) == 0 {
		data = []byte("{}")
	}
	result.Data, l.size = data, len(data)
	return err
}

func (l *layout) readKey(r tableRow) (string, error) {
	parts := make([]string, 0, 4)
	for _, columns := range l.keys {
		i := columns[0]
		if r.cells[i] == "" {
			i = columns[len(columns)-1]
		}
		part, err := l.cells.key(&l.columns[i], r.cell(i))
		if err != nil {
			return "", l.columns[i].blame(err)
		}
		if part == "" {
			return "", l.columns[columns[0]].blame(errors.New("the key is empty"))
		}
		parts = append(parts, part)
	}
	return dictschema.JoinKey(parts...), nil
}

func (l *layout) readLocale(text string) (string, error) {
	if slices.Contains(l.bareLocales, text) {
		return text, nil
	}
	tag, err := locale.Canonical(text)
	if err == nil && !slices.Contains(l.bareLocales, tag) {
		l.bareLocales = append(l.bareLocales, tag)
	}
	return tag, err
}

var totalWords = []string{"total", "totals", "grand total", "subtotal", "sum", "итого", "всего"}

func isTotalWord(key string) bool {
	key = strings.TrimSuffix(key, ":")
	return slices.ContainsFunc(totalWords, func(word string) bool { return strings.EqualFold(word, key) })
}

// isTotal spots a spreadsheet's sums: such a word for a key, then numbers and nothing else. An export
// writes such a key as JSON, so that its records never look like that.
func isTotal(key string, cells []string) bool {
	if !isTotalWord(key) {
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
			return fmt.Errorf("cell %d holds %s, but its column has no name; a value that holds the separator needs quotes",
				i+1, quote(cell))
		}
	}
	switch {
	case len(r.cells) >= len(l.columns):
	case len(r.cells) == 1:
		return fmt.Errorf("%s is alone in its row, and the header has %d columns; remove it if it is a footer",
			quote(r.cells[0]), len(l.columns))
	case r.unended:
		return fmt.Errorf("the file ends after %d of the row's %d cells; is it cut short?", len(r.cells), len(l.columns))
	}
	return nil
}

// A recordBuilder writes the JSON of one row.
type recordBuilder struct {
	*layout
	row tableRow
	// bareLocale is the locale that a bare column of a localized field may stand for in this row.
	bareLocale string
}

// appendNode appends a field's value, or nothing if all its cells are empty.
func (b *recordBuilder) appendNode(out []byte, n *node) ([]byte, error) {
	start := len(out)
	out, err := b.appendChildren(out, n)
	if err != nil {
		return nil, err
	}
	for _, i := range n.columns {
		c, end := &b.columns[i], len(out)
		out, err = b.cells.appendValue(out, c, b.row.cell(i))
		if err != nil {
			return nil, c.blame(err)
		}
		earlier, value := out[start:end], out[end:]
		switch {
		case n.localized && !c.isJSON && b.isOneLocale(n, earlier, value):
			out = append(out[:start], withMember(earlier, b.bareLocale, value)...)
		case len(earlier) == 0:
		// An export may give a field two columns, such as name and name:json. If someone fills one,
		// that value wins over a null or "" in the other.
		case isBlank(value):
			out = out[:end]
		case isBlank(earlier):
			out = append(out[:start], value...)
		default:
			return nil, c.blame(errors.New("another column gives this field, or a part of it, too; fill only one"))
		}
	}
	return out, nil
}

// isOneLocale reports whether the value of a localized field's bare column is that of b.bareLocale.
// Otherwise it serves all locales. others is what the field's other columns have given.
func (b *recordBuilder) isOneLocale(n *node, others, value []byte) bool {
	hasOthers := len(others) > 0
	switch {
	case len(value) == 0 || value[0] == '{' || b.bareLocale == "" || n.byName[b.bareLocale] != nil:
		return false
	case hasOthers:
		return others[0] == '{' && len(n.children) > 0
	}
	// An export has a bare column for the records that hold one value for all locales.
	return b.locale >= 0 || len(n.children) > 0 && !b.isExport
}

// withMember returns a copy of an object, which may be absent, with one more member in front.
func withMember(object []byte, name string, value []byte) []byte {
	out := append(appendName([]byte("{"), name), value...)
	if len(object) <= len("{}") {
		return append(out, '}')
	}
	return append(append(out, ','), object[1:]...)
}

func (b *recordBuilder) appendChildren(out []byte, n *node) (_ []byte, err error) {
	if len(n.children) == 0 {
		return out, nil
	}
	opened := len(out)
	out = append(out, '{')
	for _, child := range n.children {
		start := len(out)
		out = appendName(out, child.name)
		named := len(out)
		out, err = b.appendNode(out, child)
		if err != nil {
			return nil, err
		}
		if len(out) == named && child.nullIfEmpty {
			out = append(out, "null"...)
		}
		if len(out) == named {
			out = out[:start]
		}
	}
	if len(out) == opened+1 {
		return out[:opened], nil
	}
	return append(out, '}'), nil
}

func isBlank[T string | []byte](value T) bool {
	switch string(value) {
	case "", "null", `""`, "{}", "[]":
		return true
	}
	return false
}
