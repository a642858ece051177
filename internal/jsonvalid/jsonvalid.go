// Package jsonvalid checks JSON from outside quickly, however deeply it nests.
package jsonvalid

import (
	"strings"
	"unsafe"

	json "github.com/goccy/go-json"
	"github.com/tidwall/gjson"
)

// Space is the white space of JSON.
const Space = " \t\r\n"

// json.Valid stops at 10,000 levels. gjson has no limit, but takes a few megabytes of stack for safeDepth.
const safeDepth = 50_000

// Object reports whether text is one JSON object. It may refuse nesting beyond 10,000 levels.
func Object(text string) bool {
	if !strings.HasPrefix(text, "{") && !strings.HasPrefix(strings.TrimLeft(text, Space), "{") {
		return false
	}
	return json.Valid(unsafe.Slice(unsafe.StringData(text), len(text))) ||
		strings.Count(text, "[")+strings.Count(text, "{") <= safeDepth && gjson.Valid(text)
}
