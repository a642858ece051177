package wire

import (
	"bytes"
	"encoding/json"
	"reflect"
	"unicode/utf8"
)

// SameJSON reports whether two valid JSON texts hold the same value. Spacing, the order of an
// object's fields and the escapes in a string make no difference, and an empty text stands for null.
// Numbers are compared digit by digit, so 1 differs from 1.0 and no large id is rounded.
func SameJSON(a, b []byte) bool {
	return bytes.Equal(a, b) || reflect.DeepEqual(decodeValue(a), decodeValue(b))
}

func decodeValue(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // Only an empty text fails, and leaves nil as null does.
	return value
}

// AppendJSONString appends s as a JSON string, leaving <, > and & as they are.
func AppendJSONString(dst []byte, s string) []byte {
	if needsEscapes(s) {
		quoted, _ := Encode(s) // A string always encodes.
		return append(dst, quoted...)
	}
	return append(append(append(dst, '"'), s...), '"')
}

func needsEscapes(s string) bool {
	var allBits byte
	for _, c := range []byte(s) {
		if c < ' ' || c == '"' || c == '\\' {
			return true
		}
		allBits |= c
	}
	return allBits >= utf8.RuneSelf && !utf8.ValidString(s)
}
