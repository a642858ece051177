package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html/template"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rp-dag/rp-dag/client/mask"
)

const (
	// maxFormatted is as much of one value as a browser lays out without stalling.
	maxFormatted = 512 << 10
	// maxIndent keeps the indentation of deeply nested values from growing with the square of their size.
	maxIndent = 24
)

// formatJSON indents and colours valid JSON, with its strings as the text that they hold.
func formatJSON(raw []byte) template.HTML { return indentJSON(raw, asText) }

// formatSource is formatJSON for what people copy into a file: it stays JSON.
func formatSource(raw []byte) template.HTML {
	return indentJSON(raw, func(token []byte) []byte { return token })
}

// asText resolves the escapes of a string token. A character that cannot be seen, or that would change how
// others are shown, stays an escape. Any other token is copied, so numbers keep every digit.
func asText(token []byte) []byte {
	var text string
	if !bytes.ContainsRune(token, '\\') || json.Unmarshal(token, &text) != nil {
		return token
	}
	shown := []byte{'"'}
	for _, c := range strings.ReplaceAll(text, "\r\n", "\n") {
		if unicode.IsGraphic(c) || c == '\n' || c == '\t' || unicode.Is(unicode.Join_Control, c) {
			shown = utf8.AppendRune(shown, c)
		} else {
			shown = fmt.Appendf(shown, `\u%04x`, c)
		}
	}
	return append(shown, '"')
}

func indentJSON(raw []byte, spell func(token []byte) []byte) template.HTML {
	var out strings.Builder
	depth := 0
	newline := func() {
		out.WriteByte('\n')
		out.WriteString(strings.Repeat("  ", min(max(depth, 0), maxIndent)))
	}
	for raw = trimSpace(raw); len(raw) > 0 && out.Len() < maxFormatted; {
		token := raw[:tokenLen(raw)]
		raw = trimSpace(raw[len(token):])
		switch c := token[0]; c {
		case '{', '[':
			out.WriteByte(c)
			if len(raw) > 0 && (raw[0] == '}' || raw[0] == ']') {
				out.WriteByte(raw[0])
				raw = trimSpace(raw[1:])
				continue
			}
			depth++
			newline()
		case '}', ']':
			depth--
			newline()
			out.WriteByte(c)
		case ',':
			out.WriteByte(c)
			newline()
		case ':':
			out.WriteString(": ")
		default:
			writeValue(&out, spell(token), len(raw) > 0 && raw[0] == ':')
		}
	}
	if out.Len() >= maxFormatted {
		out.WriteString("\n<em>… cut short here; download the entry for the rest</em>")
	}
	return template.HTML(out.String())
}

// writeValue writes a name as <b>, a string as <i> and any other value as <u>, for the stylesheet to colour.
func writeValue(out *strings.Builder, token []byte, isName bool) {
	start, end := "<u>", "</u>"
	if isName {
		start, end = "<b>", "</b>"
	} else if token[0] == '"' {
		start, end = "<i>", "</i>"
	}
	out.WriteString(start)
	template.HTMLEscape(out, bytes.ToValidUTF8(token[:min(len(token), maxFormatted)], []byte("\uFFFD")))
	out.WriteString(end)
}

// hasMask reports whether a value stands in for a secret anywhere.
func hasMask(text string) bool { return strings.Contains(text, mask.Text) }

func trimSpace(raw []byte) []byte { return bytes.TrimLeft(raw, " \t\r\n") }

func tokenLen(raw []byte) int {
	if raw[0] != '"' {
		if end := bytes.IndexAny(raw, "{}[],: \t\r\n"); end >= 0 {
			return max(end, 1)
		}
		return len(raw)
	}
	for i := 1; i < len(raw); i++ {
		switch raw[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	return len(raw)
}
