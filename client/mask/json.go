package mask

import (
	"bytes"
	"encoding/json"
	"slices"
)

const quotedText = `"` + Text + `"`

// naming is the fields of a log entry by whose texts the worker finds runs and joins them.
var naming = []string{"id", "workflow", "node", "parentExecutionId", "parentNode", "childExecutionId"}

// structure is the fields of a log entry that the worker builds trees, lists and failure groups from.
var structure = append([]string{
	"status", "startedAt", "endedAt", "error", "parentSeq", "labels", "wakeAt", "traceparent", "seq", "kind", "state", "attempt",
}, naming...)

// Fields returns JSON with the value of each hidden field, of any type and at any depth, replaced by "[masked]".
// All other bytes stay. It never changes text, and returns text itself if there is nothing to hide.
//
// The text need not be valid: a value that is cut short is hidden up to the end.
func (m *Masker) Fields(text []byte) []byte {
	if m.IsOff() {
		return text
	}
	return m.replace(new([]byte), text, nil)
}

// JSON is Fields, and InText for what each string says.
func (m *Masker) JSON(text []byte) []byte {
	if m.IsOff() {
		return text
	}
	return m.inStrings(new([]byte), m.replace(new([]byte), text, nil), func(int) bool { return false })
}

// Entry is JSON for an entry of the log. It spares the entry's own id, state, times and the like, so that hiding a
// payload's "id" or "state" leaves trees whole. Of those, only the error and the labels are looked at as text.
func (m *Masker) Entry(entry []byte) []byte { return m.EntryUsing(new(Buffer), entry) }

// A Buffer is memory that one call of EntryUsing after another reuses.
type Buffer struct{ fields, strings []byte }

// EntryUsing is Entry with a result that lasts only until the Buffer's next use.
func (m *Masker) EntryUsing(buffer *Buffer, entry []byte) []byte {
	if m.IsOff() {
		return entry
	}
	var spared []int
	if m.hidesStructure {
		spared = valueStarts(entry, structure)
	}
	masked := m.replace(&buffer.fields, entry, spared)
	var names []int
	listed := false
	return m.inStrings(&buffer.strings, masked, func(start int) bool {
		name := nameOfValue(masked, start)
		if !slices.ContainsFunc(naming, func(other string) bool { return string(name) == other }) {
			return false
		}
		// A field of a payload may have the same name.
		if !listed {
			names, listed = valueStarts(masked, naming), true
		}
		_, isName := slices.BinarySearch(names, start)
		return isName
	})
}

// valueStarts returns the offsets of the values that an object itself has under these names.
func valueStarts(object []byte, names []string) (starts []int) {
	for _, field := range parts(object) {
		if slices.Contains(names, field.name) {
			starts = append(starts, field.start)
		}
	}
	return starts
}

// nameOfValue returns the name of the field whose value starts at an offset, or nil.
func nameOfValue(text []byte, start int) []byte {
	quote := start - 1
	for quote > 0 && (text[quote] <= ' ' || text[quote] == ':') {
		quote--
	}
	if quote <= 0 || text[quote] != '"' {
		return nil
	}
	return nameBefore(text, quote)
}

// replace masks the hidden values, except those that start at the spared offsets, which ascend. If there are
// any, the result lies in room.
func (m *Masker) replace(room *[]byte, text []byte, spared []int) []byte {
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
			masked = slices.Grow((*room)[:0], len(text)-(from-start)+2*len(quotedText))
		}
		masked = append(append(masked, text[copied:start]...), quotedText...)
		copied = from
	}
	if masked == nil {
		return text
	}
	masked = append(masked, text[copied:]...)
	*room = masked
	return masked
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
	opening := openingQuote(text, quote)
	name := text[opening+1 : quote]
	if opening < 0 || bytes.IndexByte(name, '\\') < 0 {
		return name
	}
	return []byte(unquote(text[opening : quote+1]))
}

// openingQuote returns the offset of the last quote before this one that is not escaped, or -1.
func openingQuote(text []byte, before int) int {
	quote := bytes.LastIndexByte(text[:before], '"')
	for quote >= 0 && isEscaped(text, quote) {
		quote = bytes.LastIndexByte(text[:quote], '"')
	}
	return quote
}

// closingQuote returns the offset of the next such quote that is not escaped, or the end of the text.
func closingQuote(text []byte, from int, quote byte) int {
	for at := from; ; at++ {
		found := bytes.IndexByte(text[at:], quote)
		if found < 0 {
			return len(text)
		}
		at += found
		if !isEscaped(text, at) {
			return at
		}
	}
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
func stringEnd(text []byte, start int) int { return min(closingQuote(text, start+1, '"')+1, len(text)) }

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
