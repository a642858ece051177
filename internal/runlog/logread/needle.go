package logread

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"

	"github.com/tidwall/gjson"
)

// The fields in which a search looks.
var (
	searchedInRun  = []string{"workflow", "error", "labels", "params"}
	searchedInNode = []string{"node", "error", "input", "result"}
)

// foldWindow is how much of an entry is folded at a time, so that a large one needs no large buffer.
const foldWindow = 32 << 10

// A needle finds one text in JSON, whatever its letter case and however it is escaped.
// It is not safe for concurrent use.
type needle struct {
	folded, window []byte
}

func newNeedle(text string) *needle { return &needle{folded: foldText(nil, []byte(text))} }

// inText looks in plain text.
func (n *needle) inText(text []byte) bool {
	n.window = foldText(n.window[:0], text)
	return bytes.Contains(n.window, n.folded)
}

// inEntry looks in the values of the named fields. Most entries are ruled out without parsing them.
func (n *needle) inEntry(entry []byte, fields []string) bool {
	if !n.inJSON(entry) {
		return false
	}
	for name, value := range gjson.Parse(unsafe.String(unsafe.SliceData(entry), len(entry))).ForEach {
		if value.Type == gjson.Null || !slices.Contains(fields, name.Str) {
			continue
		}
		raw := entry[value.Index:][:len(value.Raw)]
		if value.Type == gjson.String {
			raw = raw[1 : len(raw)-1]
		}
		if n.inJSON(raw) {
			return true
		}
	}
	return false
}

func (n *needle) inJSON(raw []byte) bool {
	n.window = n.window[:0]
	for len(raw) > 0 {
		overlap := n.window[max(0, len(n.window)-len(n.folded)):]
		n.window, raw = foldJSON(append(n.window[:0], overlap...), raw)
		if bytes.Contains(n.window, n.folded) {
			return true
		}
	}
	return false
}

func foldText(dst, text []byte) []byte {
	for _, r := range string(text) {
		dst = appendFolded(dst, r)
	}
	return dst
}

// foldJSON appends about foldWindow bytes of raw, unescaped and folded, and returns the rest.
func foldJSON(dst, raw []byte) (folded, rest []byte) {
	for stop := max(0, len(raw)-foldWindow); len(raw) > stop; {
		for len(raw) >= stop+8 {
			word, plain := lowerWord(binary.LittleEndian.Uint64(raw))
			if !plain {
				break
			}
			dst, raw = binary.LittleEndian.AppendUint64(dst, word), raw[8:]
		}
		for next := max(stop, len(raw)-8); len(raw) > next; {
			r, size := nextRune(raw)
			dst, raw = appendFolded(dst, r), raw[size:]
		}
	}
	return dst, raw
}

// lowerWord turns eight bytes to lower case at once. It reports false unless all are ASCII and none
// is a backslash.
func lowerWord(word uint64) (lower uint64, plain bool) {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	backslashes := (word ^ '\\'*ones) - ones
	capitals := (word + (0x80-'A')*ones) &^ (word + (0x7f-'Z')*ones) & highs
	return word | capitals>>2, (word|backslashes)&highs == 0
}

func appendFolded(dst []byte, r rune) []byte {
	switch {
	case 'A' <= r && r <= 'Z':
		return append(dst, byte(r)+'a'-'A')
	case r < utf8.RuneSelf:
		return append(dst, byte(r))
	case r == 'ß' || r == 'ẞ':
		return append(dst, "ss"...)
	}
	// Going through upper case joins the letters that have two small forms, as σ and ς.
	return utf8.AppendRune(dst, unicode.ToLower(unicode.ToUpper(r)))
}

var shortEscapes = [256]rune{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// nextRune reads one character of JSON text, which may be an escape.
func nextRune(raw []byte) (r rune, size int) {
	if raw[0] == '\\' && len(raw) > 1 {
		if short := shortEscapes[raw[1]]; short != 0 {
			return short, 2
		}
		if first, ok := hexEscape(raw); ok {
			second, _ := hexEscape(raw[6:])
			if pair := utf16.DecodeRune(first, second); pair != utf8.RuneError {
				return pair, 12
			}
			return first, 6
		}
	}
	return utf8.DecodeRune(raw)
}

func hexEscape(raw []byte) (rune, bool) {
	if len(raw) < 6 || raw[0] != '\\' || raw[1] != 'u' {
		return 0, false
	}
	n, err := strconv.ParseUint(string(raw[2:6]), 16, 16)
	return rune(n), err == nil
}
