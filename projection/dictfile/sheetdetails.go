package dictfile

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

// sheetDetails are what excelize's stream of rows leaves out. The library gives them only from a tree of the
// whole sheet, which takes about a kilobyte of memory for each cell.
type sheetDetails struct {
	// typed are the cells that hold a number or a boolean.
	typed []typedCell
	// uncomputed holds the formulas that were saved without a result.
	uncomputed []formulaCell
	// merged holds areas such as B2:B3.
	merged []string
}

// A cellPosition counts from 1.
type cellPosition struct{ column, line int32 }

type typedCell struct {
	cellPosition
	style int32
	typ   cellType
}

type formulaCell struct {
	cellPosition
	formula string
}

// A detailScanner follows the elements of a sheet: ECMA-376, part 1, 18.3.1.
type detailScanner struct {
	sheetDetails
	// cell is the one being read. Its element "v" holds the value, and "f" the formula.
	cell                 typedCell
	element, formula     string
	hasValue, hasFormula bool
}

// readDetails also refuses broken XML, which the stream of rows takes for the end of the sheet.
func readDetails(sheet *xml.Decoder) (sheetDetails, error) {
	var s detailScanner
	for {
		token, err := sheet.Token()
		switch token := token.(type) {
		case xml.StartElement:
			err = s.open(token)
		case xml.CharData:
			s.hasValue = s.hasValue || s.element == "v"
			if s.element == "f" {
				s.formula += string(token)
			}
		case xml.EndElement:
			s.close(token.Name.Local)
		}
		if errors.Is(err, io.EOF) {
			return s.sheetDetails, nil
		}
		if err != nil {
			return sheetDetails{}, err
		}
	}
}

// open takes a row or cell without an address for the one after the last.
func (s *detailScanner) open(element xml.StartElement) error {
	s.element = element.Name.Local
	switch s.element {
	case "row":
		line, _ := strconv.ParseInt(attribute(element, "r"), 10, 32)
		s.cell.cellPosition = cellPosition{line: cmp.Or(int32(line), s.cell.line+1)}
	case "c":
		return s.openCell(element)
	case "f":
		s.hasFormula = true
	case "mergeCell":
		s.merged = append(s.merged, attribute(element, "ref"))
	}
	return nil
}

var cellTypes = map[string]cellType{"": cellNumber, "n": cellNumber, "b": cellBoolean}

func (s *detailScanner) openCell(element xml.StartElement) error {
	style, _ := strconv.ParseInt(attribute(element, "s"), 10, 32)
	s.cell.style, s.cell.typ = int32(style), cellTypes[attribute(element, "t")]
	s.formula, s.hasValue, s.hasFormula = "", false, false
	s.cell.column++
	address := attribute(element, "r")
	if address == "" {
		return nil
	}
	column, _, err := excelize.CellNameToCoordinates(address)
	s.cell.column = int32(column)
	return err
}

func (s *detailScanner) close(element string) {
	s.element = ""
	switch {
	case element != "c" || s.cell.typ == cellText:
	case s.hasValue:
		s.typed = append(s.typed, s.cell)
	case s.hasFormula:
		s.uncomputed = append(s.uncomputed, formulaCell{s.cell.cellPosition, s.formula})
	}
}

func attribute(element xml.StartElement, name string) string {
	for _, a := range element.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

// sheetXML follows the archive's relationships to the workbook, and from there to a sheet.
func sheetXML(book *excelize.File, name string) (*xml.Decoder, error) {
	workbook, err := relatedPart(book, "", func(r relationship) bool { return strings.HasSuffix(r.Type, "/officeDocument") })
	if err != nil {
		return nil, err
	}
	index, err := book.GetSheetIndex(name)
	if err != nil {
		return nil, err
	}
	id := book.WorkBook.Sheets.Sheet[index].ID
	sheet, err := relatedPart(book, workbook, func(r relationship) bool { return r.ID == id })
	return partXML(book, sheet), err
}

type relationship struct {
	ID     string `xml:"Id,attr"`
	Type   string `xml:",attr"`
	Target string `xml:",attr"`
}

// relatedPart returns the path of a part to which another refers. The archive itself has the path "".
func relatedPart(book *excelize.File, from string, isWanted func(relationship) bool) (string, error) {
	folder, file := path.Split(from)
	listPath := folder + "_rels/" + file + ".rels"
	var list struct{ Relationship []relationship }
	if err := partXML(book, listPath).Decode(&list); err != nil {
		return "", fmt.Errorf("%s: %w", listPath, err)
	}
	for _, r := range list.Relationship {
		if !isWanted(r) {
			continue
		}
		target := strings.ReplaceAll(r.Target, `\`, "/")
		if path.IsAbs(target) {
			return path.Clean(target)[1:], nil
		}
		return path.Join(folder, target), nil
	}
	return "", fmt.Errorf("%s does not lead to it", listPath)
}

func partXML(book *excelize.File, path string) *xml.Decoder {
	part, _ := book.Pkg.Load(path)
	text, _ := part.([]byte)
	decoder := xml.NewDecoder(bytes.NewReader(text))
	decoder.CharsetReader = book.CharsetReader
	return decoder
}
