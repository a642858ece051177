package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/internal/testenv"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
)

func connect(t *testing.T, url string) *Source {
	kv, err := valkeyconn.New(url, valkeyconn.Credentials{}, zerolog.Nop())
	require.NoError(t, err)
	t.Cleanup(kv.Close)
	return New(Config{Client: kv.Client, Bounded: kv.Bounded, CloseBounded: kv.CloseBounded})
}

// readAll returns the values of the keys, and the batches with all of them selected.
func readAll(ctx context.Context, s *Source, keys ...string) (raws []string, batches []*Batch, err error) {
	values := make([]Value, len(keys))
	for i, key := range keys {
		values[i].Key = key
	}
	err = s.Read(ctx, values, func(b *Batch) error {
		for _, v := range b.Values {
			raws = append(raws, v.Raw)
		}
		b.Select(func(i int) bool { return b.Values[i].Reason == "" })
		batches = append(batches, b)
		return nil
	})
	return raws, batches, err
}

// onEveryReadPath runs a test with and without WATCH, and on a cluster.
func onEveryReadPath(t *testing.T, test func(*testing.T, *testenv.Valkey)) {
	for name, start := range map[string]func(*testing.T) *testenv.Valkey{
		"alone":   func(t *testing.T) *testenv.Valkey { return testenv.StartValkey(t) },
		"cluster": func(t *testing.T) *testenv.Valkey { return testenv.StartValkeyCluster(t, 2)[0] },
		"no WATCH": func(t *testing.T) *testenv.Valkey {
			return testenv.StartValkey(t, "--rename-command", "WATCH", "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

// A history is an order of three writes (w), their reads (r) and the clearing of those (c), in which no
// step comes before the one that it follows from.
func histories(prefix string, w, r, c int) (all []string) {
	if c == 3 {
		return []string{prefix}
	}
	if w < 3 {
		all = append(all, histories(prefix+"w", w+1, r, c)...)
	}
	if r < w {
		all = append(all, histories(prefix+"r", w, r+1, c)...)
	}
	if c < r {
		all = append(all, histories(prefix+"c", w, r, c+1)...)
	}
	return all
}

func TestDoneFailedDoneEndsAsDoneInEveryOrder(t *testing.T) {
	t.Parallel()
	onEveryReadPath(t, func(t *testing.T, server *testenv.Valkey) {
		s, kv := connect(t, server.URL), server.Connect()
		for _, padding := range []string{"", strings.Repeat(" ", 2*headBytes)} {
			for _, history := range histories("", 0, 0, 0) {
				writes := []string{"done" + padding, "failed" + padding, "done" + padding}
				var stored string
				var uncleared []*Batch
				for _, step := range history {
					switch step {
					case 'w':
						require.NoError(t, kv.Do(t.Context(), kv.B().Set().Key("key").Value(writes[0]).Build()).Error())
						writes = writes[1:]
					case 'r':
						raws, batches, err := readAll(t.Context(), s, "key")
						require.NoError(t, err)
						stored, uncleared = cmp.Or(raws[0], stored), append(uncleared, batches...)
					case 'c':
						require.NoError(t, uncleared[0].Clear(t.Context()))
						uncleared = uncleared[1:]
					}
				}
				require.Equal(t, "done", strings.TrimSpace(stored), history)
				require.True(t, valkey.IsValkeyNil(kv.Do(t.Context(), kv.B().Get().Key("key").Build()).Error()), history)
			}
		}
	})
}

func TestAReadWaitsOnlyForADeletionOfItsOwnKeys(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t, "--rename-command", "WATCH", "")
	s := connect(t, server.URL)
	server.Command("MSET", "key", "done", "other", "done")
	_, batches, err := readAll(t.Context(), s, "key")
	require.NoError(t, err)
	_, release := s.order.reserve(batches[0].reading, &batches[0].compared)

	_, _, err = readAll(t.Context(), s, "other")
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, _, err = readAll(ctx, s, "other", "key")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	release()
	raws, _, err := readAll(t.Context(), s, "key")
	require.NoError(t, err)
	require.Equal(t, []string{"done"}, raws)
}

func TestADemotedPrimaryIsNotBelieved(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t)
	s := connect(t, server.URL)
	server.Command("SET", "key", "running")
	_, _, err := readAll(t.Context(), s, "key")
	require.NoError(t, err)
	server.Command("REPLICAOF", "127.0.0.1", "0")
	for _, key := range []string{"key", "only on the new primary"} {
		_, _, err = readAll(t.Context(), s, key)
		require.ErrorIs(t, err, valkeyconn.ErrReplica)
	}
}

func TestAStepToLongerValuesKeepsValkeysRepliesBounded(t *testing.T) {
	t.Parallel()
	server := testenv.StartValkey(t, "--client-output-buffer-limit", "normal", "8mb", "0", "0")
	kv, value := server.Connect(), strings.Repeat("x", copiedBytes-400)
	var keys []string
	var sets valkey.Commands
	for i := range tripKeys {
		keys = append(keys, fmt.Sprint("key", i))
		sets = append(sets, kv.B().Set().Key(keys[i]).Value(value).Build())
	}
	require.NoError(t, valkeyconn.FirstError(kv.DoMulti(t.Context(), sets...)))
	s := connect(t, server.URL)
	s.usualSize.Store(100)
	raws, _, err := readAll(t.Context(), s, keys...)
	require.NoError(t, err)
	require.True(t, slices.Equal(raws, slices.Repeat([]string{value}, len(keys))))
	require.NotContains(t, server.Output(), "output buffer limits")
}
