package mask

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf8"
)

// InText masks the secrets that plain text gives away by its form. X is masked in each of these, where the name
// may be any hidden one:
//
//	postgres://ann:X@db
//	?token=X&page=2   DB_PASSWORD=X   password = 'X'
//	{"token":"X"}   {'token': X}
//	Authorization: Bearer X
//
// Prose such as "invalid token: expired" stays. It never changes text, and returns text itself if there is nothing
// to hide.
func (m *Masker) InText(text []byte) []byte {
	if m.IsOff() {
		return text
	}
	return replaceSpans(new([]byte), text, m.secretsIn(text, maxEncodings))
}

// maxEncodings is how many times text may have been put in a JSON string, and still be looked at.
const maxEncodings = 2

// A span is the offsets at which a secret starts and ends. An empty one stands for no secret.
type span struct{ start, end int }

// replaceSpans takes spans in any order. Those that overlap read as one. If there are any, the result lies in room.
func replaceSpans(room *[]byte, text []byte, secrets []span) []byte {
	if len(secrets) == 0 {
		return text
	}
	slices.SortFunc(secrets, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	masked, copied := slices.Grow((*room)[:0], len(text)+len(Text)), 0
	for _, s := range secrets {
		if s.start >= copied {
			masked = append(append(masked, text[copied:s.start]...), Text...)
		}
		copied = max(copied, s.end)
	}
	masked = append(masked, text[copied:]...)
	*room = masked
	return masked
}

// secretsIn looks at text as it stands, and again with its escapes undone up to so many times.
func (m *Masker) secretsIn(text []byte, encodings int) []span {
	secrets := m.appendSecrets(nil, text)
	if encodings > 0 && bytes.IndexByte(text, '\\') >= 0 {
		secrets = append(secrets, m.secretsInEscaped(text, encodings-1)...)
	}
	return secrets
}

// appendSecrets looks at text only as it stands.
func (m *Masker) appendSecrets(secrets []span, text []byte) []span {
	for at := 0; at < len(text); at++ {
		if text[at] != '=' && text[at] != ':' {
			continue
		}
		var s span
		switch {
		case text[at] == '=':
			s = m.afterEquals(text, at)
		case bytes.HasPrefix(text[at:], []byte("://")):
			s = urlPassword(text, at+len("://"))
		default:
			s = m.afterColon(text, at)
		}
		if s.end > s.start {
			secrets, at = append(secrets, s), s.end-1
		}
	}
	return secrets
}

// secretsInEscaped finds the secrets inside a JSON string. No span cuts an escape.
func (m *Masker) secretsInEscaped(escaped []byte, encodings int) []span {
	text := make([]byte, 0, len(escaped))
	for at := 0; at < len(escaped); {
		c, size := unescapeOne(escaped[at:])
		text, at = append(text, c), at+size
	}
	secrets := m.secretsIn(text, encodings)
	offsets := make([]*int, 0, 2*len(secrets))
	for i := range secrets {
		offsets = append(offsets, &secrets[i].start, &secrets[i].end)
	}
	slices.SortFunc(offsets, func(a, b *int) int { return cmp.Compare(*a, *b) })
	inText, inEscaped := 0, 0
	for _, offset := range offsets {
		for ; inText < *offset; inText++ {
			_, size := unescapeOne(escaped[inEscaped:])
			inEscaped += size
		}
		*offset = inEscaped
	}
	return secrets
}

// unescapeOne returns the first byte of escaped text and how many bytes spell it. No rule tells one character beyond
// ASCII from another, so an escape of any of them gives the same byte.
func unescapeOne(escaped []byte) (c byte, size int) {
	if escaped[0] != '\\' || len(escaped) == 1 {
		return escaped[0], 1
	}
	if i := strings.IndexByte(`"\/bfnrt`, escaped[1]); i >= 0 {
		return "\"\\/\b\f\n\r\t"[i], 2
	}
	if escaped[1] != 'u' || len(escaped) < len(`\u0000`) {
		return '\\', 1
	}
	var code [2]byte
	if _, err := hex.Decode(code[:], escaped[2:6]); err != nil {
		return '\\', 1
	}
	if code[0] != 0 {
		return utf8.RuneSelf, len(`\u0000`)
	}
	return code[1], len(`\u0000`)
}

// urlPassword takes the offset at which a URL's user or host begins.
func urlPassword(text []byte, start int) span {
	end := start
	for end < len(text) && !endsAuthority(text[end]) {
		end++
	}
	at, colon := bytes.LastIndexByte(text[start:end], '@'), bytes.IndexByte(text[start:end], ':')
	if colon < 0 || colon > at {
		return span{}
	}
	// A comma ends a URL in a row of values, and docker://alpine:3.18@sha256:… has a tag and a digest.
	if bytes.IndexByte(text[start:start+colon], ',') >= 0 || bytes.HasPrefix(text[start+at:], []byte("@sha256:")) {
		return span{}
	}
	// In sqlserver://db:1433;user=ann@corp, the colon is a port's.
	password := text[start+colon+1 : start+at]
	rest := bytes.TrimLeft(password, "0123456789")
	if 0 < len(rest) && len(rest) < len(password) && (rest[0] == ';' || rest[0] == ',') {
		return span{}
	}
	return span{start + colon + 1, start + at}
}

func endsAuthority(c byte) bool { return c <= ' ' || c == '/' || c == '?' || c == '#' || c == '"' }

func (m *Masker) afterEquals(text []byte, equals int) span {
	nameEnd, start := len(bytes.TrimRight(text[:equals], " ")), skipBlanks(text, equals+1)
	if start == len(text) || !m.hidesNameBefore(text, nameEnd) {
		return span{}
	}
	if isQuote(text[start]) {
		// In Get "https://api?token=": timeout, the quote closes something else.
		if start+1 == len(text) || strings.IndexByte(":,)]} \n", text[start+1]) >= 0 {
			return span{}
		}
		return quotedValue(text, start)
	}
	if start != equals+1 || nameEnd != equals || text[start] == '=' {
		return span{}
	}
	if s := credentials(text, start); s.end > s.start {
		return s
	}
	s := bareValue(text, start)
	if isSQLParameter(text[s.start:s.end]) {
		return span{}
	}
	return s
}

// isSQLParameter reports whether a value is such as $1 or ?, which only stand for one.
func isSQLParameter(value []byte) bool {
	return len(value) > 0 && (value[0] == '$' || value[0] == '?') && len(bytes.TrimRight(value[1:], "0123456789,)")) == 0
}

func (m *Masker) afterColon(text []byte, colon int) span {
	nameEnd, start := len(bytes.TrimRight(text[:colon], " ")), skipSpace(text, colon+1)
	isQuoted := nameEnd > 0 && isQuote(text[nameEnd-1])
	if isQuoted {
		nameEnd--
	}
	if start == len(text) || !m.hidesNameBefore(text, nameEnd) {
		return span{}
	}
	switch c := text[start]; {
	case !isQuoted && c == '[':
		// Go prints a header so.
		return credentials(text, start+1)
	case !isQuoted:
		return credentials(text, start)
	case isQuote(c):
		return quotedValue(text, start)
	case c == '{' || c == '[' || '0' <= c && c <= '9':
		return span{start, valueEnd(text, start)}
	}
	return span{}
}

func (m *Masker) hidesNameBefore(text []byte, end int) bool {
	if end < 2 || !m.mayEndIn(text[end-2], text[end-1]) {
		return false
	}
	start := end
	for start > 0 && isNameByte(text[start-1]) {
		start--
	}
	return m.hides(text[start:end])
}

func isNameByte(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || c == '-'
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

func skipBlanks(text []byte, at int) int { return len(text) - len(bytes.TrimLeft(text[at:], " ")) }

// quotedValue is what lies between a quote and its like, or the end of the text.
func quotedValue(text []byte, quote int) span {
	return span{quote + 1, closingQuote(text, quote+1, text[quote])}
}

// bareValue ends where a query's parameter, a connection string's or a word does.
func bareValue(text []byte, start int) span {
	end := start
	for end < len(text) && !endsValue(text[end]) {
		end++
	}
	if end < len(text) && isQuote(text[end]) {
		end = start + len(bytes.TrimRight(text[start:end], `\`))
	}
	return span{start, end}
}

func endsValue(c byte) bool { return c <= ' ' || c == '&' || c == ';' || c == '`' || isQuote(c) }

// credentials is what follows Bearer or Basic, unless that is a word, as in "Bearer token expired".
func credentials(text []byte, at int) span {
	scheme := schemeLength(text[at:])
	if scheme == 0 {
		return span{}
	}
	s := bareValue(text, at+scheme)
	value := bytes.TrimRight(text[s.start:s.end], ".,:)]}")
	if len(bytes.TrimLeft(value, "abcdefghijklmnopqrstuvwxyz")) == 0 {
		return span{}
	}
	if bytes.HasPrefix(text[s.start:], []byte(Text)) {
		return span{s.start, s.start + len(Text)}
	}
	return span{s.start, s.start + len(value)}
}

func schemeLength(text []byte) int {
	for _, scheme := range [...]string{"Bearer ", "Basic "} {
		if bytes.HasPrefix(text, []byte(scheme)) {
			return len(scheme)
		}
	}
	return 0
}
