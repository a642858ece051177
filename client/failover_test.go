package client

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestRecorderFollowsAFailoverBehindOneAddress(t *testing.T) {
	r := newRecorderRig(t)
	pair := testenv.StartValkeyPair(t, r.valkey)
	recorder := r.recorder(RecorderConfig{Valkey: valkey.ClientOption{InitAddress: []string{pair.Addr}}})
	for _, id := range []string{"before", "after"} {
		recorder.Start("w.js", RunOptions{ID: id}).Close(nil)
		r.flush(recorder)
		require.Contains(t, pair.Primary.Command("GET", wire.RunKey(id).String()), `"done"`)
		pair.FailOver()
	}
	require.Zero(t, recorder.Stats().Dropped)
}

func TestDictReaderLeavesADemotedPrimaryThatHasGrownStale(t *testing.T) {
	pair := testenv.StartValkeyPair(t, testenv.StartValkey(t))
	const key = "dict:b:d:en:k"
	pair.Primary.Command("SET", key, `"old"`)
	kv, err := valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{pair.Addr}, DisableCache: true, DisableRetry: true, PipelineMultiplex: 2,
	})
	require.NoError(t, err)
	defer kv.Close()
	reader := NewDictReader(kv, wire.Definition{Bundle: "b", Name: "d"})
	// So many reads use each of the four connections.
	allRead := func(want string) error {
		for range 50 {
			record, err := reader.Get(t.Context(), "en", "k")
			require.NoError(t, err)
			if string(record) != want {
				return fmt.Errorf("read %s", record)
			}
		}
		return nil
	}
	require.NoError(t, allRead(`"old"`))
	pair.FailOverApart()
	pair.Primary.Command("SET", key, `"new"`)
	testenv.Eventually(t, func() error { return allRead(`"new"`) })
}

func TestDictReaderKeepsAClientThatIsMeantForAReplica(t *testing.T) {
	replica := testenv.StartValkey(t)
	replica.Command("SET", "dict:b:d:en:k", "{}")
	replica.Command("REPLICAOF", "127.0.0.1", "0")
	reader := NewDictReader(replica.Connect(), wire.Definition{Bundle: "b", Name: "d"})
	reader.failover.checked.Store(-int64(roleCheckEvery))
	_, err := reader.GetMany(t.Context(), "en", "k")
	require.NoError(t, err)
	stats := replica.Command("INFO", "commandstats")
	require.Contains(t, stats, "cmdstat_role:calls=2,")
	require.NotContains(t, stats, "cmdstat_quit")
}
