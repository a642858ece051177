package dictfile

import (
	"cmp"
	"fmt"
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

// A tableFormat is what CSV and a workbook do differently.
type tableFormat struct {
	// protect spells text so that it is neither computed nor changed when it is read.
	protect func(string) string
	// typeOf says how the file holds a number or a boolean.
	typeOf func(gjson.Result) cellType
}

// writeTable passes on the header and then a row for each record, which imports to that same record.
// A value that a plain cell would not bring back, such as null, goes as JSON into a column
// "<field>:json". It reads the records twice, first to learn the columns.
func writeTable(definition wire.Definition, records Records, format tableFormat,
	writeHeader func([]column) error, writeRow func([]cell) error) error {
	fields, err := newShape(definition)
	if err != nil {
		return err
	}
	f := &flattener{tableFormat: format, fields: fields, root: &fieldPath{}, indexes: map[string]int{wire.FieldBusinessKey: 0}}
	for record, err := range whole(records) {
		if err != nil {
			return err
		}
		for _, c := range f.flatten(record) {
			if _, ok := f.indexes[c.column]; !ok {
				f.indexes[c.column] = len(f.indexes)
			}
		}
	}
	if err := writeHeader(f.header()); err != nil {
		return err
	}
	line := make([]cell, len(f.indexes))
	for record, err := range whole(records) {
		if err != nil {
			return err
		}
		clear(line)
		for _, c := range f.flatten(record) {
			i, ok := f.indexes[c.column]
			if !ok {
				return wire.Errorf(wire.Conflict, "record %s gained a field during the export; run it again", quote(record.Key))
			}
			line[i] = c.cell
		}
		if err := writeRow(line); err != nil {
			return fmt.Errorf("record %s: %w", quote(record.Key), err)
		}
	}
	return nil
}

// header orders the columns as they were met, but keeps those of one field together.
func (f *flattener) header() []column {
	names := slices.SortedFunc(maps.Keys(f.indexes), func(a, b string) int { return f.indexes[a] - f.indexes[b] })
	first := map[string]int{}
	fieldOf := func(name string) string { return name[:strings.IndexAny(name+".", ".:")] }
	for i, name := range slices.Backward(names) {
		first[fieldOf(name)] = i
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(first[fieldOf(a)], first[fieldOf(b)]) })
	columns := make([]column, len(names))
	for i, name := range names {
		f.indexes[name], columns[i] = i, f.fields.column(name)
		columns[i].name = f.protect(name)
	}
	return columns
}

// A namedCell is a cell and the name of its column.
type namedCell struct {
	column string
	cell
}

// A flattener spreads records over cells. It asks the importer's own logic whether a cell would
// come back as it is.
type flattener struct {
	tableFormat
	fields *shape
	root   *fieldPath
	// indexes gives each column's position, by its name.
	indexes map[string]int
	cells   []namedCell
	buf     []byte
}

// A fieldPath is a path in the records that has a column name of its own.
type fieldPath struct {
	column   column
	children map[string]*fieldPath
}

func (f *flattener) flatten(record wire.Record) []namedCell {
	f.cells = f.cells[:0]
	if fitsCell(record.Key) && !isSheetError(record.Key) && !isTotalWord(record.Key) {
		f.addText(wire.FieldBusinessKey, f.protect(record.Key))
	} else {
		f.addText(wire.FieldBusinessKey+jsonSuffix, string(wire.AppendJSONString(nil, record.Key)))
	}
	if data := gjson.ParseBytes(record.Data); !f.spread(f.root, data) {
		f.addText(wholeRecord, data.Raw)
	}
	if record.Version != nil {
		f.addText(versionColumn, strconv.FormatInt(*record.Version, 10))
	}
	return f.cells
}

func (f *flattener) addText(column, text string) {
	f.cells = append(f.cells, namedCell{column, cell{text: text}})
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
		if plain, ok := f.plainCell(&child.column, value); ok {
			f.cells = append(f.cells, namedCell{child.column.name, plain})
		} else {
			f.addText(child.column.name+jsonSuffix, value.Raw)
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

// plainCell reports false if the cell would not import to the same value.
func (f *flattener) plainCell(c *column, value gjson.Result) (_ cell, ok bool) {
	plain, want := cell{value.Raw, f.typeOf(value)}, value.Raw
	if value.Type == gjson.String {
		if !fitsCell(value.Str) {
			return cell{}, false
		}
		f.buf = wire.AppendJSONString(f.buf[:0], value.Str)
		plain.text, want = f.protect(value.Str), string(f.buf)
	}
	reader := cellReader{}
	back, err := reader.appendValue(f.buf[:0], c, plain)
	return plain, err == nil && string(back) == want
}

// fitsCell reports whether text survives trimming and the line ends of CSV.
func fitsCell(text string) bool {
	return text != "" && text == strings.TrimSpace(text) &&
		!strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' })
}
