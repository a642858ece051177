package dictschema

import (
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// CheckKey returns a bad_request unless key suits a record.
func CheckKey(key string) error {
	if key == "" || len(key) > wire.MaxRecordKeyBytes {
		return wire.Errorf(wire.BadRequest, "a key must have 1 to %d bytes, not %d", wire.MaxRecordKeyBytes, len(key))
	}
	if !utf8.ValidString(key) {
		return wire.Errorf(wire.BadRequest, "the key is not valid UTF-8")
	}
	return nil
}

// KeyOf spells a value as a key or a reference to one, so that 7, 7.0 and "7" match. It is "" for
// what can be no key.
func KeyOf(value gjson.Result) string {
	switch value.Type {
	case gjson.String:
		return value.Str
	case gjson.Number:
		whole, fraction, _ := strings.Cut(value.Raw, ".")
		if strings.Trim(fraction, "0") == "" {
			return whole
		}
		return value.Raw
	case gjson.True, gjson.False:
		return value.Raw
	default:
		return ""
	}
}

var escapeKeyPart = strings.NewReplacer(`\`, `\\`, ":", `\:`)

// JoinKey makes one key of several columns, as in US:CA. A backslash goes before each colon or
// backslash within a part, so that different parts never give the same key. One part stays as it is.
func JoinKey(parts ...string) string {
	if len(parts) == 1 {
		return parts[0]
	}
	escaped := make([]string, len(parts))
	for i, part := range parts {
		escaped[i] = escapeKeyPart.Replace(part)
	}
	return strings.Join(escaped, ":")
}
