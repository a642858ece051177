package commit

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func TestAKeyThatChangesBetweenRoundTripsIsReadAsItIsAfterwards(t *testing.T) {
	kv := testenv.StartValkey(t).Connect()
	const before, key, after = "dag:log:before:exec", "dag:log:a:exec", "dag:log:after:exec"
	write := func(key, value string) {
		command := kv.B().Set().Key(key).Value(value).Build()
		if value == "" {
			command = kv.B().Del().Key(key).Build()
		}
		require.NoError(t, kv.Do(t.Context(), command).Error())
	}
	padded := func(n int) string { return `{"pad":"` + strings.Repeat("x", n) + `"}` }
	long, longer := padded(2*headBytes), padded(3*headBytes)
	write(before, long)
	write(after, "{}")
	for name, c := range map[string]struct {
		was, becomes, reason string
		// trip is the round trip before which it changes.
		trip int
	}{
		"grows":   {long, longer, "", 3},
		"shrinks": {long, "{}", "", 3},
		"goes":    {long, "", wire.ReasonMissing, 3},
		"comes":   {"", "{}", "", 2},
	} {
		write(key, c.was)
		trips := 0
		feed := &Feed{config: Config{Valkey: func() (valkey.Client, error) {
			if trips++; trips == c.trip {
				write(key, c.becomes)
			}
			return kv, nil
		}}}
		items, _ := parseGroup([]*consumer.Message{{Data: []byte(`{"keys":["` + before + `","` + key + `","` + after + `"]}`)}})
		for next := 0; next < len(items); {
			n, _, err := feed.read(t.Context(), items[next:])
			require.NoError(t, err, name)
			next += n
		}
		require.Equal(t, c.reason, items[1].reason, name)
		require.Equal(t, []string{long, c.becomes, "{}"}, []string{items[0].Raw, items[1].Raw, items[2].Raw}, name)
	}
}
