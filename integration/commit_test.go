package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// storedBytes reads a whole entry back from the worker.
func storedBytes(r *rig.Rig, key string) string {
	r.T.Helper()
	var whole []byte
	for chunk := (wire.EntryChunk{}); len(whole) == 0 || chunk.NextOffset > 0; {
		chunk = rig.Ask(r, wire.GetEntry, wire.EntryRequest{Key: key, Offset: chunk.NextOffset})
		whole = append(whole, chunk.Data...)
	}
	return string(whole)
}

// cachedValue is what Valkey holds under a key, or "".
func cachedValue(r *rig.Rig, key string) string {
	r.T.Helper()
	value, err := r.KV.Do(r.Ctx(), r.KV.B().Get().Key(key).Build()).ToString()
	if !valkey.IsValkeyNil(err) {
		require.NoError(r.T, err)
	}
	return value
}

func awaitMetric(r *rig.Rig, series string, want float64) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		if got := r.Metric(series); got != want {
			return fmt.Errorf("%s is %v, not %v", series, got, want)
		}
		return nil
	})
}

func paddedEntry(size int) string {
	return `{"state":"done","result":"` + strings.Repeat("x", size-len(`{"state":"done","result":""}`)) + `"}`
}

func TestCommitStoresBytesExactlyAndClearsOnlyClosedEntries(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	open := rig.NodeEntry("a:n", 0, `{"state":"running"}`)
	entries := []rig.Entry{open}
	for i, value := range []string{
		`{"v":"a\u0000b"}`, `{"v":"\\u0000"}`, `{"id":9007199254740993}`, "{\"v\":\"\xd0\"}", "KVJ0 {\"state\" : \"done\"}\n",
		paddedEntry(4095), paddedEntry(4096), paddedEntry(4097), wire.EntryMagic + paddedEntry(wire.MaxEntrySize),
	} {
		entries = append(entries, rig.NodeEntry("a", i+1, value))
	}
	r.Commit(entries...)
	for _, e := range entries {
		require.True(t, e.Value == storedBytes(r, e.Key), e.Key)
	}
	r.AwaitDrained()
	require.EqualValues(t, 1, r.Cached())
	require.Equal(t, open.Value, cachedValue(r, open.Key))
}

func TestCommitNeverReopensAClosedEntry(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	open, closed := rig.NodeEntry("a", 1, `{"state":"running"}`), rig.NodeEntry("a", 1, `{"state":"done","result":7}`)
	for _, e := range []rig.Entry{closed, open, closed, open} {
		r.Commit(e)
		require.Equal(t, closed.Value, storedBytes(r, e.Key))
	}
	rewritten := rig.NodeEntry("a", 1, `{"state":"failed"}`)
	r.Commit(rewritten)
	require.Equal(t, rewritten.Value, storedBytes(r, closed.Key))
	require.Equal(t, 1, rig.Ask(r, wire.ExecutionTree, wire.TreeRequest{ID: "a"}).TotalRows)
}

func TestCommitOneBadKeyCostsOnlyItself(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	cleared, expired := rig.NodeEntry("a", 1, `{"state":"done"}`), rig.NodeEntry("a", 2, `{"state":"running"}`)
	r.Commit(cleared, expired)
	r.AwaitDrained()
	refused := []rig.Entry{
		{Key: "session:1", Value: `{}`}, {Key: "dag:log:pending", Value: `{}`}, rig.NodeEntry("a", 3, `[1]`), rig.NodeEntry("a", 4, ``),
		rig.NodeEntry("a", 5, paddedEntry(wire.MaxEntrySize+1)), rig.NodeEntry("a", 6, paddedEntry(wire.MaxEntrySize+5)),
	}
	good, list := rig.NodeEntry("a", 7, `{}`), rig.NodeEntry("a", 8, "").Key
	require.NoError(t, r.KV.Do(r.Ctx(), r.KV.B().Del().Key(expired.Key).Build()).Error())
	require.NoError(t, r.KV.Do(r.Ctx(), r.KV.B().Rpush().Key(list).Element("{}").Build()).Error())

	outcome := r.Announce(append(r.Set(append(refused, good)...), list, good.Key, cleared.Key, expired.Key, expired.Key)...)
	require.Equal(t, wire.CommitOutcome{Result: wire.Accepted, Committed: 2, FailedCount: 8, Failed: []wire.Failure{
		{Key: "session:1", Reason: "bad_key"}, {Key: "dag:log:pending", Reason: "bad_key"},
		{Key: refused[2].Key, Reason: "bad_entry"}, {Key: refused[3].Key, Reason: "bad_entry"},
		{Key: refused[4].Key, Reason: "too_large"}, {Key: refused[5].Key, Reason: "too_large"},
		{Key: list, Reason: "bad_entry"}, {Key: expired.Key, Reason: "missing"},
	}}, outcome)
	r.AwaitDrained()
	require.EqualValues(t, len(refused)+1, r.Cached(), "every refused value stays")
	require.Equal(t, map[string]uint64{"bad_key": 2, "bad_entry": 3, "too_large": 2, "missing": 1}, rig.Ask(r, wire.GetStatus, wire.Empty{}).FailedKeys)
	rejects := rig.Ask(r, wire.ListRejects, wire.Paging{})
	require.Contains(t, rejects.Items[len(rejects.Items)-1].Reason, "malformed startedAt, endedAt")
	require.Equal(t, "8 of 10 keys failed: 2 bad_key, 1 missing, 3 bad_entry, 2 too_large", rejects.Items[0].Reason)
}

func TestCommitABadMessageCostsOnlyItself(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	bad := []string{``, `nonsense`, `[]`, `{"keys":"dag:log:a:exec"}`, `{"key":[]}`, `{"keys":[` + strings.Repeat("[", 900_000)}
	for _, body := range bad {
		r.Publish(wire.SubjectLogCommit, body)
	}
	const run = `{"status":"running","startedAt":1788000000000}`
	r.Set(rig.RunEntry(`a"é`, run))
	r.Publish(wire.SubjectLogCommit, `{"from":"a newer runtime","keys":[7,"dag:log:a\"\u00e9:exec"]}`)
	many := make([]string, 20_000)
	for i := range many {
		many[i] = fmt.Sprint(i)
	}
	outcome := r.Announce(many...)
	require.Equal(t, [2]int{len(many), wire.MaxOutcomeList}, [2]int{outcome.FailedCount, len(outcome.Failed)})
	require.Equal(t, run, storedBytes(r, `dag:log:a"é:exec`))
	rejects := rig.Ask(r, wire.ListRejects, wire.Paging{Offset: 2})
	require.Equal(t, len(bad)+2, rejects.TotalCount)
	for i, reject := range rejects.Items {
		require.EqualValues(t, len(bad)-i, reject.Sequence)
		require.Contains(t, reject.Reason, "bad_request")
	}
}

func TestCommitKeepsARewriteThatRacesTheDelete(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	// The worker must not delete blindly, whichever part of a transaction it is denied.
	for _, denied := range []string{"-lolwut", "-exec", "-multi", "-watch"} {
		r.Stop()
		r.Valkey.Command("ACL", "SETUSER", "default", "+@all", denied)
		r.Start()
		for _, size := range []int{100, 10_000} {
			id := fmt.Sprint(denied, size)
			first, second, other := rig.NodeEntry(id, 1, paddedEntry(size)), rig.NodeEntry(id, 1, paddedEntry(size+1)), rig.NodeEntry(id, 2, `{}`)
			keys := r.Set(first, other)
			// The worker can read but not yet delete. The rewrite arrives with the end of the pause, and so goes first.
			require.NoError(t, r.KV.Do(r.Ctx(), r.KV.B().ClientPause().Timeout(testenv.Patience.Milliseconds()).Write().Build()).Error())
			require.Equal(t, 2, r.Announce(keys...).Committed)
			for _, reply := range r.KV.DoMulti(r.Ctx(), r.KV.B().ClientUnpause().Build(), r.KV.B().Set().Key(second.Key).Value(second.Value).Build()) {
				require.NoError(t, reply.Error())
			}
			r.AwaitDrained()
			require.Empty(t, cachedValue(r, other.Key), id)
			require.True(t, second.Value == cachedValue(r, second.Key), id)
			require.Equal(t, 1, r.Announce(second.Key).Committed)
			require.True(t, second.Value == storedBytes(r, second.Key), id)
			r.AwaitDrained()
		}
	}
}

func skipUnlessWatching(r *rig.Rig) {
	if !regexp.MustCompile(`valkey_version:(9\.[1-9]|[1-9]\d)`).MatchString(r.Valkey.Command("INFO", "server")) {
		r.T.Skip("this server is read key by key")
	}
}

func awaitNoWatches(r *rig.Rig) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		if n := r.ValkeyInfo("clients", "total_watched_keys"); n > 0 {
			return fmt.Errorf("%v keys are watched", n)
		}
		return nil
	})
}

func TestCommitWatchesOnValkey91AndLeavesNoWatchBehind(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	skipUnlessWatching(r)
	open, bad := rig.NodeEntry("open", 1, `{"state":"running"}`), rig.NodeEntry("bad", 1, "[]")
	r.Commit(open)
	require.Equal(t, 1, r.Announce(r.Set(bad)...).FailedCount)
	require.Equal(t, 1, r.Announce("dag:log:gone:exec").FailedCount)
	r.Commit(slices.Collect(rig.UsualWorkload(5000).Writes())...)
	r.AwaitDrained()
	require.EqualValues(t, 2, r.Cached())
	require.NotContains(t, r.Valkey.Command("INFO", "commandstats"), "cmdstat_eval")

	// Together these are too much for one reply, and for one transaction.
	var mixed []rig.Entry
	for seq := range 40 {
		mixed = append(mixed, rig.NodeEntry("mixed", seq, paddedEntry(100+seq%2*600_000)))
	}
	r.Commit(mixed...)
	r.AwaitDrained()
	require.EqualValues(t, 2, r.Cached())
	awaitNoWatches(r)
}

func TestCommitEndsTheWatchesOfBatchesThatAreHeldUp(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	skipUnlessWatching(r)
	keys := r.Set(rig.RunEntry("first", `{}`), rig.RunEntry("behind", `{}`))
	r.Valkey.Command("CLIENT", "PAUSE", fmt.Sprint(2*testenv.Patience.Milliseconds()), "WRITE")
	for _, key := range keys {
		require.Equal(t, 1, r.Announce(key).Committed)
	}
	awaitNoWatches(r)
	r.Valkey.Command("CLIENT", "UNPAUSE")
	r.AwaitDrained()
	require.Zero(t, r.Cached())
}

func TestCommitMakesANearlyFullValkeyEvictNothing(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	entries := make([]rig.Entry, 2048)
	for seq := range entries {
		entries[seq] = rig.NodeEntry("a", seq, paddedEntry(15_000))
	}
	keys := r.Set(entries...)
	limit := int(r.ValkeyInfo("memory", "used_memory")) + 20<<20
	r.Valkey.Command("CONFIG", "SET", "maxmemory", fmt.Sprint(limit), "maxmemory-policy", "volatile-lru")
	require.Equal(t, len(keys), r.Announce(keys...).Committed)
}

func TestCommitKeepCacheDeletesNothing(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--keep-cache")
	r.Commit(rig.RunEntry("a", `{"status":"done"}`))
	r.AwaitDrained()
	require.EqualValues(t, 1, r.Cached())
}

func TestCommitWaitsForValkeyAndStopsCleanly(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "0")
	w := rig.UsualWorkload(3000)
	r.Feed(r.JS, w)
	r.AwaitDrained()
	keys := r.Set(rig.RunEntry("late", `{"status":"done"}`))
	r.Valkey.Signal(syscall.SIGSTOP)
	r.Publish(wire.SubjectLogCommit, fmt.Sprintf(`{"keys":[%q]}`, keys[0]))
	testenv.Eventually(t, func() error {
		if status, body := r.Get("/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "valkey") {
			return fmt.Errorf("/readyz: %d %s", status, body)
		}
		return nil
	})
	require.EqualValues(t, 1, rig.Ask(r, wire.GetStatus, wire.Empty{}).Streams[0].Backlog)
	r.Stop()
	r.Valkey.Signal(syscall.SIGCONT)
	r.Start()
	r.AwaitDrained()
	require.Zero(t, r.Cached())
	require.Equal(t, `{"status":"done"}`, storedBytes(r, keys[0]))
}

func TestCommitAnnouncesChangedRuns(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	events, err := r.NC.SubscribeSync(wire.SubjectRunEvents)
	require.NoError(t, err)
	r.Commit(rig.NodeEntry("a", 1, `{}`), rig.NodeEntry("a", 2, `{}`))
	event, err := events.NextMsg(testenv.Patience)
	require.NoError(t, err)
	require.JSONEq(t, `{"ids":["a"]}`, string(event.Data))
}

func TestRetentionSparesALiveRunAndKeepsTheNewest(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "2")
	r.Commit(rig.RunEntry("A", `{"status":"running"}`))
	for i := 1; i <= 300; i++ {
		r.Commit(rig.NodeEntry("A", i, `{"state":"done"}`), rig.RunEntry(fmt.Sprint(i), `{"status":"done"}`))
	}
	awaitMetric(r, "rpdag_log_runs", 3)
	var ids []string
	for _, run := range rig.Ask(r, wire.ListExecutions, wire.ListExecutionsRequest{}).Items {
		ids = append(ids, run.ID)
	}
	require.ElementsMatch(t, []string{"A", "299", "300"}, ids)
	require.Equal(t, 300, rig.Ask(r, wire.ExecutionTree, wire.TreeRequest{ID: "A"}).TotalRows)
}

func TestRetentionGoesByARunsLastAnnouncement(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "2")
	long := rig.RunEntry("long", `{"status":"done"}`)
	r.Commit(long, rig.RunEntry("short", `{"status":"done"}`))
	r.AwaitDrained()
	require.Equal(t, 1, r.Announce(long.Key, wire.RunKey("never").String()).Committed)
	r.Commit(rig.RunEntry("last", `{"status":"done"}`))
	awaitMetric(r, "rpdag_log_runs", 2)
	require.Equal(t, long.Value, storedBytes(r, long.Key))
}

func TestRetentionStopsTheFileGrowingAndCompactionShrinksIt(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "10")
	size := func() int64 {
		info, err := os.Stat(filepath.Join(r.Data, "log.db"))
		require.NoError(t, err)
		return info.Size()
	}
	noise := rig.Workload{Seed: 1, Entries: 1, NodesPerRun: 1, RunsAtOnce: 1, EntryBytes: 64_000, Noise: true}
	var payload string
	for e := range noise.Writes() {
		payload = e.Value
	}
	const roundBytes = 1000 * 64_000
	for round := range 10 {
		for i := 0; i < 1000; i += 100 {
			var runs []rig.Entry
			for n := range 100 {
				runs = append(runs, rig.RunEntry(fmt.Sprint(round, "-", i+n), payload))
			}
			r.Commit(runs...)
		}
		awaitMetric(r, "rpdag_log_runs", 10)
		require.Less(t, size(), int64(roundBytes*3/2), "round %d", round)
	}
	r.Stop()
	r.MustCLI("compact", "--data", r.Data)
	require.Less(t, size(), int64(4<<20))
}
