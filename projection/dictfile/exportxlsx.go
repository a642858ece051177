package dictfile

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/tidwall/gjson"
	"github.com/xuri/excelize/v2"

	"github.com/rp-dag/rp-dag/client/wire"
)

const (
	// textFormat is the built-in number format "@". What someone types into such a cell stays text.
	textFormat  = 49
	columnWidth = 18
)

// firstSheetDay is the first that every spreadsheet counts alike: Excel takes 1900 for a leap year.
var firstSheetDay = time.Date(1900, time.March, 1, 0, 0, 0, 0, time.UTC)

var workbookFormat = tableFormat{
	// A sheet never computes a cell of text. Only what the import would take for a guard needs one.
	protect: func(text string) string {
		if unguard(text) != text {
			return guard(text)
		}
		return text
	},
	typeOf: func(value gjson.Result) cellType {
		switch {
		case value.IsBool():
			return cellBoolean
		// A number with more digits than a sheet keeps, or with zeros at its end, stays text.
		case value.Type == gjson.Number && sheetNumber(value.Num) == value.Raw:
			return cellNumber
		}
		return cellText
	},
}

// WriteWorkbook writes an .xlsx file that imports to the same records. Numbers, booleans and dates are
// typed cells, and everything else is text.
func WriteWorkbook(w io.Writer, definition wire.Definition, records Records) error {
	book := excelize.NewFile()
	defer func() { _ = book.Close() }()
	sheet, err := newSheetWriter(book, definition.Name[:min(len(definition.Name), excelize.MaxSheetNameLength)])
	if err != nil {
		return err
	}
	if err := writeTable(definition, records, workbookFormat, sheet.writeHeader, sheet.writeRow); err != nil {
		return err
	}
	if err := sheet.stream.Flush(); err != nil {
		return err
	}
	return book.Write(w)
}

type sheetWriter struct {
	stream  *excelize.StreamWriter
	columns []column
	rows    int
	// These are the ids of styles.
	header, text, date int
}

func newSheetWriter(book *excelize.File, name string) (*sheetWriter, error) {
	if err := book.SetSheetName(book.GetSheetName(0), name); err != nil {
		return nil, err
	}
	header, headerErr := book.NewStyle(&excelize.Style{NumFmt: textFormat, Font: &excelize.Font{Bold: true}})
	text, textErr := book.NewStyle(&excelize.Style{NumFmt: textFormat})
	date, dateErr := book.NewStyle(&excelize.Style{CustomNumFmt: new("yyyy-mm-dd")})
	stream, err := book.NewStreamWriter(name)
	return &sheetWriter{stream: stream, header: header, text: text, date: date}, errors.Join(headerErr, textErr, dateErr, err)
}

func (s *sheetWriter) writeHeader(columns []column) error {
	s.columns = columns
	frozen := &excelize.Panes{Freeze: true, YSplit: 1, TopLeftCell: "A2", ActivePane: "bottomLeft"}
	errs := []error{s.stream.SetPanes(frozen), s.stream.SetColWidth(1, len(columns), columnWidth)}
	names := make([]any, len(columns))
	for i, c := range columns {
		names[i] = excelize.Cell{StyleID: s.header, Value: c.name}
		// In rows that people add, 007 must stay text too.
		if c.kind == kindText && !c.takesNumber || c.name == wire.FieldBusinessKey {
			errs = append(errs, s.stream.SetColStyle(i+1, i+1, s.text))
		}
	}
	return errors.Join(append(errs, s.setRow(names))...)
}

func (s *sheetWriter) writeRow(cells []cell) error {
	values := make([]any, len(cells))
	for i, c := range cells {
		if !fitsSheet(c.text) {
			return badFile("column %s has more than %d characters, or one that a workbook cannot hold; export to CSV or JSON",
				quote(s.columns[i].name), excelize.TotalCellChars)
		}
		if c.text != "" {
			values[i] = s.typed(&s.columns[i], c)
		}
	}
	return s.setRow(values)
}

// fitsSheet is false for text that the library would cut or change without a word.
func fitsSheet(text string) bool {
	tooLong := len(text) > excelize.TotalCellChars && len(utf16.Encode([]rune(text))) > excelize.TotalCellChars
	return !tooLong && !strings.ContainsAny(text, "\ufffe\uffff")
}

func (s *sheetWriter) typed(column *column, c cell) excelize.Cell {
	switch {
	case c.typ == cellBoolean:
		return excelize.Cell{Value: c.text == "true"}
	case c.typ == cellNumber:
		number, _ := strconv.ParseFloat(c.text, 64)
		return excelize.Cell{Value: number}
	case column.kind == kindDate && !column.isJSON:
		day, err := time.Parse(time.DateOnly, c.text)
		if err == nil && !day.Before(firstSheetDay) {
			return excelize.Cell{StyleID: s.date, Value: day}
		}
	}
	return excelize.Cell{StyleID: s.text, Value: c.text}
}

func (s *sheetWriter) setRow(values []any) error {
	s.rows++
	if s.rows > excelize.TotalRows {
		return badFile("a sheet has at most %d rows; export to CSV or JSON", excelize.TotalRows)
	}
	return s.stream.SetRow("A"+strconv.Itoa(s.rows), values)
}
