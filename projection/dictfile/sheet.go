package dictfile

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xuri/excelize/v2"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/yamlfile"
)

// A sheetReader gives each cell of a sheet as the value that it holds, whatever its style rounds away.
type sheetReader struct {
	book *excelize.File
	rows []tableRow
	// scratch is a sheet of the reader's own, once it needs one.
	scratch string
	// from1904 says that the workbook counts its days from that year.
	from1904 bool
	styles   map[int]numberStyle
}

// readSheet returns the rows that hold anything. A row's line is its number in the sheet.
func readSheet(book *excelize.File, name string) ([]tableRow, error) {
	sheet, err := sheetXML(book, name)
	if err != nil {
		return nil, err
	}
	var details sheetDetails
	var beside errgroup.Group
	beside.Go(func() (err error) {
		details, err = readDetails(sheet)
		return err
	})
	rows, err := textRows(book, name)
	if err := cmp.Or(beside.Wait(), err); err != nil {
		return nil, err
	}
	properties, err := book.GetWorkbookProps()
	if err != nil {
		return nil, err
	}
	s := &sheetReader{book: book, rows: rows, styles: map[int]numberStyle{}}
	s.from1904 = properties.Date1904 != nil && *properties.Date1904
	s.applyDetails(details)
	for _, area := range details.merged {
		fillDown(rows, area)
	}
	return slices.DeleteFunc(rows, tableRow.isEmpty), nil
}

// textRows returns every row, with all its cells as text. It counts the gaps between cells too, since they
// take memory and no room in the file.
func textRows(book *excelize.File, name string) (all []tableRow, _ error) {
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
		for i, text := range cells {
			cells[i] = strings.TrimSpace(text)
		}
		all = append(all, tableRow{line: len(all) + 1, cells: cells, types: make([]cellType, len(cells))})
	}
	return all, rows.Error()
}

func (r tableRow) isEmpty() bool { return r.fault == nil && filled(r.cells) == 0 }

// fillDown gives the value of cells that are merged downwards to each of their rows.
func fillDown(rows []tableRow, area string) {
	first, last, _ := strings.Cut(area, ":")
	column, top, topErr := excelize.CellNameToCoordinates(first)
	_, bottom, bottomErr := excelize.CellNameToCoordinates(last)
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

// applyDetails gives numbers, dates and booleans their values, and fails the rows of those that have none.
func (s *sheetReader) applyDetails(details sheetDetails) {
	for _, c := range details.typed {
		s.revise(c.cellPosition, func(text string) (cell, error) {
			if c.typ == cellBoolean {
				return cell{strconv.FormatBool(text != "0"), cellBoolean}, nil
			}
			return s.readNumber(text, int(c.style))
		})
	}
	for _, c := range details.uncomputed {
		s.revise(c.cellPosition, func(string) (cell, error) {
			return cell{}, fmt.Errorf("the formula =%s was never computed; open the workbook in a spreadsheet and save it",
				wire.Clip(c.formula, 80))
		})
	}
}

func (s *sheetReader) revise(at cellPosition, read func(text string) (cell, error)) {
	x, y := int(at.column)-1, int(at.line)-1
	if y < 0 || y >= len(s.rows) || x < 0 || x >= len(s.rows[y].cells) {
		return
	}
	r := &s.rows[y]
	c, err := read(r.cells[x])
	if err != nil && r.fault == nil {
		address, _ := excelize.CoordinatesToCellName(x+1, y+1)
		r.fault = fmt.Errorf("cell %s: %w", address, err)
	}
	r.cells[x], r.types[x] = c.text, c.typ
}

func (s *sheetReader) readNumber(value string, styleID int) (cell, error) {
	number, err := strconv.ParseFloat(value, 64)
	if err != nil || math.IsInf(number, 0) {
		return cell{}, fmt.Errorf("%s is not a number", quote(value))
	}
	style, err := s.styleOf(styleID)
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
		shown, err := s.show(number, styleID)
		return cell{text: strings.TrimSpace(shown)}, err
	case yamlfile.IsNumber(value) && !strings.ContainsAny(value, ".eE"):
		return cell{value, cellNumber}, nil
	}
	return cell{sheetNumber(number), cellNumber}, nil
}

// show returns a number as a style shows it. The library does that only for a cell, and would load all of its sheet.
func (s *sheetReader) show(number float64, styleID int) (string, error) {
	const address = "A1"
	if s.scratch == "" {
		s.scratch = rand.Text()
		if _, err := s.book.NewSheet(s.scratch); err != nil {
			return "", err
		}
	}
	err := errors.Join(s.book.SetCellValue(s.scratch, address, number), s.book.SetCellStyle(s.scratch, address, address, styleID))
	if err != nil {
		return "", err
	}
	return s.book.GetCellValue(s.scratch, address, excelize.Options{})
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
