package wire

import (
	"bytes"
	"encoding/json"
	"iter"
	"math"
	"slices"
	"strconv"
)

// A member is one "name":value of a JSON object. Its parts are slices of that object.
type member struct{ name, value, whole []byte }

// members steps through a JSON object that is known to be valid, many times faster than a decoder
// that checks it again. Anything but an object has no members.
func members(object []byte) iter.Seq[member] {
	return func(yield func(member) bool) {
		rest := skipSpace(object)
		if len(rest) == 0 || rest[0] != '{' {
			return
		}
		for len(rest) > 0 && rest[0] != '}' {
			start := skipSpace(rest[1:])
			if len(start) == 0 || start[0] != '"' {
				return
			}
			name := start[:stringLen(start)]
			rest = skipSpace(start[len(name):])
			if len(rest) > 0 && rest[0] == ':' {
				rest = skipSpace(rest[1:])
			}
			n := valueLen(rest)
			if n == 0 || !yield(member{unquote(name), rest[:n:n], start[:len(start)-len(rest)+n]}) {
				return
			}
			rest = skipSpace(rest[n:])
		}
	}
}

// Fields yields the names and JSON values of an entry, which must be a valid JSON object, in order.
// Of a name that is given twice it yields only the last.
func Fields(entry []byte) iter.Seq2[string, json.RawMessage] {
	return func(yield func(string, json.RawMessage) bool) {
		all := slices.Collect(members(entry))
		last := make(map[string]int, len(all))
		for i, m := range all {
			last[string(m.name)] = i
		}
		for i, m := range all {
			if last[string(m.name)] == i && !yield(string(m.name), m.value) {
				return
			}
		}
	}
}

func skipSpace(b []byte) []byte {
	for len(b) > 0 && b[0] <= ' ' {
		b = b[1:]
	}
	return b
}

// unquote returns the text of a JSON string.
func unquote(quoted []byte) []byte {
	if len(quoted) >= 2 && bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var s string
	_ = json.Unmarshal(quoted, &s)
	return []byte(s)
}

// text reads a string. Null is empty, and any other value is its JSON.
func (m member) text() string {
	switch m.value[0] {
	case '"':
		return string(unquote(m.value))
	case 'n':
		return ""
	}
	return string(m.value)
}

func (m member) number() (int64, bool) { return number(m.value) }

// number reads a number, without its fraction.
func number(value []byte) (int64, bool) {
	if c := value[0]; c != '-' && (c < '0' || c > '9') {
		return 0, false
	}
	if n, ok := shortDigits(value); ok {
		return n, true
	}
	if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
		return n, true
	}
	if f, err := strconv.ParseFloat(string(value), 64); err == nil && math.Abs(f) < math.MaxInt64 {
		return int64(f), true
	}
	return 0, false
}

// shortDigits reads what nearly every number in an entry is, much sooner than strconv.
func shortDigits(text []byte) (n int64, ok bool) {
	const cannotOverflow = 18
	for _, c := range text {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = 10*n + int64(c-'0')
	}
	return n, len(text) <= cannotOverflow
}

func (m member) integer() int {
	n, _ := m.number()
	return int(n)
}

func (m member) isTrue() bool { return m.value[0] == 't' }

func optional[N int | int64](m member) *N {
	if n, ok := m.number(); ok {
		return new(N(n))
	}
	return nil
}

func mapOf[V any](m member, read func(member) V) (values map[string]V) {
	for inner := range members(m.value) {
		if values == nil {
			values = map[string]V{}
		}
		values[string(inner.name)] = read(inner)
	}
	return values
}
