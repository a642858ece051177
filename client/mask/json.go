package mask

import (
	"bytes"
	"encoding/json"
	"slices"
)

const quotedText = `"` + Text + `"`

// structure is the fields of a log entry that the worker builds trees, lists and failure groups from.
var structure = []string{
	"id", "workflow", "status", "startedAt", "endedAt", "error", "parentExecutionId", "parentNode", "parentSeq",
	"labels", "wakeAt", "traceparent", "seq", "node", "kind", "state", "childExecutionId", "attempt",
}

// JSON returns text with the value of each hidden field, of any type and at any depth, replaced by "[masked]".
// All other bytes stay. It never changes text, and returns text itself if there is nothing to hide.
//
// The text need not be valid: a value that is cut short is hidden up to the end.
func (m *Masker) JSON(text []byte) []byte {
	if m.IsOff() {
		return text
	}
	return m.replace(text, nil)
}

// Entry is JSON for an entry of the log. It spares the entry's own id, state, times and the like, so that hiding a
// payload's "id" or "state" leaves trees whole.
func (m *Masker) Entry(entry []byte) []byte {
	if m.IsOff() || !m.hidesStructure {
		return m.JSON(entry)
	}
	var spared []int
	for _, field := range parts(entry) {
		if slices.Contains(structure, field.name) {
			spared = append(spared, field.start)
		}
	}
	return m.replace(entry, spared)
}

// replace masks the hidden values, except those that start at the spared offsets, which ascend.
func (m *Masker) replace(text []byte, spared []int) []byte {
	var masked []byte
	copied, hasEscapes := 0, bytes.IndexByte(text, '\\') >= 0
	for from := 0; ; {
		start := m.nextHidden(text, from, hasEscapes)
		if start < 0 {
			break
		}
		from = start
		if _, isSpared := slices.BinarySearch(spared, start); isSpared {
			continue
		}
		from = valueEnd(text, start)
		if string(text[start:from]) == quotedText {
			continue
		}
		if masked == nil {
			masked = make([]byte, 0, len(text)-(from-start)+2*len(quotedText))
		}
		masked = append(append(masked, text[copied:start]...), quotedText...)
		copied = from
	}
	if masked == nil {
		return text
	}
	return append(masked, text[copied:]...)
}

// nextHidden returns where the value of the next hidden field starts, or -1.
//
// It jumps from colon to colon and looks back, so it need not know whether it is inside a string: a quote that
// is not escaped and follows a name's last letter can only close a string, and a colon after it makes that a name.
func (m *Masker) nextHidden(text []byte, from int, hasEscapes bool) int {
	for {
		found := bytes.IndexByte(text[from:], ':')
		if found < 0 {
			return -1
		}
		quote := from + found - 1
		from += found + 1
		for quote > 0 && text[quote] <= ' ' {
			quote--
		}
		if quote < 2 || text[quote] != '"' {
			continue
		}
		// The last two bytes say nothing if one of them belongs to an escape such as \u0064.
		mayBeEscaped := hasEscapes && bytes.IndexByte(text[max(quote-len(`\u0000x`), 0):quote], '\\') >= 0
		if !mayBeEscaped && !m.mayEndIn(text[quote-2], text[quote-1]) {
			continue
		}
		if m.hides(nameBefore(text, quote)) {
			return skipSpace(text, from)
		}
	}
}

// nameBefore returns the text of the string that the quote at the given offset closes, or nil if it closes none.
func nameBefore(text []byte, quote int) []byte {
	if isEscaped(text, quote) {
		return nil
	}
	opening := bytes.LastIndexByte(text[:quote], '"')
	for opening >= 0 && isEscaped(text, opening) {
		opening = bytes.LastIndexByte(text[:opening], '"')
	}
	name := text[opening+1 : quote]
	if opening < 0 || bytes.IndexByte(name, '\\') < 0 {
		return name
	}
	return []byte(unquote(text[opening : quote+1]))
}

// isEscaped reports whether an odd number of backslashes stands before an offset.
func isEscaped(text []byte, at int) (escaped bool) {
	for ; at > 0 && text[at-1] == '\\'; at-- {
		escaped = !escaped
	}
	return escaped
}

// unquote returns the text of a JSON string, or what stands between its quotes if it is not valid.
func unquote(quoted []byte) string {
	var text string
	if bytes.IndexByte(quoted, '\\') >= 0 && json.Unmarshal(quoted, &text) == nil {
		return text
	}
	return string(bytes.Trim(quoted, `"`))
}

func skipSpace(text []byte, at int) int {
	for at < len(text) && text[at] <= ' ' {
		at++
	}
	return at
}

// valueEnd returns where the value that begins at start ends, or the end of the text.
func valueEnd(text []byte, start int) int {
	depth := 0
	for at := start; at < len(text); at++ {
		switch text[at] {
		case '"':
			at = stringEnd(text, at) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth < 0 {
				return at
			}
		case ',', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return at
			}
		}
	}
	return len(text)
}

// stringEnd returns where the string that begins at start ends, or the end of the text.
func stringEnd(text []byte, start int) int {
	for at := start + 1; ; at++ {
		found := bytes.IndexByte(text[at:], '"')
		if found < 0 {
			return len(text)
		}
		at += found
		if !isEscaped(text, at) {
			return at + 1
		}
	}
}

// A part is one field of an object or, without a name, one element of an array. The offsets are those of its value.
type part struct {
	name       string
	start, end int
}

// parts lists what a JSON object or array holds. Anything else has no parts.
func parts(text []byte) (all []part) {
	at := skipSpace(text, 0)
	if at == len(text) || text[at] != '{' && text[at] != '[' {
		return nil
	}
	isObject := text[at] == '{'
	for at < len(text) && text[at] != '}' && text[at] != ']' {
		p := part{start: skipSpace(text, at+1)}
		if isObject && p.start < len(text) && text[p.start] == '"' {
			nameEnd := stringEnd(text, p.start)
			p.name = unquote(text[p.start:nameEnd])
			p.start = skipSpace(text, min(skipSpace(text, nameEnd)+1, len(text)))
		}
		p.end = valueEnd(text, p.start)
		if p.end == p.start {
			break
		}
		all = append(all, p)
		at = skipSpace(text, p.end)
	}
	return all
}
