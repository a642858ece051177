// Package jsondiff names the values in which two JSON documents differ, and joins two edits of one.
package jsondiff

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Between goes down through objects and arrays, and names each change by its path below path.
// From and To are JSON as it came, so numbers keep their digits. They are "" where there is no value.
func Between(path string, before, after []byte) []wire.FieldChange {
	if a, b, ok := both[map[string]json.RawMessage](before, after, '{'); ok {
		return betweenObjects(path, a, b)
	}
	if a, b, ok := both[[]json.RawMessage](before, after, '['); ok {
		return betweenArrays(path, a, b)
	}
	if same(before, after) {
		return nil
	}
	return []wire.FieldChange{{Field: path, From: string(before), To: string(after)}}
}

// BetweenRecords is Between for two objects. One that is empty text has no fields, so all of the other's are listed.
func BetweenRecords(before, after []byte) []wire.FieldChange {
	orEmpty := func(record []byte) []byte {
		if len(record) == 0 {
			return []byte("{}")
		}
		return record
	}
	return Between("", orEmpty(before), orEmpty(after))
}

// same tells null from no value.
func same(a, b []byte) bool { return (len(a) == 0) == (len(b) == 0) && wire.SameJSON(a, b) }

// both decodes two values if both start with this bracket.
func both[T any](before, after []byte, bracket byte) (a, b T, ok bool) {
	opens := func(text []byte) bool { return len(text) > 0 && text[0] == bracket }
	ok = opens(before) && opens(after) && json.Unmarshal(before, &a) == nil && json.Unmarshal(after, &b) == nil
	return a, b, ok
}

func betweenObjects(path string, a, b map[string]json.RawMessage) (changes []wire.FieldChange) {
	if path != "" {
		path += "."
	}
	either := maps.Clone(a)
	maps.Copy(either, b)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		changes = append(changes, Between(path+name, a[name], b[name])...)
	}
	return changes
}

func betweenArrays(path string, a, b []json.RawMessage) (changes []wire.FieldChange) {
	n := max(len(a), len(b))
	a = append(a, make([]json.RawMessage, n-len(a))...)
	b = append(b, make([]json.RawMessage, n-len(b))...)
	for i := range n {
		changes = append(changes, Between(path+"["+strconv.Itoa(i)+"]", a[i], b[i])...)
	}
	return changes
}

// Text shows a change to a person: name.en: "a" → "b".
func Text(change wire.FieldChange) string {
	return change.Field + ": " + cmp.Or(change.From, "(none)") + " → " + cmp.Or(change.To, "(none)")
}

// Lines is the Text of each change between two values.
func Lines(path string, before, after []byte) (lines []string) {
	for _, change := range Between(path, before, after) {
		lines = append(lines, Text(change))
	}
	return lines
}

// Excerpts cuts two texts to about n bytes each. Where their beginnings would look the same, both start
// shortly before the first byte in which they differ.
func Excerpts(before, after string, n int) (string, string) {
	shared := 0
	for shared < min(len(before), len(after)) && before[shared] == after[shared] {
		shared++
	}
	if max(len(before), len(after)) <= n || shared < n/2 {
		return wire.Clip(before, n), wire.Clip(after, n)
	}
	excerpt := func(text string) string { return "…" + strings.ToValidUTF8(wire.Clip(text[shared-n/4:], n), "") }
	return excerpt(before), excerpt(after)
}
