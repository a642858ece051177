package dictfile

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"
)

func readCSV(text *bufio.Reader, head []byte, fields *shape, options ReadOptions, each func(row) error) error {
	var source io.Reader = text
	if bytes.IndexByte(head, '\n') < 0 {
		head, source = bytes.ReplaceAll(head, []byte("\r"), []byte("\n")), macLines{text}
	}
	h := findCSVHeader(head, fields, options)
	l, err := h.layout(fields, options)
	if err != nil && h.known == 0 && jsonBelowText.Match(head) {
		return badFile("line 1: JSON must start with [ or {; remove the comment or text above it")
	}
	if err != nil {
		return err
	}
	// Between commas, only a quoted cell can hold one.
	if h.separator != ',' || bytes.IndexByte(head, '"') >= 0 {
		l.noticeDecimalCommas(newCSVReader(bytes.NewReader(head), h.separator).next)
	}
	return readTable(newCSVReader(source, h.separator).next, h, l, options, each)
}

// findCSVHeader picks the separator and the row that name the most fields.
func findCSVHeader(head []byte, fields *shape, options ReadOptions) (best header) {
	separators := []rune{',', ';', '\t', '|'}
	declared := separatorLine.FindSubmatch(head)
	if options.Separator != 0 {
		separators = []rune{options.Separator}
	} else if declared != nil {
		separators = bytes.Runes(declared[1])
	}
	for _, separator := range separators {
		table := newCSVReader(bytes.NewReader(head), separator)
		if declared != nil {
			table.skipLine = 1
		}
		best = betterHeader(best, table.next, separator, fields, options)
	}
	return best
}

// separatorLine is how a file tells Excel its separator.
var separatorLine = regexp.MustCompile(`(?i)^"?sep=([^"\r\n])`)

// A csvReader reads the rows of CSV that hold anything, with their cells trimmed.
type csvReader struct {
	csv *csv.Reader
	raw *rawText
	// skipLine is a line to pass over, or zero.
	skipLine int
}

func newCSVReader(r io.Reader, separator rune) *csvReader {
	t := &rawText{source: r}
	return &csvReader{csv: newCSVParser(t, separator), raw: t}
}

func newCSVParser(r io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	return reader
}

func (t *csvReader) next() (tableRow, error) {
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
		if r.line != t.skipLine && (r.fault != nil || filled(r.cells) > 0) {
			return r, nil
		}
	}
}

// reread accepts a quote inside an unquoted cell, as in 5" dish. Reading the whole file that
// leniently would let an unclosed quote swallow the rows below it unnoticed.
func (t *csvReader) reread(text []byte, cause *csv.ParseError) ([]string, error) {
	if errors.Is(cause, csv.ErrBareQuote) {
		lenient := newCSVParser(bytes.NewReader(text), t.csv.Comma)
		lenient.LazyQuotes = true
		cells, err := lenient.Read()
		if err == nil && !strings.HasSuffix(cells[len(cells)-1], "\n") {
			return cells, nil
		}
	}
	return nil, fmt.Errorf(`a quoted cell is not closed, or holds a " that is not doubled (read as far as line %d)`, cause.Line)
}

// macLines reads a file from Excel for Mac, which ends lines with a carriage return alone.
type macLines struct{ io.Reader }

func (r macLines) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	return n, err
}
