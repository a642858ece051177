package dictfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsonvalid"
)

// A cellType is what a workbook says that a cell holds. In CSV every cell is text.
type cellType uint8

const (
	cellText cellType = iota
	cellNumber
	cellBoolean
)

// A cell's text is JSON if its type is a number or a boolean.
type cell struct {
	text string
	typ  cellType
}

// A cellReader turns a cell into the JSON of its column's type.
type cellReader struct {
	null    string
	numbers numberReader
	dates   dateReader
}

func newCellReader(separator rune, options ReadOptions) (cellReader, error) {
	dates, err := newDateReader(options)
	numbers := numberReader{decimal: options.Decimal, commaLikely: separator == ';'}
	return cellReader{null: options.Null, numbers: numbers, dates: dates}, err
}

// isEmpty reports whether a cell holds no value. NULL and \N, which databases write, count only in
// a column that is not text: in one that is, they may be the value.
func (r *cellReader) isEmpty(k kind, cell string) bool {
	return cell == "" || cell == r.null || k != kindText && (cell == `\N` || strings.EqualFold(cell, "null"))
}

func (r *cellReader) key(c *column, from cell) (string, error) {
	value, err := r.appendValue(nil, c, from)
	if err != nil || len(value) == 0 {
		return "", err
	}
	return keyText(gjson.ParseBytes(value))
}

// appendValue appends nothing for an empty cell.
func (r *cellReader) appendValue(out []byte, c *column, from cell) ([]byte, error) {
	switch text := from.text; {
	case c.isJSON && text != "":
		return appendJSON(out, text)
	case r.isEmpty(c.kind, text):
		return out, nil
	case from.typ == cellNumber && (c.takesNumber || c.kind == kindNumber || c.kind == kindInteger),
		from.typ == cellBoolean && c.takesBoolean:
		return append(out, text...), nil
	case isSheetError(text):
		return nil, fmt.Errorf("%s is a spreadsheet's error, not a value; correct the cell, or pass --null %[1]s", quote(text))
	case c.localized && text[0] == '{' && jsonvalid.Object(text):
		return appendJSON(out, text)
	case c.kind == kindList:
		return r.appendList(out, c.item, unguard(text))
	default:
		return r.appendScalar(out, c.kind, unguard(text))
	}
}

// sheetErrors matches what a spreadsheet shows in place of a value: #REF! and #NAME? in any language,
// the common spellings of #N/A, a column that is too narrow, and the numbered errors of LibreOffice.
var sheetErrors = regexp.MustCompile(
	`^(#[¡¿]?\p{Lu}[\p{Lu}/_]+0?[!?]|#(N/A|N/D|NV|N/B|Н/Д|I/T|N/C|GETTING_DATA)|#{4,}|Err:5\d\d)$`)

func isSheetError(text string) bool {
	return (text[0] == '#' || strings.HasPrefix(text, "Err:")) && sheetErrors.MatchString(text)
}

func (r *cellReader) appendScalar(out []byte, k kind, text string) ([]byte, error) {
	switch k {
	case kindText:
		return wire.AppendJSONString(out, text), nil
	case kindDate, kindDateTime:
		date, err := r.dates.read(k, text)
		return wire.AppendJSONString(out, date), err
	case kindNumber:
		number, err := r.numbers.read(text, false)
		return append(out, number...), err
	case kindInteger:
		number, err := r.numbers.readInteger(text)
		return append(out, number...), err
	case kindBoolean:
		switch strings.ToLower(text) {
		case "true", "t", "yes", "y", "on", "1":
			return append(out, "true"...), nil
		case "false", "f", "no", "n", "off", "0":
			return append(out, "false"...), nil
		}
		return nil, fmt.Errorf("%s is not true or false", quote(text))
	}
	return appendJSON(out, text)
}

func appendJSON(out []byte, text string) ([]byte, error) {
	buf := bytes.NewBuffer(out)
	if err := json.Compact(buf, []byte(text)); err != nil {
		return nil, fmt.Errorf("%s is not JSON: %w", quote(text), err)
	}
	return buf.Bytes(), nil
}

// isFormula reports whether a spreadsheet would compute the text, once leading apostrophes are gone.
func isFormula(text string) bool {
	text = strings.TrimLeft(text, "'")
	return text != "" && strings.IndexByte("=+-@", text[0]) >= 0
}

// guard makes a spreadsheet take text as text.
func guard(text string) string {
	if isFormula(text) {
		return "'" + text
	}
	return text
}

// unguard undoes guard, and ="007", with which other programs protect codes.
func unguard(cell string) string {
	if strings.HasPrefix(cell, "'") && isFormula(cell) {
		return cell[1:]
	}
	if inner, ok := strings.CutPrefix(cell, `="`); ok && len(inner) > 1 && strings.IndexByte(inner, '"') == len(inner)-1 {
		return inner[:len(inner)-1]
	}
	return cell
}
