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
