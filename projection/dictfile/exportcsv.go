package dictfile

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// maxColumnsInField bounds the columns of one object. A map with many names is written as JSON.
	maxColumnsInField = 256
	wholeRecord       = jsonSuffix
)

// WriteCSV writes a table that imports to the same records and holds no formula. A value that a
// plain cell would not bring back, such as null, goes as JSON into a column "<field>:json".
// It reads the records twice, first to learn the columns. Excel needs the byte-order mark to see UTF-8.
func WriteCSV(w io.Writer, definition wire.Definition, records Records, byteOrderMark bool) error {
	fields, err := newShape(definition)
	if err != nil {
		return err
	}
	f := &flattener{fields: fields, root: &fieldPath{}, indexes: map[string]int{wire.FieldBusinessKey: 0}}
	for record, err := range records {
		if err != nil {
			return err
		}
		for _, c := range f.flatten(record) {
			if _, ok := f.indexes[c.column]; !ok {
				f.indexes[c.column] = len(f.indexes)
			}
		}
	}
	out := csv.NewWriter(bufio.NewWriterSize(w, 64<<10))
	line := f.header()
	if byteOrderMark {
		line[0] = "\ufeff" + line[0]
	}
	for record, err := range records {
		if err != nil {
			return err
		}
		if err := out.Write(line); err != nil {
			return err
		}
		clear(line)
		for _, c := range f.flatten(record) {
			i, ok := f.indexes[c.column]
			if !ok {
				return wire.Errorf(wire.Conflict, "record %s gained a field during the export; run it again", quote(record.Key))
			}
			line[i] = c.text
		}
	}
	return out.WriteAll([][]string{line})
}

// header orders the columns as they were met, but keeps those of one field together.
func (f *flattener) header() []string {
	names := slices.SortedFunc(maps.Keys(f.indexes), func(a, b string) int { return f.indexes[a] - f.indexes[b] })
	first := map[string]int{}
	fieldOf := func(name string) string { return name[:strings.IndexAny(name+".", ".:")] }
	for i, name := range slices.Backward(names) {
		first[fieldOf(name)] = i
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(first[fieldOf(a)], first[fieldOf(b)]) })
	for i, name := range names {
		f.indexes[name], names[i] = i, guard(name)
	}
	return names
}

type cell struct{ column, text string }

// A flattener spreads records over cells. It asks the importer's own logic whether a cell would
// come back as it is.
type flattener struct {
	fields *shape
	root   *fieldPath
	// indexes gives each column's position, by its name.
	indexes map[string]int
	cells   []cell
	buf     []byte
}

// A fieldPath is a path in the records that has a column name of its own.
type fieldPath struct {
	column   column
	children map[string]*fieldPath
}

func (f *flattener) flatten(record wire.Record) []cell {
	f.cells = f.cells[:0]
	if fitsCell(record.Key) {
		f.cells = append(f.cells, cell{wire.FieldBusinessKey, guard(record.Key)})
	} else {
		f.cells = append(f.cells, cell{wire.FieldBusinessKey + jsonSuffix, string(wire.AppendJSONString(nil, record.Key))})
	}
	if data := gjson.ParseBytes(record.Data); !f.spread(f.root, data) {
		f.cells = append(f.cells, cell{wholeRecord, data.Raw})
	}
	if record.Version != nil {
		f.cells = append(f.cells, cell{versionColumn, strconv.FormatInt(*record.Version, 10)})
	}
	return f.cells
}

// spread adds cells for all of an object's fields, or none if one of them cannot have a column.
func (f *flattener) spread(p *fieldPath, object gjson.Result) bool {
	start := len(f.cells)
	for name, value := range object.ForEach {
		child := f.child(p, name.Str)
		if child == nil {
			f.cells = f.cells[:start]
			return false
		}
		if value.IsObject() && value.Raw != "{}" && f.spread(child, value) {
			continue
		}
		if text, ok := f.plainText(child.column, value); ok {
			f.cells = append(f.cells, cell{child.column.name, text})
		} else {
			f.cells = append(f.cells, cell{child.column.name + jsonSuffix, value.Raw})
		}
	}
	return true
}

// child returns nil unless the dotted path, as a column's name, leads back to this field.
func (f *flattener) child(p *fieldPath, name string) *fieldPath {
	child, ok := p.children[name]
	if ok || len(p.children) >= maxColumnsInField {
		return child
	}
	path := append(slices.Clone(p.column.path), name)
	c := f.fields.column(strings.Join(path, "."))
	reserved := c.name == wire.FieldBusinessKey || strings.EqualFold(c.name, versionColumn)
	if slices.Equal(c.path, path) && fitsCell(c.name) && !c.isJSON && !reserved {
		child = &fieldPath{column: c}
	}
	if p.children == nil {
		p.children = map[string]*fieldPath{}
	}
	p.children[name] = child
	return child
}

func (f *flattener) plainText(c column, value gjson.Result) (text string, ok bool) {
	text, want := value.Raw, value.Raw
	if value.Type == gjson.String {
		if !fitsCell(value.Str) {
			return "", false
		}
		f.buf = wire.AppendJSONString(f.buf[:0], value.Str)
		text, want = guard(value.Str), string(f.buf)
	}
	reader := cellReader{}
	back, err := reader.appendValue(f.buf[:0], c, text)
	return text, err == nil && string(back) == want
}

// fitsCell reports whether text survives trimming and the line ends of CSV.
func fitsCell(text string) bool {
	return text != "" && text == strings.TrimSpace(text) &&
		!strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' })
}
