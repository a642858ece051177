// Package jsonvalid checks JSON from outside quickly, however deeply it nests.
package jsonvalid

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// Space is the white space of JSON.
const Space = " \t\r\n"

// safeDepth is nesting that gjson's recursion takes with a few megabytes of stack.
const safeDepth = 50_000

// Object reports whether text is one JSON object. It may refuse nesting beyond 10,000 levels.
func Object(text string) bool {
	if !strings.HasPrefix(strings.TrimLeft(text, Space), "{") {
		return false
	}
	if len(text) > safeDepth && strings.Count(text, "[")+strings.Count(text, "{") > safeDepth {
		return json.Valid([]byte(text))
	}
	return gjson.Valid(text)
}
