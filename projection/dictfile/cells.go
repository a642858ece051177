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

// A cellReader turns a cell into the JSON of its column's type.
type cellReader struct {
	null    string
	numbers numberReader
}

func newCellReader(separator rune, options ReadOptions) cellReader {
	return cellReader{null: options.Null, numbers: numberReader{decimal: options.Decimal, commaLikely: separator == ';'}}
}

// isEmpty reports whether a cell holds no value. NULL and \N, which databases write, count only in
// a column that is not text: in one that is, they may be the value.
func (r *cellReader) isEmpty(k kind, cell string) bool {
	return cell == "" || cell == r.null || k != kindText && (cell == `\N` || strings.EqualFold(cell, "null"))
}

func (r *cellReader) key(c column, cell string) (string, error) {
	value, err := r.appendValue(nil, c, cell)
	if err != nil || len(value) == 0 {
		return "", err
	}
	return keyText(gjson.ParseBytes(value))
}

// appendValue appends nothing for an empty cell.
func (r *cellReader) appendValue(out []byte, c column, cell string) ([]byte, error) {
	switch {
	case c.isJSON && cell != "":
		return appendJSON(out, cell)
	case r.isEmpty(c.kind, cell):
		return out, nil
	case c.localized && cell[0] == '{' && jsonvalid.Object(cell):
		return appendJSON(out, cell)
	case c.kind == kindList:
		return r.appendList(out, c.item, unguard(cell))
	}
	return r.appendScalar(out, c.kind, unguard(cell))
}

func (r *cellReader) appendScalar(out []byte, k kind, text string) ([]byte, error) {
	switch k {
	case kindText:
		return wire.AppendJSONString(out, text), nil
	case kindNumber, kindInteger:
		number, err := r.numbers.read(text)
		// Data frames write 1998.0, which a reader's integer type would refuse.
		if whole, fraction, _ := strings.Cut(number, "."); k == kindInteger && strings.Trim(fraction, "0") == "" {
			number = whole
		}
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

// appendList reads a JSON array, a PostgreSQL array, or items with |, ; or , between them.
func (r *cellReader) appendList(out []byte, item kind, cell string) (_ []byte, err error) {
	if strings.HasPrefix(cell, "[") {
		return appendJSON(out, cell)
	}
	var items []*string
	if strings.HasPrefix(cell, "{") {
		items, err = postgresItems(cell)
	} else {
		items, err = plainItems(cell, item)
	}
	if err != nil {
		return nil, err
	}
	out = append(out, '[')
	for i, text := range items {
		if i > 0 {
			out = append(out, ',')
		}
		if text == nil {
			out = append(out, "null"...)
			continue
		}
		out, err = r.appendScalar(out, item, *text)
		if err != nil {
			return nil, err
		}
	}
	return append(out, ']'), nil
}

var (
	postgresItem   = regexp.MustCompile(`(?s)^\s*(?:"((?:[^"\\]|\\.)*)"|([^",{}\s][^",{}]*?))\s*(,|\}$)`)
	postgresEscape = regexp.MustCompile(`(?s)\\(.)`)
)

// postgresItems splits {a,"b c",NULL}.
func postgresItems(cell string) (items []*string, _ error) {
	for rest, ended := cell[1:], cell == "{}"; !ended; {
		match := postgresItem.FindStringSubmatch(rest)
		switch {
		case match == nil:
			return nil, fmt.Errorf(`%s is not a list such as {a,b} or ["a","b"]`, quote(cell))
		case strings.EqualFold(match[2], "null"):
			items = append(items, nil)
		default:
			items = append(items, new(postgresEscape.ReplaceAllString(match[1], "$1")+match[2]))
		}
		rest, ended = rest[len(match[0]):], match[3] == "}"
	}
	return items, nil
}

// plainItems takes commas for separators only between single words: "Korea, Republic of" and 1,5
// may each be one item.
func plainItems(cell string, item kind) (items []*string, _ error) {
	separator := ","
	for _, stronger := range []string{";", "|", "\n"} {
		if strings.Contains(cell, stronger) {
			separator = stronger
		}
	}
	parts := strings.Split(cell, separator)
	for i, part := range parts {
		text := strings.TrimSpace(part)
		isPhrase := strings.Contains(text, " ")
		mayBeDecimals := (item == kindNumber || item == kindInteger) && i > 0 && text == part
		if separator == "," && len(parts) > 1 && (isPhrase || mayBeDecimals) {
			return nil, fmt.Errorf("%s may be one item or several; put | between items, or write a JSON array", quote(cell))
		}
		if text != "" {
			items = append(items, &text)
		}
	}
	return items, nil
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
