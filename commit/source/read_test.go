package source

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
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
	read := func(s *Source, was, becomes string, trip int) (changed bool) {
		write(key, was)
		s.config.Client = func() (valkey.Client, error) {
			if trip--; trip == 0 {
				write(key, becomes)
			}
			return kv.Client()
		}
		values := []Value{{Key: before}, {Key: key}, {Key: after}}
		for next := 0; next < len(values); {
			n, _, err := s.readLeading(t.Context(), values[next:], batchBytes)
			require.NoError(t, err)
			next += n
		}
		require.Equal(t, []string{long, "{}"}, []string{values[0].Raw, values[2].Raw})
		require.Contains(t, []string{was, becomes}, values[1].Raw)
		require.Equal(t, map[bool]string{true: wire.ReasonMissing}[values[1].Raw == ""], values[1].Reason)
		return trip <= 0
	}
	refused := func() (valkey.Client, error) { return nil, errors.New("refused") }
	for _, bounded := range []func() (valkey.Client, error){kv.Bounded, refused} {
		for _, usualSize := range []int64{0, wire.MaxEntrySize} {
			for _, change := range [][2]string{{long, longer}, {long, "{}"}, {long, ""}, {"", "{}"}, {"", long}} {
				for trip, more := 1, true; more; trip++ {
					s := &Source{config: Config{Bounded: bounded, CloseBounded: kv.CloseBounded}}
					s.usualSize.Store(usualSize)
					more = read(s, change[0], change[1], trip)
				}
			}
		}
	}
}

func TestABatchHoldsNoMoreThanItsBoundAndOneValue(t *testing.T) {
	server := testenv.StartValkey(t)
	kv := server.Connect()
	s := New(Config{Client: func() (valkey.Client, error) { return kv, nil }})
	const size = 300_000
	values := make([]Value, 50)
	for i := range values {
		values[i] = Value{Key: wire.PackKey(fmt.Sprint(i)), Pack: true}
		require.NoError(t, kv.Do(t.Context(), kv.B().Set().Key(values[i].Key).Value(strings.Repeat("x", size)).Build()).Error())
	}
	var counts []int
	require.NoError(t, s.Read(t.Context(), values, func(b *Batch) error {
		counts = append(counts, len(b.Values))
		return nil
	}))
	require.Equal(t, []int{20, 20, 10}, counts)
}

func TestAFailureFreesTheConnectionsThatWatchesLeftIdle(t *testing.T) {
	server := testenv.StartValkey(t)
	kv, err := valkeyconn.New(server.URL+"?client_name=watcher", valkeyconn.Credentials{}, zerolog.Nop())
	require.NoError(t, err)
	defer kv.Close()
	usual := server.Connect()
	s := &Source{config: Config{Client: func() (valkey.Client, error) { return usual, nil }, Bounded: kv.Bounded, CloseBounded: kv.CloseBounded}}
	s.watching.on = true
	server.Command("SET", "key", "{}")
	first, second := &Value{Key: "key"}, &Value{Key: "key"}
	require.Empty(t, s.readWatched(t.Context(), []*Value{first}))
	require.Empty(t, s.readWatched(t.Context(), []*Value{second}))
	require.True(t, s.deleteWatched(t.Context(), first.watch, nil))
	require.Contains(t, server.Command("CLIENT", "LIST"), "name=watcher")

	server.Command("ACL", "SETUSER", "default", "-exec")
	require.False(t, s.deleteWatched(t.Context(), second.watch, []string{"key"}))
	require.Equal(t, "{}", server.Command("GET", "key"))
	require.False(t, s.watching.on)
	testenv.Eventually(t, func() error {
		if clients := server.Command("CLIENT", "LIST"); strings.Contains(clients, "name=watcher") {
			return errors.New(clients)
		}
		return nil
	})
}
