package dictfile

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"
)

// maxTitleRows is how far down the header may lie.
const maxTitleRows = 30

// A tableRow is a row of CSV or of a sheet, with its cells trimmed.
type tableRow struct {
	cells []string
	// types are those of a sheet's cells. Cells beyond them are text.
	types []cellType
	line  int
	// unended says that the file stops within the row's line.
	unended bool
	fault   error
}

func (r *tableRow) cell(i int) cell {
	if i < len(r.types) {
		return cell{r.cells[i], r.types[i]}
	}
	return cell{text: r.cells[i]}
}

// A rowSource gives the rows that hold anything, and then io.EOF.
type rowSource func() (tableRow, error)

func filled(cells []string) (n int) {
	for _, cell := range cells {
		if cell != "" {
			n++
		}
	}
	return n
}

// A header is a row that may name the columns.
type header struct {
	tableRow
	separator rune
	// known counts the cells that name the key or a field.
	known int
	// above counts the rows before this one. widestAbove is the most filled cells that one of them has.
	above, widestAbove int
}

// betterHeader returns the one of the first rows that names the most fields, if it beats best.
func betterHeader(best header, next rowSource, separator rune, fields *shape, options ReadOptions) header {
	h := header{separator: separator}
	for range maxTitleRows {
		r, err := next()
		if err != nil {
			break
		}
		h.tableRow, h.known = r, fields.countKnown(r.cells, options)
		if h.beats(best) {
			best = h
		}
		h.above, h.widestAbove = h.above+1, max(h.widestAbove, filled(h.cells))
	}
	return best
}

func (h header) beats(other header) bool {
	// One known name below a row that is as full is more likely a value, such as the language "id".
	if h.fault != nil || h.known == 1 && h.widestAbove >= filled(h.cells) {
		return false
	}
	return cmp.Or(cmp.Compare(h.known, other.known), cmp.Compare(filled(h.cells), filled(other.cells))) > 0
}

func (h header) layout(fields *shape, options ReadOptions) (*layout, error) {
	if h.line == 0 {
		return nil, badFile("no header among the first %d rows; the file must be a table with a header, JSON or JSON Lines",
			maxTitleRows)
	}
	l, err := newLayout(h, fields, options)
	if err != nil {
		return nil, badFile("line %d: %v", h.line, err)
	}
	if h.above > 0 {
		options.notef("the header is on line %d; what is above it is passed over", h.line)
	}
	return l, nil
}

// noticeDecimalCommas looks ahead, so that 1.234 is doubted even above the first 1,5.
func (l *layout) noticeDecimalCommas(next rowSource) {
	numbers := &l.cells.numbers
	isNumeric := func(c column) bool { return c.kind == kindNumber }
	for !numbers.commaLikely && numbers.decimal == 0 && slices.ContainsFunc(l.columns, isNumeric) {
		r, err := next()
		if err != nil {
			return
		}
		for i, text := range r.cells[:min(len(r.cells), len(l.columns))] {
			if isNumeric(l.columns[i]) && strings.Contains(text, ",") {
				_, _ = numbers.read(text, false)
			}
		}
	}
}

// readTable calls each with the records below the header.
func readTable(next rowSource, h header, l *layout, options ReadOptions, each func(row) error) error {
	var long *translations
	if l.locale >= 0 {
		long = &translations{fields: l.fields, byKey: map[string]int{}}
	}
	for {
		r, err := next()
		switch {
		case errors.Is(err, io.EOF) && long != nil:
			return long.passOn(options, each)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case r.line <= h.line || len(h.cells) > 1 && slices.Equal(r.cells, h.cells):
			// This is the header, which also comes again where files were joined.
		case long != nil:
			long.add(l.read(r))
		default:
			if err := each(l.read(r)); err != nil {
				return err
			}
		}
	}
}
