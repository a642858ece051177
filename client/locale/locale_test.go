package locale

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChain(t *testing.T) {
	require.Equal(t, []string{"zh-Hant-TW", "zh-Hant", "zh", "en"}, Chain("zh-Hant-TW", "en"))
}
