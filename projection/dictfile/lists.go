package dictfile

import (
	"fmt"
	"regexp"
	"strings"
)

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
