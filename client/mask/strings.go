package mask

import (
	"bytes"
	"slices"
)

// inStrings applies InText to the strings of JSON, but for those that are spared, by the offset of their quote.
func (m *Masker) inStrings(room *[]byte, text []byte, isSpared func(start int) bool) []byte {
	// These have room for a usual entry, and so stay on the stack.
	clues, secrets := make([]int, 0, 8), make([]span, 0, 4)
	end := 0
	for _, clue := range m.appendClues(clues, text) {
		if clue < end {
			continue
		}
		start := openingQuote(text, clue) + 1
		end = closingQuote(text, clue, '"')
		inside, earlier := text[start:end], len(secrets)
		if bytes.IndexByte(inside, '\\') < 0 {
			secrets = m.appendSecrets(secrets, inside)
		} else {
			secrets = append(secrets, m.secretsInEscaped(inside, maxEncodings)...)
		}
		if len(secrets) > earlier && isSpared(start-1) {
			secrets = secrets[:earlier]
		}
		for i, s := range secrets[earlier:] {
			secrets[earlier+i] = span{start + s.start, start + s.end}
		}
	}
	return replaceSpans(room, text, secrets)
}

// appendClues appends rising offsets, of which every JSON string that holds a secret has one, however it is escaped. Each form of
// secret has a byte that is rare in JSON, so most entries cost five searches for a byte and no more.
func (m *Masker) appendClues(offsets []int, text []byte) []int {
	for _, rare := range []byte(`@='\B`) {
		for at := 0; ; at++ {
			found := bytes.IndexByte(text[at:], rare)
			if found < 0 {
				break
			}
			at += found
			if m.isClue(text, at) {
				offsets = append(offsets, at)
				// One is enough for a string.
				at = closingQuote(text, at, '"') - 1
			}
		}
	}
	slices.Sort(offsets)
	return offsets
}

func (m *Masker) isClue(text []byte, at int) bool {
	before, after := text[:at], text[at+1:]
	switch text[at] {
	case '@':
		for at--; at > 0 && text[at] != '@' && !endsAuthority(text[at]); {
			at--
		}
		return at > 0 && text[at] == '/'
	case '=':
		return m.mayEndInName(bytes.TrimRight(before, " "))
	case 'B':
		return schemeLength(text[at:]) > 0
	case '\'':
		return startsWithColon(after) && m.mayEndInName(before)
	}
	if bytes.HasPrefix(after, []byte(`"`)) {
		return startsWithColon(after[1:]) && m.mayEndInName(bytes.TrimRight(before, `\`))
	}
	// An escape of ASCII may hide any of these. Go writes &, < and > so, and those hide none.
	code, isEscape := bytes.CutPrefix(after[:min(len(after), len("u0000"))], []byte("u00"))
	return isEscape && string(code) < "80" && !slices.Contains([]string{"26", "3c", "3e"}, string(code))
}

func (m *Masker) mayEndInName(text []byte) bool {
	return len(text) >= 2 && m.mayEndIn(text[len(text)-2], text[len(text)-1])
}

func startsWithColon(text []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(text, " "), []byte(":"))
}
