package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// risingCountry is the i-th change of one record. Any change that overtook another would make it stale.
func risingCountry(i int) wire.Change {
	return wire.Change{Key: "XX", Version: new(int64(i + 1)), Data: fmt.Appendf(nil, `{"name":"%050000d"}`, i)}
}

func TestChangeWriterSplitsInOrderAndIsolatesBadChanges(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	changes := []wire.Change{
		{Key: "broken", Data: []byte(`{"name":`)},
		{Key: "huge", Data: fmt.Appendf(nil, `{"name":%q}`, strings.Repeat("x", int(r.NC.MaxPayload())))},
		{Key: "nameless", Data: []byte(`{}`)},
		{Key: "large", Data: fmt.Appendf(nil, `{"name":%q}`, strings.Repeat("x", int(r.NC.MaxPayload())-200))},
	}
	for i := range 100 {
		changes = append(changes, risingCountry(i))
	}
	outcome, err := r.Client.ChangeRecords(r.Ctx(), spaceCountries, changes...)
	require.NoError(t, err)
	require.Equal(t, []int{101, 0, 3}, []int{outcome.Applied, outcome.Stale, outcome.FailedCount})
	for i, failure := range outcome.Failed {
		require.Equal(t, changes[i].Key, failure.Key)
	}

	_, err = r.Client.ChangeRecords(r.Ctx(), wire.DictionaryID{Bundle: "space", Dictionary: "rockets"}, risingCountry(0))
	require.True(t, wire.HasCode(err, wire.NotFound), err)
}

func TestChangeWriterOutlivesTheWorker(t *testing.T) {
	t.Parallel()
	r := startSpaceRig(t)
	w := r.Client.NewChangeWriter(spaceCountries)
	defer w.Close()
	w.Timeout = testenv.Patience
	for i := range 60 {
		if i == 32 {
			r.Worker.Kill()
			r.Start()
		}
		require.NoError(t, w.Write(t.Context(), risingCountry(i)))
	}
	outcome, err := w.Flush(t.Context())
	require.NoError(t, err)
	require.Equal(t, []int{60, 0, 0}, []int{outcome.Applied, outcome.Stale, outcome.FailedCount})
}

func TestChangeWriterSaysQueuedWithoutAWorker(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.UseNATS(testenv.StartNATS(t).URL)
	r.Start()
	loadSpace(r)
	r.Stop()
	// On a starved machine the stream's own confirmation may be late too.
	testenv.Eventually(t, func() error {
		w := r.Client.NewChangeWriter(spaceCountries)
		defer w.Close()
		w.Timeout = 1500 * time.Millisecond
		require.NoError(t, w.Write(t.Context(), wire.Change{Key: "RU", Delete: true}))
		if _, err := w.Flush(t.Context()); !errors.Is(err, client.ErrQueued) {
			return fmt.Errorf("not queued: %w", err)
		}
		return nil
	})

	r.Start()
	testenv.Eventually(t, func() error {
		if spaceValue(r, "countries:en:RU") != "" {
			return errors.New("RU is still there")
		}
		return nil
	})
}

func TestDictReaderOnACluster(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	node := testenv.StartValkeyCluster(t, 3)[0]
	r.ValkeyURL, r.KV = node.URL, node.Connect()
	r.Start()
	loadSpace(r)
	dictionary, err := r.Client.Dictionary(r.Ctx(), wire.DictionaryID{Bundle: "space", Dictionary: "spacecraft"})
	require.NoError(t, err)
	reader := client.NewDictReader(r.KV, dictionary.Definition)

	for locale, want := range map[string]string{"en": "Russia", "EN_gb": "Russia", "de": "Россия"} {
		iss, err := reader.Get(r.Ctx(), locale, "ISS")
		require.NoError(t, err)
		require.Equal(t, want, iss.Label("country"), locale)
	}
	_, err = reader.Get(r.Ctx(), "en", "MIR")
	require.True(t, wire.HasCode(err, wire.NotFound), err)

	keys := append(make([]string, 1500), "SPUTNIK-1", "MIR", "ISS", "ISS")
	records, err := reader.GetMany(r.Ctx(), "en", keys...)
	require.NoError(t, err)
	require.Len(t, records, len(keys))
	records = records[1500:]
	require.Equal(t, []string{"SU", "Kazakhstan"}, []string{records[0].Label("country"), records[0].Label("launch.country")})
	require.Nil(t, records[1])
	require.Equal(t, []string{"United States", "Japan", "Canada"}, records[2].Labels("partners"))
	require.Equal(t, "ISS", records[3].Key())

	dictionary.Fallback = new(false)
	_, err = client.NewDictReader(r.KV, dictionary.Definition).Get(r.Ctx(), "de", "ISS")
	require.ErrorContains(t, err, "no locale de")
}
