package wire

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestPackKeysAreApartFromEntryKeys(t *testing.T) {
	for key, want := range map[string]bool{
		"dag:log:a:pack": true, "dag:log:a:exec:pack": true, PackKey(strings.Repeat("p", MaxIDBytes)): true,
		"dag:log::pack": false, "dag:log:pack": false, "dag:log:a:pack:exec": false, "other:a:pack": false,
		PackKey(strings.Repeat("p", MaxIDBytes+1)): false,
	} {
		require.Equal(t, want, IsPackKey(key), key)
		_, isEntry := ParseKey(key)
		require.False(t, want && isEntry, key)
	}
}

func TestPackLinesAreCutAtTheFirstSpaceAfterTheKey(t *testing.T) {
	pack := strings.Join([]string{
		`"a b" {"x": "y z"}`, ``, "  \r", `"q\"\u00e9\\" {}` + "\r", `"two"  {}`, `"none"{}`, `"alone"`,
		`{"key":"a"}`, `"unended {}`, `"bad\x" {}`, "\"tab\t\" {}", `"last" 1`,
	}, "\n")
	unreadable := PackLine{Unreadable: true}
	require.Equal(t, []PackLine{
		{Key: "a b", Entry: `{"x": "y z"}`}, {Key: `q"é\`, Entry: "{}\r"}, {Key: "two", Entry: " {}"},
		{Key: "none"}, {Key: "alone"}, unreadable, unreadable, unreadable, unreadable, {Key: "last", Entry: "1"},
	}, slices.Collect(PackLines(pack)))
}

// FuzzPackLines compares the parser with encoding/json's reading of each line.
func FuzzPackLines(f *testing.F) {
	f.Add("\"dag:log:a:exec\" {\"status\":\"done\"}\n\"dag:log:a:n:000001\" {}\n")
	f.Add("\"\\ud83d\\ude00\\\"\" {}\r\n\n\"\\\n\"a\"b\" {}\nnull {}")
	f.Fuzz(func(t *testing.T, pack string) {
		lines := slices.DeleteFunc(strings.Split(pack, "\n"), func(s string) bool { return strings.TrimSpace(s) == "" })
		got := slices.Collect(PackLines(pack))
		require.Len(t, got, len(lines))
		for i, line := range lines {
			var key string
			decoder := json.NewDecoder(strings.NewReader(line))
			want := PackLine{Unreadable: true}
			if line[0] == '"' && decoder.Decode(&key) == nil {
				want = PackLine{Key: key}
				if rest := line[decoder.InputOffset():]; strings.HasPrefix(rest, " ") {
					want.Entry = rest[1:]
				}
			}
			if !utf8.ValidString(got[i].Key) {
				// Such bytes are kept, as in an announcement, where encoding/json replaces each.
				got[i].Key = string([]rune(got[i].Key))
			}
			require.Equal(t, want, got[i], "line %q", line)
		}
	})
}
