package bus

import (
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

func openEmbedded(t *testing.T) *Bus {
	t.Parallel()
	b, err := Open(Config{Listen: "127.0.0.1:0", Dir: t.TempDir(), Replicas: 1}, zerolog.Nop())
	require.NoError(t, err)
	t.Cleanup(b.Close)
	return b
}

func TestADeletedStreamIsNotMadeAgainAtOnce(t *testing.T) {
	b := openEmbedded(t)
	declared := LogStream(0)
	ensure := func() error {
		_, err := b.EnsureStream(t.Context(), declared)
		return err
	}
	require.NoError(t, ensure())
	for range 2 {
		require.NoError(t, b.JetStream.DeleteStream(t.Context(), declared.Name))
		require.ErrorIs(t, ensure(), errJustDeleted)
		testenv.Eventually(t, ensure)
		_, err := b.JetStream.Publish(t.Context(), declared.Subjects[0], nil)
		require.NoError(t, err)
	}
}
