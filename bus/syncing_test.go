package bus

import (
	"reflect"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

// fileStoreSettings looks inside the server, which shows a stream's settings in no other way.
func fileStoreSettings(b *Bus, stream string) (syncs, defersWrites bool) {
	streams := reflect.ValueOf(b.embedded.current.Load().GlobalAccount()).Elem().FieldByName("js").Elem().FieldByName("streams")
	config := streams.MapIndex(reflect.ValueOf(stream)).Elem().FieldByName("store").Elem().Elem().FieldByName("fcfg")
	return config.FieldByName("SyncAlways").Bool(), config.FieldByName("AsyncFlush").Bool()
}

func TestEmbeddedSyncsCommandsButNotTheLogOrTheLease(t *testing.T) {
	config := Config{Listen: "127.0.0.1:0", Dir: t.TempDir(), Replicas: 1}
	// The first round creates the streams, and the others recover them side by side.
	for range 5 {
		b, err := Open(config, zerolog.Nop())
		require.NoError(t, err)
		for _, declared := range []jetstream.StreamConfig{LogStream(0), TriggerStream(), LogStream(1), DictStream(), {Name: LeaseStream}} {
			_, err := b.EnsureStream(t.Context(), declared)
			require.NoError(t, err)
			syncs, defersWrites := fileStoreSettings(b, declared.Name)
			require.Equal(t, declared.Name == wire.StreamTriggers || declared.Name == wire.StreamDict, syncs, declared.Name)
			require.False(t, defersWrites, declared.Name)
		}
		b.Close()
	}
}
