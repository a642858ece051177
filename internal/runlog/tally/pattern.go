package tally

import (
	"bytes"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// placeholder stands for what varies. There is only one kind, since an id may happen to be all digits.
const placeholder = "<*>"

// minRunID is the shortest id that is taken for the run's own wherever a text holds it.
const minRunID = 8

// namesWithDigits are common words that say what went wrong, and not to whom.
var namesWithDigits = strings.Fields(`base64 ec2 float32 float64 http2 i18n int32 int64 ipv4 ipv6 k8s md5 oauth2 s3
	sha1 sha256 sqlite3 uint32 uint64 urllib3 utf16 utf8 x509`)

// errorPattern is an error's text without its ids, numbers, times and e-mail addresses, on one line.
// Of a stack only the top counts, since the rest differs with what was awaited at the time.
func errorPattern(text, runID string) string {
	return pattern(wire.ClipStacks(text, 1), runID, func(word string) bool {
		return !isDigit(word[0]) && slices.Contains(namesWithDigits, strings.ToLower(word))
	})
}

// nodePattern is errorPattern for a node's name, in which step1 and step2 are different steps.
func nodePattern(name, runID string) string {
	return pattern(name, runID, func(word string) bool {
		letters := strings.TrimRight(word, digits)
		return letters != "" && len(word)-len(letters) <= 2 && !hasDigit(letters)
	})
}

const digits = "0123456789"

// pattern takes time in proportion to the text. isName spares a short word that has a digit.
func pattern(text, runID string, isName func(word string) bool) string {
	if len(runID) >= minRunID {
		text = strings.ReplaceAll(text, runID, "0")
	}
	p := patternWriter{out: make([]byte, 0, len(text)), isName: isName}
	for field := range strings.FieldsSeq(strings.ToValidUTF8(text, "\uFFFD")) {
		if len(p.out) > 0 {
			p.out = append(p.out, ' ')
		}
		p.field(field)
	}
	return string(p.out)
}

type patternWriter struct {
	out    []byte
	isName func(string) bool
}

// field writes text that has no white space.
func (p *patternWriter) field(text string) {
	for {
		before, after, found := strings.Cut(text, "@")
		if !found {
			break
		}
		user := trailing(before, isInAddress)
		host := strings.TrimRight(leading(after, isInAddress), ".")
		p.tokens(before[:len(before)-len(user)])
		if user != "" && strings.Contains(host, ".") {
			p.varies()
			text = after[len(host):]
			continue
		}
		p.tokens(user + "@")
		text = after
	}
	p.tokens(text)
}

// tokens looks at each run of letters, digits, hyphens and underscores.
func (p *patternWriter) tokens(text string) {
	eachPart(text, isInToken, p.keep, func(token string) {
		if isRandomCase(token) {
			p.varies()
			return
		}
		p.words(token)
	})
}

func (p *patternWriter) words(token string) {
	eachPart(token, isAlphanumeric, p.keep, func(word string) {
		if p.isID(word) {
			p.varies()
		} else {
			p.keep(word)
		}
	})
}

func (p *patternWriter) isID(word string) bool {
	const longestName, shortestID, uuidPart = 16, 8, 4
	if hasDigit(word) {
		return len(word) > longestName || p.continuesID() || isHex(word) && len(word) >= uuidPart || !p.isName(word)
	}
	if isHex(word) {
		return len(word) >= shortestID || len(word) == uuidPart && p.continuesID()
	}
	// As in cus_NffrFeUfNVq.
	upper, lower := countCases(word)
	return bytes.HasSuffix(p.out, []byte("_")) && len(word) >= shortestID && upper >= 3 && lower > 0
}

func (p *patternWriter) continuesID() bool { return bytes.HasSuffix(p.out, []byte(placeholder+"-")) }

func (p *patternWriter) keep(text string) { p.out = append(p.out, text...) }

// varies writes a placeholder. Dates, addresses, decimals and lists come to one, whatever their length or sign.
func (p *patternWriter) varies() {
	const joiners, longestJoin = " ,.:-_+/", 3
	tail := p.out[max(0, len(p.out)-longestJoin):]
	joined := p.out[:len(p.out)-len(tail)+len(bytes.TrimRight(tail, joiners))]
	if bytes.HasSuffix(joined, []byte(placeholder)) {
		p.out = joined
		return
	}
	unsigned, hasMinus := bytes.CutSuffix(p.out, []byte("-"))
	if hasMinus && (len(unsigned) == 0 || !isAlphanumeric(unsigned[len(unsigned)-1])) {
		p.out = unsigned
	}
	p.keep(placeholder)
}

// isRandomCase reports whether a token is long and changes case more than any name does.
func isRandomCase(token string) bool {
	const shortest = 16
	upper, lower := countCases(token)
	if len(token) < shortest || 6*lower < len(token) {
		return false
	}
	return 3*upper >= len(token) || 5*upper >= len(token) && hasDigit(token)
}

func countCases(text string) (upper, lower int) {
	for _, c := range []byte(text) {
		switch {
		case 'A' <= c && c <= 'Z':
			upper++
		case 'a' <= c && c <= 'z':
			lower++
		}
	}
	return upper, lower
}

// eachPart splits a text into the runs of bytes that are inside a class, and those between them.
func eachPart(text string, inside func(byte) bool, between, part func(string)) {
	for text != "" {
		next := leading(text, inside)
		if next != "" {
			part(next)
		} else {
			next = leading(text, func(c byte) bool { return !inside(c) })
			between(next)
		}
		text = text[len(next):]
	}
}

func leading(text string, inside func(byte) bool) string {
	end := 0
	for end < len(text) && inside(text[end]) {
		end++
	}
	return text[:end]
}

func trailing(text string, inside func(byte) bool) string {
	start := len(text)
	for start > 0 && inside(text[start-1]) {
		start--
	}
	return text[start:]
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func hasDigit(word string) bool {
	return len(leading(word, func(c byte) bool { return !isDigit(c) })) < len(word)
}

func isHex(word string) bool {
	isHexDigit := func(c byte) bool { return isDigit(c) || 'a' <= c && c <= 'f' || 'A' <= c && c <= 'F' }
	return len(leading(word, isHexDigit)) == len(word)
}

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || isDigit(c)
}

func isInToken(c byte) bool { return isAlphanumeric(c) || c == '-' || c == '_' }

func isInAddress(c byte) bool { return isInToken(c) || c == '.' || c == '+' }
