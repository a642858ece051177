package dictfile

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"
)

// A sheet is held in memory, so these bound a workbook once it is unpacked.
const (
	maxWorkbookBytes = 128 << 20
	maxSheetCells    = 5_000_000
)

func readWorkbook(r io.Reader, fields *shape, options ReadOptions, each func(row) error) error {
	book, err := openWorkbook(r)
	if err != nil {
		return err
	}
	defer func() { _ = book.Close() }()
	name, err := chooseSheet(book, options, fields.Definition.Name)
	if err != nil {
		return err
	}
	rows, err := readSheet(book, name)
	if err != nil {
		return badFile("sheet %s cannot be read: %v", quote(name), err)
	}
	if len(rows) == 0 {
		return nil
	}
	h := betterHeader(header{}, rowsOf(rows), 0, fields, options)
	l, err := h.layout(fields, options)
	if err != nil {
		return err
	}
	for i := range rows {
		// A sheet does not hold a row's last empty cells, and cannot be cut short.
		rows[i].cells = append(rows[i].cells, make([]string, max(0, len(h.cells)-len(rows[i].cells)))...)
	}
	l.noticeDecimalCommas(rowsOf(rows))
	return readTable(rowsOf(rows), h, l, options, each)
}

func rowsOf(rows []tableRow) rowSource {
	return func() (tableRow, error) {
		if len(rows) == 0 {
			return tableRow{}, io.EOF
		}
		first := rows[0]
		rows = rows[1:]
		return first, nil
	}
}

func openWorkbook(r io.Reader) (*excelize.File, error) {
	packed, err := io.ReadAll(io.LimitReader(r, maxWorkbookBytes+1))
	if err != nil {
		return nil, err
	}
	book, err := excelize.OpenReader(bytes.NewReader(packed), excelize.Options{
		RawCellValue: true, UnzipSizeLimit: maxWorkbookBytes, UnzipXMLSizeLimit: maxWorkbookBytes,
	})
	switch {
	// The library has no error value for its limit.
	case len(packed) > maxWorkbookBytes || err != nil && strings.Contains(err.Error(), "size exceeds"):
		return nil, badFile(`the workbook unpacks to more than %d MiB; save the sheet as "CSV UTF-8"`, maxWorkbookBytes>>20)
	case err != nil:
		return nil, badFile("this is not a whole .xlsx workbook: %v", err)
	case len(book.GetSheetList()) == 0:
		return nil, errors.Join(badFile("this archive is no .xlsx workbook; unpack it, or save the sheet as .xlsx"), book.Close())
	}
	return book, nil
}

// chooseSheet takes the sheet that the user named, the only one that shows anything, or the one that
// is called like the dictionary.
func chooseSheet(book *excelize.File, options ReadOptions, dictionary string) (string, error) {
	all := book.GetSheetList()
	if options.Sheet != "" {
		found := candidates(all, options.Sheet)
		if len(found) != 1 {
			return "", badFile("no single sheet %s among %s", quote(options.Sheet), listOf(all))
		}
		return all[found[0]], nil
	}
	if len(all) == 1 {
		return all[0], nil
	}
	shown := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !showsAnything(book, name) })
	if found := candidates(shown, dictionary); len(shown) > 1 && len(found) == 1 {
		options.notef("reading sheet %s; --sheet names another", quote(shown[found[0]]))
		return shown[found[0]], nil
	}
	if len(shown) != 1 {
		return "", badFile("the workbook has the sheets %s; say which with --sheet", listOf(all))
	}
	return shown[0], nil
}

func showsAnything(book *excelize.File, sheet string) bool {
	if visible, _ := book.GetSheetVisible(sheet); !visible {
		return false
	}
	rows, err := book.Rows(sheet)
	if err != nil {
		return false
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if cells, _ := rows.Columns(); filled(cells) > 0 {
			return true
		}
	}
	return false
}
