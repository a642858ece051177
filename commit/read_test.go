package commit

import (
	"errors"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

func TestAKeyThatChangesBetweenRoundTripsIsReadWhole(t *testing.T) {
	server := testenv.StartValkey(t)
	kv, err := valkeyconn.New(server.URL, valkeyconn.Credentials{}, zerolog.Nop())
	require.NoError(t, err)
	defer kv.Close()
	const before, key, after = "dag:log:before:exec", "dag:log:a:exec", "dag:log:after:exec"
	write := func(key, value string) {
		if server.Command("DEL", key); value != "" {
			server.Command("SET", key, value)
		}
	}
	long, longer := strings.Repeat("a", 2*headBytes), strings.Repeat("b", 3*headBytes)
	write(before, long)
	write(after, "{}")

	// read changes the key before one round trip, and reports whether there were that many.
	read := func(feed *Feed, was, becomes string, trip int) (changed bool) {
		write(key, was)
		feed.config.Valkey = func() (valkey.Client, error) {
			if trip--; trip == 0 {
				write(key, becomes)
			}
			return kv.Client()
		}
		items, _ := parseGroup([]*consumer.Message{{Data: []byte(`{"keys":["` + before + `","` + key + `","` + after + `"]}`)}})
		for next := 0; next < len(items); {
			n, _, err := feed.read(t.Context(), items[next:])
			require.NoError(t, err)
			next += n
		}
		require.Equal(t, []string{long, "{}"}, []string{items[0].Raw, items[2].Raw})
		require.Contains(t, []string{was, becomes}, items[1].Raw)
		require.Equal(t, map[bool]string{true: wire.ReasonMissing}[items[1].Raw == ""], items[1].reason)
		return trip <= 0
	}
	refused := func() (valkey.Client, error) { return nil, errors.New("refused") }
	for _, bounded := range []func() (valkey.Client, error){kv.Bounded, refused} {
		for _, usualSize := range []int64{0, wire.MaxEntrySize} {
			for _, change := range [][2]string{{long, longer}, {long, "{}"}, {long, ""}, {"", "{}"}, {"", long}} {
				for trip, more := 1, true; more; trip++ {
					feed := &Feed{config: Config{Bounded: bounded, CloseBounded: kv.CloseBounded}}
					feed.usualSize.Store(usualSize)
					more = read(feed, change[0], change[1], trip)
				}
			}
		}
	}
}

func TestAFailureFreesTheConnectionsThatWatchesLeftIdle(t *testing.T) {
	server := testenv.StartValkey(t)
	kv, err := valkeyconn.New(server.URL+"?client_name=watcher", valkeyconn.Credentials{}, zerolog.Nop())
	require.NoError(t, err)
	defer kv.Close()
	usual := server.Connect()
	feed := &Feed{config: Config{Valkey: func() (valkey.Client, error) { return usual, nil }, Bounded: kv.Bounded, CloseBounded: kv.CloseBounded}}
	feed.watching.on = true
	server.Command("SET", "key", "{}")
	first, second := &item{name: "key"}, &item{name: "key"}
	require.Empty(t, feed.readWatched(t.Context(), []*item{first}))
	require.Empty(t, feed.readWatched(t.Context(), []*item{second}))
	require.True(t, feed.deleteWatched(t.Context(), first.watch, nil))
	require.Contains(t, server.Command("CLIENT", "LIST"), "name=watcher")

	server.Command("ACL", "SETUSER", "default", "-exec")
	require.False(t, feed.deleteWatched(t.Context(), second.watch, []string{"key"}))
	require.Equal(t, "{}", server.Command("GET", "key"))
	require.False(t, feed.watching.on)
	testenv.Eventually(t, func() error {
		if clients := server.Command("CLIENT", "LIST"); strings.Contains(clients, "name=watcher") {
			return errors.New(clients)
		}
		return nil
	})
}
