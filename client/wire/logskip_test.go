package wire

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireSameEnd compares valueLen with encoding/json, wherever that finds a value before a comma.
func requireSameEnd(t *testing.T, text []byte) {
	got := valueLen(text)
	require.LessOrEqual(t, got, len(text))
	var value json.RawMessage
	if json.NewDecoder(bytes.NewReader(text)).Decode(&value) != nil {
		return
	}
	if rest, first := bytes.CutPrefix(text, value); first && bytes.HasPrefix(rest, []byte(",")) {
		require.Equal(t, len(value), got, "%s", text)
	}
}

func TestAValueEndsWhereEncodingJSONSaysAtEveryAlignment(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[dice.IntN(len(from))] }
	var value func(depth int) string
	value = func(depth int) string {
		var parts []string
		for range dice.IntN(5) {
			parts = append(parts, pick(`\"`, `\\`, "}", "]", "{", "[", "é", "\xfd\xdb", ", ", "plain text"))
		}
		text := `"` + strings.Join(parts, "") + `"`
		if depth == 0 {
			return pick(text, "1", "-2.5e3", "null", "[]", "{}")
		}
		inner := value(dice.IntN(depth))
		return pick("["+inner+" ,"+value(depth-1)+"]", "{"+text+":"+inner+"}", "[["+inner+"]]")
	}
	for range 20_000 {
		text := value(dice.IntN(6))
		require.True(t, json.Valid([]byte(text)))
		requireSameEnd(t, []byte(text+`,"next":[{"a":"]}"}]}`))
	}
}

func FuzzValueLen(f *testing.F) {
	f.Add([]byte(`{"a":[1,{"b":"x\\\"}]\\\\"}],"long enough":"for several words"},1`))
	f.Fuzz(requireSameEnd)
}
