package textfold

import (
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

var shortEscapes = [256]rune{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// decodeJSONRune reads one character of JSON text, which may be an escape.
func decodeJSONRune(raw []byte) (r rune, size int) {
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
