package bus

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestTheEmbeddedServerSyncsEveryMessage(t *testing.T) {
	require.True(t, openEmbedded(t).embedded.current.Load().JetStreamConfig().SyncAlways)
}

// flood makes the stream FLOOD, and returns when the server has accepted so many messages for it.
func flood(t *testing.T, b *Bus, messages int) {
	testenv.Eventually(t, func() error {
		_, err := b.EnsureStream(t.Context(), jetstream.StreamConfig{Name: "FLOOD", NoAck: true})
		return err
	})
	nc := testenv.Connect(t, b.EmbeddedURL())
	for range messages {
		require.NoError(t, nc.Publish("FLOOD", nil))
	}
	require.NoError(t, nc.FlushTimeout(testenv.Patience))
}

func TestTheEmbeddedServerStoresWhatItHasAcceptedBeforeItStops(t *testing.T) {
	const messages = 200
	b := openEmbedded(t)
	flood(t, b, messages)
	b.Close()
	b, err := Open(b.config, zerolog.Nop())
	require.NoError(t, err)
	defer b.Close()
	stream, err := b.JetStream.Stream(t.Context(), "FLOOD")
	require.NoError(t, err)
	require.EqualValues(t, messages, stream.CachedInfo().State.Msgs)
}

func TestMessagesThatTheEmbeddedServerDropsAreNoticed(t *testing.T) {
	b := openEmbedded(t)
	b.embedded.options.StreamMaxBufferedMsgs = 1
	b.embedded.stop()
	require.NoError(t, b.embedded.start())
	require.False(t, b.Overran("FLOOD"))
	flood(t, b, 2000)
	require.True(t, b.Overran("FLOOD"))
	require.False(t, b.Overran("FLOOD"))
}
