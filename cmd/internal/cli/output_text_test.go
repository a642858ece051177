package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSpansRoundTheirSeconds(t *testing.T) {
	for ms, want := range map[int64]string{
		999: "999ms", 1004: "1.00s", 2499: "2.50s", 12_370: "12.4s", 61_000: "1m01s", 7_260_000: "2h01m", 90_000_000: "1d01h",
	} {
		require.Equal(t, want, spanText(ms))
	}
}
