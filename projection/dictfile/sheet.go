package dictfile

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xuri/excelize/v2"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/yamlfile"
)

// A sheetReader gives each cell of a sheet as the value that it holds, whatever its style rounds away.
type sheetReader struct {
	book *excelize.File
	name string
	// from1904 says that the workbook counts its days from that year.
	from1904 bool
	styles   map[int]numberStyle
}

// readSheet returns the rows that hold anything. A row's line is its number in the sheet.
func readSheet(book *excelize.File, name string) ([]tableRow, error) {
	values, err := sheetValues(book, name)
	if err != nil {
		return nil, err
	}
	// This parses the sheet strictly. The iterator of rows takes broken XML for the end of the sheet.
	merged, err := book.GetMergeCells(name, true)
	if err != nil {
		return nil, err
	}
	properties, err := book.GetWorkbookProps()
	if err != nil {
		return nil, err
	}
	s := &sheetReader{book: book, name: name, styles: map[int]numberStyle{}}
	s.from1904 = properties.Date1904 != nil && *properties.Date1904
	rows := make([]tableRow, len(values))
	for i, cells := range values {
		rows[i] = s.readRow(i+1, cells)
	}
	for _, area := range merged {
		fillDown(rows, area)
	}
	return slices.DeleteFunc(rows, tableRow.isEmpty), nil
}

// sheetValues counts the gaps between cells too, since they take memory and no room in the file.
func sheetValues(book *excelize.File, name string) (values [][]string, _ error) {
	rows, err := book.Rows(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	for total := 0; rows.Next(); {
		cells, err := rows.Columns()
		if err != nil {
			return nil, err
		}
		total += len(cells)
		if total > maxSheetCells {
			return nil, fmt.Errorf(`it spans more than %d cells; save it as "CSV UTF-8"`, maxSheetCells)
		}
		values = append(values, cells)
	}
	return values, rows.Error()
}

func (r tableRow) isEmpty() bool { return r.fault == nil && filled(r.cells) == 0 }

// fillDown gives the value of cells that are merged downwards to each of their rows.
func fillDown(rows []tableRow, area excelize.MergeCell) {
	column, top, topErr := excelize.CellNameToCoordinates(area.GetStartAxis())
	_, bottom, bottomErr := excelize.CellNameToCoordinates(area.GetEndAxis())
	if topErr != nil || bottomErr != nil || top > len(rows) || column > len(rows[top-1].cells) {
		return
	}
	value := rows[top-1].cell(column - 1)
	for i := top; i < min(bottom, len(rows)); i++ {
		r := &rows[i]
		if r.isEmpty() {
			continue
		}
		for len(r.cells) < column {
			r.cells, r.types = append(r.cells, ""), append(r.types, cellText)
		}
		r.cells[column-1], r.types[column-1] = value.text, value.typ
	}
}

func (s *sheetReader) readRow(line int, values []string) tableRow {
	r := tableRow{line: line, cells: values, types: make([]cellType, len(values))}
	for i, value := range values {
		// Only the empty cells and those that may be numbers need a closer look.
		if value != "" && !strings.ContainsRune("0123456789-+.", rune(value[0])) {
			r.cells[i] = strings.TrimSpace(value)
			continue
		}
		address, _ := excelize.CoordinatesToCellName(i+1, line)
		c, err := s.readCell(address, value)
		if err != nil && r.fault == nil {
			r.fault = fmt.Errorf("cell %s: %w", address, err)
		}
		r.cells[i], r.types[i] = strings.TrimSpace(c.text), c.typ
	}
	return r
}

func (s *sheetReader) readCell(address, value string) (cell, error) {
	typ, err := s.book.GetCellType(s.name, address)
	if err != nil {
		return cell{}, err
	}
	isNumber := typ == excelize.CellTypeNumber || typ == excelize.CellTypeUnset
	switch {
	case value == "" && isNumber:
		return cell{}, s.checkComputed(address)
	case value != "" && typ == excelize.CellTypeBool:
		return cell{strconv.FormatBool(value != "0"), cellBoolean}, nil
	case isNumber:
		return s.readNumber(address, value)
	}
	return cell{text: value}, nil
}

// checkComputed refuses an empty cell that a program wrote with a formula and without its result.
func (s *sheetReader) checkComputed(address string) error {
	formula, err := s.book.GetCellFormula(s.name, address)
	if err != nil || formula == "" {
		return err
	}
	// Within merged cells, the formula and the result are those of the first.
	if result, err := s.book.GetCellValue(s.name, address); err != nil || result != "" {
		return err
	}
	return fmt.Errorf("the formula =%s was never computed; open the workbook in a spreadsheet and save it", wire.Clip(formula, 80))
}

func (s *sheetReader) readNumber(address, value string) (cell, error) {
	number, err := strconv.ParseFloat(value, 64)
	if err != nil || math.IsInf(number, 0) {
		return cell{}, fmt.Errorf("%s is not a number", quote(value))
	}
	style, err := s.styleOf(address)
	if err != nil {
		return cell{}, err
	}
	switch {
	case style == styleDate:
		return s.readDate(number)
	case style == styleTime && number >= 0:
		seconds := int64(math.Round(number * 24 * 60 * 60))
		return cell{text: fmt.Sprintf("%02d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60)}, nil
	case style == stylePadded && number == math.Trunc(number):
		shown, err := s.book.GetCellValue(s.name, address, excelize.Options{})
		return cell{text: shown}, err
	case yamlfile.IsNumber(value) && !strings.ContainsAny(value, ".eE"):
		return cell{value, cellNumber}, nil
	}
	return cell{sheetNumber(number), cellNumber}, nil
}

// sheetNumber spells a number with the 15 digits that a spreadsheet keeps, so 0.1+0.2 is 0.3.
func sheetNumber(number float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(number, 'g', 15, 64), 64)
	if size := math.Abs(rounded); size >= 1e21 || size != 0 && size < 1e-15 {
		return strconv.FormatFloat(number, 'g', 15, 64)
	}
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func (s *sheetReader) readDate(days float64) (cell, error) {
	moment, err := excelize.ExcelDateToTime(days, s.from1904)
	text := moment.Round(time.Millisecond).Format("2006-01-02T15:04:05.999")
	return cell{text: strings.TrimSuffix(text, "T00:00:00")}, err
}
