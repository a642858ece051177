package mask

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Restore undoes masking in JSON that someone has read, edited and sent back: each field that still reads
// "[masked]" gets its value from stored, as does a string with a masked part if the rest of it is unchanged. Both
// must be valid JSON, but stored may be empty. The error is a bad_request that names a field for which stored
// has no value.
//
// It takes no Masker, so that its result does not depend on which names were hidden at the time of reading.
func Restore(edited, stored []byte) ([]byte, error) {
	return restore(nil, edited, stored, "", 0)
}

// maxRestoreDepth keeps the work within a small multiple of the text's size.
const maxRestoreDepth = 64

func restore(out, edited, stored []byte, path string, depth int) ([]byte, error) {
	if !mayHoldText(edited) {
		return append(out, edited...), nil
	}
	if depth > maxRestoreDepth {
		return nil, wire.Errorf(wire.BadRequest, "%q is more than %d levels deep; give the real value", Text, maxRestoreDepth)
	}
	editedParts, copied := parts(edited), 0
	counterparts := pairFields
	isArray := bytes.HasPrefix(bytes.TrimSpace(edited), []byte("["))
	if isArray {
		counterparts = pairElements
	}
	for i, was := range counterparts(edited, editedParts, stored) {
		p := editedParts[i]
		value, below := edited[p.start:p.end], path+"."+p.name
		if isArray {
			below = path + "[" + strconv.Itoa(i) + "]"
		}
		out, copied = append(out, edited[copied:p.start]...), p.end
		var err error
		switch {
		case maskedParts(p.name) != nil:
			err = noStoredValue(below)
		case hasMaskedPart(value):
			if was == nil || !textReadsAs(unquote(value), unquote(was)) {
				err = wire.Errorf(wire.BadRequest, "%s holds %q, but the rest of its text is not what is stored; give the whole text",
					wire.Clip(strings.TrimPrefix(below, "."), 200), Text)
			}
			out = append(out, was...)
		case isArray || !isText(value):
			out, err = restore(out, value, was, below, depth+1)
		case was == nil:
			err = noStoredValue(below)
		default:
			out = append(out, was...)
		}
		if err != nil {
			return nil, err
		}
	}
	return append(out, edited[copied:]...), nil
}

func noStoredValue(path string) error {
	return wire.Errorf(wire.BadRequest, "%s is %q, but there is no stored value that it can stand for; give the real value",
		wire.Clip(strings.TrimPrefix(path, "."), 200), Text)
}

// maskedPart finds what InText leaves of a URL's password, or of a value with its name.
var maskedPart = regexp.MustCompile(
	`:\[masked\]@|(?:\\+u[0-9a-fA-F]{4}|\\+[nrt])?([\w-]+)[\\"' ]*[=:](?:[\\"'\s]|\\[nrt])*(?:\[?(?:Bearer|Basic) )?\[masked\](@?)`)

// maskedParts looks through escapes as InText does. A part that it missed would be stored in place of its secret.
func maskedParts(text string) [][]string {
	return maskedPart.FindAllStringSubmatch(string(unescapeASCII([]byte(text))), -1)
}

func hasMaskedPart(value []byte) bool { return value[0] == '"' && maskedParts(unquote(value)) != nil }

// textReadsAs reports whether InText could have made read out of stored, with the names that read shows as hidden.
func textReadsAs(read, stored string) bool {
	before, _, isMasked := strings.Cut(read, Text)
	if read == stored || !isMasked || !strings.HasPrefix(stored, before) {
		return read == stored
	}
	// A Masker without a name would not hide a URL's password either. No text has this one before a value.
	names := []string{"."}
	for _, found := range maskedParts(read) {
		if name, isUser := found[1], found[2] != ""; !isUser {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	m, err := New(slices.Compact(names)...)
	return err == nil && string(m.InText([]byte(stored))) == read
}

// mayHoldText is false only if no string in the JSON holds Text, however it is escaped.
func mayHoldText(text []byte) bool {
	if bytes.Contains(text, []byte(Text)) {
		return true
	}
	return bytes.Contains(text, []byte(`\u00`)) && bytes.Contains(unescapeASCII(text), []byte(Text))
}

var asciiEscape = regexp.MustCompile(`\\u00[0-7][0-9a-fA-F]`)

func unescapeASCII(text []byte) []byte {
	return asciiEscape.ReplaceAllFunc(text, func(escape []byte) []byte {
		return []byte(unquote(fmt.Appendf(nil, `"%s"`, escape)))
	})
}

func isText(value []byte) bool { return value[0] == '"' && unquote(value) == Text }

// pairFields returns, for each field of an edited object, the stored value under its name or nil.
func pairFields(_ []byte, fields []part, stored []byte) [][]byte {
	byName := maps.Collect(wire.Fields(stored))
	paired := make([][]byte, len(fields))
	for i, field := range fields {
		paired[i] = byName[field.name]
	}
	return paired
}

// pairElements returns, for each element of an edited array, the stored element that it was read from or nil.
// Elements may have moved, so one is known by the values that were not masked. One that was changed as well
// is known by its position, but only if no other was changed or moved: a wrong guess would send one
// server's password to another.
func pairElements(edited []byte, elements []part, stored []byte) [][]byte {
	paired := make([][]byte, len(elements))
	var candidates [][]byte
	if bytes.HasPrefix(bytes.TrimSpace(stored), []byte("[")) {
		for _, p := range parts(stored) {
			candidates = append(candidates, stored[p.start:p.end])
		}
	}
	decoded := make([]any, len(candidates))
	for i, candidate := range candidates {
		decoded[i] = decode(candidate)
	}
	sameLength := len(candidates) == len(elements)
	var notInPlace []int
	for i, p := range elements {
		value := edited[p.start:p.end]
		read := decode(value)
		if sameLength && readsAs(read, decoded[i]) {
			paired[i] = candidates[i]
			continue
		}
		notInPlace = append(notInPlace, i)
		if mayHoldText(value) {
			paired[i] = onlyMatch(read, decoded, candidates)
		}
	}
	if sameLength && len(notInPlace) == 1 && paired[notInPlace[0]] == nil {
		paired[notInPlace[0]] = candidates[notInPlace[0]]
	}
	return paired
}

// onlyMatch returns the one candidate that reads as read does, or nil if there are none or several.
func onlyMatch(read any, decoded []any, candidates [][]byte) []byte {
	matches := func(stored any) bool { return readsAs(read, stored) }
	first := slices.IndexFunc(decoded, matches)
	if first < 0 || slices.ContainsFunc(decoded[first+1:], matches) {
		return nil
	}
	return candidates[first]
}

func decode(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// readsAs reports whether masking could have made read out of stored.
func readsAs(read, stored any) bool {
	switch r := read.(type) {
	case map[string]any:
		s, ok := stored.(map[string]any)
		return ok && maps.EqualFunc(r, s, func(r, s any) bool { return r == Text || readsAs(r, s) })
	case []any:
		s, ok := stored.([]any)
		return ok && slices.EqualFunc(r, s, readsAs)
	case string:
		s, ok := stored.(string)
		return ok && textReadsAs(r, s)
	}
	return read == stored
}
