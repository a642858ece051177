package bus

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

func openLimited(t *testing.T, changes ...func(*server.Options)) *Bus {
	t.Parallel()
	b, err := Open(Config{URL: testenv.StartNATS(t, changes...).URL, Replicas: 1}, zerolog.Nop())
	require.NoError(t, err)
	t.Cleanup(b.Close)
	testenv.Eventually(t, b.Err)
	return b
}

func TestStreamsFitTheAccount(t *testing.T) {
	const mib = 1 << 20
	// The bounds are those of the triggers, the dictionaries and two partitions of the log.
	for limits, want := range map[string][]int64{
		"max_file: -1":                                 {-1, -1, 1024 * mib, 1024 * mib},
		"max_file: 512MB":                              {-1, -1, 128 * mib, 96 * mib},
		"disk_max_stream_bytes: 500MB":                 {-1, -1, 500 * mib, 500 * mib},
		"max_bytes_required: true":                     {64 * mib, 1024 * mib, 1024 * mib, 1024 * mib},
		"max_bytes_required: true, max_file: 1088MB":   {64 * mib, 256 * mib, 192 * mib, 144 * mib},
		"max_bytes_required: true, max_file: 16777216": {4 * mib, 4 * mib, 4 * mib, 4 * mib},
	} {
		t.Run(limits, func(t *testing.T) {
			b := openLimited(t, testenv.LimitAccount(t, limits))
			var got []int64
			for _, declared := range []jetstream.StreamConfig{TriggerStream(), DictStream(), LogStream(0), LogStream(1)} {
				stream, err := b.EnsureStream(t.Context(), declared)
				require.NoError(t, err)
				got = append(got, stream.CachedInfo().Config.MaxBytes)
			}
			require.Equal(t, want, got)
		})
	}
}

func TestAConsumerTakesTheLowestLimitOnPendingMessages(t *testing.T) {
	b := openLimited(t, testenv.LimitAccount(t, "max_ack_pending: 300"), func(o *server.Options) {
		o.JetStreamLimits.MaxAckPending = 5000
	})
	stream, err := b.EnsureStream(t.Context(), TriggerStream())
	require.NoError(t, err)
	pull, err := PutConsumer(t.Context(), stream, jetstream.ConsumerConfig{Durable: "c", MaxAckPending: 65536})
	require.NoError(t, err)
	require.Equal(t, 300, pull.CachedInfo().Config.MaxAckPending)
}

func TestABoundedCommandStreamRefusesRatherThanDrops(t *testing.T) {
	b := openEmbedded(t)
	byHand := DictStream()
	byHand.MaxBytes, byHand.Discard = 1000, jetstream.DiscardOld
	_, err := b.JetStream.CreateStream(t.Context(), byHand)
	require.NoError(t, err)
	require.NoError(t, b.CompleteStream(t.Context(), DictStream()))
	body := []byte(strings.Repeat("x", 600))
	_, err = b.JetStream.Publish(t.Context(), byHand.Subjects[0], body)
	require.NoError(t, err)
	_, err = b.JetStream.Publish(t.Context(), byHand.Subjects[0], body)
	require.ErrorContains(t, err, "maximum bytes exceeded")
}
