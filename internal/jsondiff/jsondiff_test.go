package jsondiff

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChangesAreNamedByPath(t *testing.T) {
	before := `{"name":{"en":"a","ru":"\u0431"},"n":9007199254740992,"tags":["x"],"gone":null,"kind":{}}`
	after := `{"tags":["x","y"],"n":9007199254740993,"name":{"ru":"б","en":"b"},"kind":[]}`
	require.Equal(t, []string{
		"gone: null → (none)", "kind: {} → []", "n: 9007199254740992 → 9007199254740993",
		`name.en: "a" → "b"`, `tags[1]: (none) → "y"`,
	}, Lines("", []byte(before), []byte(after)))
	require.Equal(t, []string{"result: (none) → 1"}, Lines("result", nil, []byte("1")))
	require.Empty(t, Lines("result", nil, nil))
}

func TestMergeKeepsBothEdits(t *testing.T) {
	for _, c := range []struct {
		original, mine, theirs, want string
		clashes                      bool
	}{
		{`{"a":1,"b":1}`, `{"b":1, "a":2}`, `{"a":1,"b":3,"c":9007199254740993}`, `{"b":3,"a":2,"c":9007199254740993}`, false},
		{`{"o":{"a":1,"b":1}}`, `{"o":{"a":null,"b":1}}`, `{"o":{"a":1}}`, `{"o":{"a":null}}`, false},
		{``, `{"a":1}`, `{"b":1}`, `{"a":1,"b":1}`, false},
		{`{"a":1,"b":1}`, `{"a":2,"b":1}`, `{"a":3,"b":3}`, `{"a":2,"b":3}`, true},
		{`{"a":1,"b":1}`, `{"b":1}`, `{"a":3,"b":3}`, `{"b":3}`, true},
		{`{"a":[1,1]}`, `{"a":[2,1]}`, `{"a":[1,2]}`, `{"a":[2,1]}`, true},
		{`{"a":1}`, ``, `{"a":2}`, ``, true},
	} {
		merged, clashes := Merge([]byte(c.original), []byte(c.mine), []byte(c.theirs))
		require.Equal(t, c.want, string(merged))
		require.Equal(t, c.clashes, clashes, c)
	}
}
