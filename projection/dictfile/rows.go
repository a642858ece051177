// Package dictfile moves dictionaries between users' files and a worker: it reads definitions,
// imports CSV, workbooks, JSON and JSON Lines, and exports files that import again to the same records.
package dictfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// headBytes is how much of a file decides its format, separator and header.
	headBytes = 256 << 10
	// maxRowBytes keeps a quote that is never closed from drawing the whole file into memory.
	maxRowBytes = 16 << 20
)

// ReadOptions settle what a file leaves open. The zero value suits most files.
type ReadOptions struct {
	// Keys name the column or field of the key, or those that make it up. Version names that of the version.
	Keys    []string
	Version string
	// LocaleColumn names the locale of each row in a long table of translations.
	LocaleColumn string
	// Sheet names the sheet of a workbook.
	Sheet string
	// Path is the dotted path of the array of records in a JSON file.
	Path string
	// DateFormat says how to read a table's dates that are not ISO, such as DD.MM.YYYY.
	DateFormat string
	// TimeZone is that of a table's times that have no offset.
	TimeZone *time.Location
	// Skip names columns or top-level fields to leave out.
	Skip []string
	// Separator divides the cells of a table.
	Separator rune
	// Decimal is the decimal mark of a table's numbers: '.' or ','.
	Decimal rune
	// Null is a cell's text that stands for no value, besides the empty one.
	Null string
	// Encoding names the character set of a file without a byte-order mark, if it is not UTF-8.
	Encoding string
	// Note is called with remarks on how the file was understood, where that may surprise.
	Note func(text string)
}

func (o ReadOptions) skips(name string) bool {
	return slices.ContainsFunc(o.Skip, func(skipped string) bool { return fold(skipped) == fold(name) })
}

func (o ReadOptions) notef(format string, args ...any) {
	if o.Note != nil {
		o.Note(fmt.Sprintf(format, args...))
	}
}

// A row is one record of a file. If it has a fault, its change holds at most the key.
type row struct {
	wire.Change
	line  int
	fault error
	// layout is that of the row's table. It is nil for JSON.
	layout *layout
}

// readRows calls each with every row, faulty ones too. It stops with an error if the file as a whole
// cannot be read, or if each returns one.
func readRows(r io.Reader, fields *shape, options ReadOptions, each func(row) error) error {
	file := bufio.NewReader(r)
	magic, err := file.Peek(len(zipMagic))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case string(magic) == oldExcelMagic:
		return badFile("this is an old .xls workbook, or one with a password; save it as .xlsx without one")
	case string(magic) == zipMagic && options.Path == "":
		return readWorkbook(file, fields, options, each)
	case string(magic) == zipMagic:
		return errPathWithoutJSON
	case options.Sheet != "":
		return badFile("--sheet is for .xlsx workbooks, and this file is none")
	}
	return readTextFile(file, fields, options, each)
}

const (
	zipMagic      = "PK\x03\x04"
	oldExcelMagic = "\xd0\xcf\x11\xe0"
)

var errPathWithoutJSON = badFile("--path is for JSON, and this file is a table")

func readTextFile(r io.Reader, fields *shape, options ReadOptions, each func(row) error) error {
	var decoder transform.Transformer = transform.Nop
	if options.Encoding != "" {
		encoding, err := htmlindex.Get(options.Encoding)
		if err != nil {
			return badFile("unknown encoding %q; try a name such as windows-1251", options.Encoding)
		}
		decoder = encoding.NewDecoder()
	}
	text := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(decoder)), headBytes)
	head, err := text.Peek(headBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start := bytes.TrimSpace(head)
	switch {
	case len(start) == 0 && len(head) < headBytes:
		return nil
	case bytes.IndexByte(head[:min(len(head), 4)], 0) >= 0, !utf8.Valid(head[:bytes.LastIndexAny(head, "\r\n,")+1]):
		return badFile("the file %v", errEncoding)
	case jsonStart.Match(start):
		return readJSON(text, head, fields, options, each)
	case options.Path != "":
		return errPathWithoutJSON
	}
	return readCSV(text, head, fields, options, each)
}

var errEncoding = errors.New("is not UTF-8 text; save it as UTF-8, or name its encoding, as in --encoding windows-1251")

func badFile(format string, args ...any) error { return wire.Errorf(wire.BadRequest, format, args...) }

func parseVersion(text string) (*int64, error) {
	if text == "" {
		return nil, nil
	}
	version, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil, fmt.Errorf("the version must be a whole number, not %s", quote(text))
	}
	return &version, nil
}

// quote shows a user's value in a message.
func quote(text string) string { return strconv.Quote(wire.Clip(text, 80)) }

var errRowTooLarge = fmt.Errorf("a row is longer than %d MiB; is a quote left open?", maxRowBytes>>20)

// A rawText passes a file on to a parser, and keeps the text that the parser has not finished with.
// That gives each row its own text and line number, which the parsers do not report.
type rawText struct {
	source io.Reader
	kept   []byte
	offset int64
	// lines counts the line ends before offset.
	lines int
}

func (t *rawText) Read(p []byte) (int, error) {
	if len(t.kept) > maxRowBytes {
		return 0, errRowTooLarge
	}
	n, err := t.source.Read(p[:min(len(p), 64<<10)])
	t.kept = append(t.kept, p[:n]...)
	return n, err
}

// advance returns the text up to the parser's offset, and forgets it.
func (t *rawText) advance(offset int64) []byte {
	text := t.kept[:offset-t.offset]
	t.kept, t.offset = t.kept[len(text):], offset
	t.lines += bytes.Count(text, []byte("\n"))
	return text
}
