// Package term writes to a terminal: tables, colour, progress, and text and JSON that it cannot obey.
package term

import (
	"strconv"
	"strings"
	"unicode"
)

// Printable spells out the characters that a terminal would obey, so that users' text stays text.
func Printable(s string) string {
	return spellOut(s, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

func spellOut(s string, spell func(rune) string) string {
	if isPlainASCII(s) {
		return s
	}
	var safe strings.Builder
	for _, r := range s {
		if actsOnTerminal(r) {
			safe.WriteString(spell(r))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

func isPlainASCII(s string) bool {
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' {
			return false
		}
	}
	return true
}

func actsOnTerminal(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}
