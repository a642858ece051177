package client

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestANodeIsWrittenAsEncodingJSONWould(t *testing.T) {
	for _, text := range []string{"", "plain <&>", "a\nb", `"`, `\`, "é", "\u2028\n", "\xff\x7f"} {
		for _, fields := range []*nodeFields{
			{Node: text},
			{7, text, wire.KindSub, wire.Failed, 1, new(int64(2)), text, text, 3, new(int64(-4))},
		} {
			want, err := wire.Encode(fields)
			require.NoError(t, err)
			require.Equal(t, string(want), string((&entry{node: fields}).appendJSON(nil)))
		}
	}
}
