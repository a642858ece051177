package bus

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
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

func TestAStreamGainsWhatItLacksAndKeepsWhatWasTuned(t *testing.T) {
	b := openEmbedded(t)
	stream, err := b.JetStream.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "OLD", Subjects: []string{"old.a", "wide.*", "operators.own"},
		MaxAge: time.Hour, MaxBytes: 5 << 20, Compression: jetstream.S2Compression,
	})
	require.NoError(t, err)
	want := stream.CachedInfo().Config
	want.Subjects = append(want.Subjects, "old.b")
	declared := jetstream.StreamConfig{Name: "OLD", Subjects: []string{"old.a", "old.b", "wide.c"}}
	for range 2 {
		require.NoError(t, b.CompleteStream(t.Context(), declared))
		info, err := stream.Info(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, info.Config)
	}

	_, err = b.JetStream.CreateStream(t.Context(), jetstream.StreamConfig{Name: "OTHER", Subjects: []string{"taken"}})
	require.NoError(t, err)
	declared.Subjects = []string{"taken"}
	require.ErrorContains(t, b.CompleteStream(t.Context(), declared), "needs the subjects old.a,wide.*,operators.own,old.b,taken")
}
