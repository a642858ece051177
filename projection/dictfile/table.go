package dictfile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxTitleRows is how far down the header may lie.
const maxTitleRows = 30

// separatorLine is how a file tells Excel its separator.
var separatorLine = regexp.MustCompile(`(?i)^"?sep=([^"\r\n])`)

// A tableReader reads the rows of CSV that hold anything, with their cells trimmed.
type tableReader struct {
	csv *csv.Reader
	raw *rawText
}

type tableRow struct {
	cells []string
	line  int
	// unended says that the file stops within the row's line.
	unended bool
	fault   error
}

func newTableReader(r io.Reader, separator rune) *tableReader {
	t := &rawText{source: r}
	return &tableReader{csv: newCSVReader(t, separator), raw: t}
}

func newCSVReader(r io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	return reader
}

func (t *tableReader) next() (tableRow, error) {
	for {
		cells, err := t.csv.Read()
		parseErr, broken := errors.AsType[*csv.ParseError](err)
		if errors.Is(err, errRowTooLarge) {
			return tableRow{}, badFile("line %d: %v", t.raw.lines+1, err)
		} else if err != nil && !broken {
			return tableRow{}, err
		}
		text := t.raw.advance(t.csv.InputOffset())
		r := tableRow{cells: cells, unended: !bytes.HasSuffix(text, []byte("\n"))}
		if broken {
			r.line = parseErr.StartLine
			r.cells, r.fault = t.reread(text, parseErr)
		} else {
			r.line, _ = t.csv.FieldPos(0)
		}
		if !utf8.Valid(text) {
			r.fault = fmt.Errorf("the row %w", errEncoding)
		}
		for i, cell := range r.cells {
			r.cells[i] = strings.TrimSpace(cell)
		}
		if r.fault != nil || filled(r.cells) > 0 {
			return r, nil
		}
	}
}

// reread accepts a quote inside an unquoted cell, as in 5" dish. Reading the whole file that
// leniently would let an unclosed quote swallow the rows below it unnoticed.
func (t *tableReader) reread(text []byte, cause *csv.ParseError) ([]string, error) {
	if errors.Is(cause, csv.ErrBareQuote) {
		lenient := newCSVReader(bytes.NewReader(text), t.csv.Comma)
		lenient.LazyQuotes = true
		cells, err := lenient.Read()
		if err == nil && !strings.HasSuffix(cells[len(cells)-1], "\n") {
			return cells, nil
		}
	}
	return nil, fmt.Errorf(`a quoted cell is not closed, or holds a " that is not doubled (read as far as line %d)`, cause.Line)
}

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

// findHeader picks the separator and the row that name the most fields.
func findHeader(head []byte, fields *shape, options ReadOptions) (best header) {
	separators := []rune{',', ';', '\t', '|'}
	declared := separatorLine.FindSubmatch(head)
	if options.Separator != 0 {
		separators = []rune{options.Separator}
	} else if declared != nil {
		separators = bytes.Runes(declared[1])
	}
	for _, separator := range separators {
		table, h := newTableReader(bytes.NewReader(head), separator), header{separator: separator}
		for range maxTitleRows {
			var err error
			h.tableRow, err = table.next()
			if err != nil {
				break
			}
			if declared != nil && h.line == 1 {
				continue
			}
			h.known = fields.countKnown(h.cells, options)
			if h.beats(best) {
				best = h
			}
			h.above, h.widestAbove = h.above+1, max(h.widestAbove, filled(h.cells))
		}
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

// macLines reads a file from Excel for Mac, which ends lines with a carriage return alone.
type macLines struct{ io.Reader }

func (r macLines) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	return n, err
}

func readTable(text *bufio.Reader, head []byte, fields *shape, options ReadOptions, each func(row) error) error {
	var source io.Reader = text
	if bytes.IndexByte(head, '\n') < 0 {
		head, source = bytes.ReplaceAll(head, []byte("\r"), []byte("\n")), macLines{text}
	}
	h := findHeader(head, fields, options)
	if h.line == 0 {
		return badFile("no header among the first %d rows; the file must be CSV with a header, JSON or JSON Lines", maxTitleRows)
	}
	columns, err := newLayout(h, fields, options)
	if err != nil && h.known == 0 && jsonBelowText.Match(head) {
		return badFile("line 1: JSON must start with [ or {; remove the comment or text above it")
	} else if err != nil {
		return badFile("line %d: %v", h.line, err)
	}
	if h.above > 0 {
		options.notef("the header is on line %d; what is above it is passed over", h.line)
	}
	for table := newTableReader(source, h.separator); ; {
		r, err := table.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// Skip the header, also where it comes again because files were joined.
		if r.line <= h.line || len(h.cells) > 1 && slices.Equal(r.cells, h.cells) {
			continue
		}
		if err := each(columns.read(r)); err != nil {
			return err
		}
	}
}
