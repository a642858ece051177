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
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// storedBytes reads a whole entry back from the worker.
func (r *rig) storedBytes(key string) string {
	r.t.Helper()
	var whole []byte
	for chunk := (wire.EntryChunk{}); len(whole) == 0 || chunk.NextOffset > 0; {
		chunk = ask(r, wire.GetEntry, wire.EntryRequest{Key: key, Offset: chunk.NextOffset})
		whole = append(whole, chunk.Data...)
	}
	return string(whole)
}

// cachedValue is what Valkey holds under a key, or "".
func (r *rig) cachedValue(key string) string {
	r.t.Helper()
	value, err := r.kv.Do(r.ctx(), r.kv.B().Get().Key(key).Build()).ToString()
	if !valkey.IsValkeyNil(err) {
		require.NoError(r.t, err)
	}
	return value
}

func (r *rig) awaitMetric(series string, want float64) {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		if got := r.metric(series); got != want {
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
	r := startRig(t)
	open := nodeEntry("a:n", 0, `{"state":"running"}`)
	entries := []entry{open}
	for i, value := range []string{
		`{"v":"a\u0000b"}`, `{"v":"\\u0000"}`, `{"id":9007199254740993}`, "{\"v\":\"\xd0\"}", "KVJ0 {\"state\" : \"done\"}\n",
		paddedEntry(4095), paddedEntry(4096), paddedEntry(4097), wire.EntryMagic + paddedEntry(wire.MaxEntrySize),
	} {
		entries = append(entries, nodeEntry("a", i+1, value))
	}
	r.commit(entries...)
	for _, e := range entries {
		require.True(t, e.value == r.storedBytes(e.key), e.key)
	}
	r.awaitDrained()
	require.EqualValues(t, 1, r.cached())
	require.Equal(t, open.value, r.cachedValue(open.key))
}

func TestCommitNeverReopensAClosedEntry(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	open, closed := nodeEntry("a", 1, `{"state":"running"}`), nodeEntry("a", 1, `{"state":"done","result":7}`)
	for _, e := range []entry{closed, open, closed, open} {
		r.commit(e)
		require.Equal(t, closed.value, r.storedBytes(e.key))
	}
	rewritten := nodeEntry("a", 1, `{"state":"failed"}`)
	r.commit(rewritten)
	require.Equal(t, rewritten.value, r.storedBytes(closed.key))
	require.Equal(t, 1, ask(r, wire.ExecutionTree, wire.TreeRequest{ID: "a"}).TotalRows)
}

func TestCommitOneBadKeyCostsOnlyItself(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	cleared, expired := nodeEntry("a", 1, `{"state":"done"}`), nodeEntry("a", 2, `{"state":"running"}`)
	r.commit(cleared, expired)
	r.awaitDrained()
	refused := []entry{
		{"session:1", `{}`}, {"dag:log:pending", `{}`}, nodeEntry("a", 3, `[1]`), nodeEntry("a", 4, ``),
		nodeEntry("a", 5, paddedEntry(wire.MaxEntrySize+1)), nodeEntry("a", 6, paddedEntry(wire.MaxEntrySize+5)),
	}
	good, list := nodeEntry("a", 7, `{}`), nodeEntry("a", 8, "").key
	require.NoError(t, r.kv.Do(r.ctx(), r.kv.B().Del().Key(expired.key).Build()).Error())
	require.NoError(t, r.kv.Do(r.ctx(), r.kv.B().Rpush().Key(list).Element("{}").Build()).Error())

	outcome := r.announce(append(r.set(append(refused, good)...), list, good.key, cleared.key, expired.key, expired.key)...)
	require.Equal(t, wire.CommitOutcome{Result: wire.Accepted, Committed: 2, FailedCount: 8, Failed: []wire.Failure{
		{Key: "session:1", Reason: "bad_key"}, {Key: "dag:log:pending", Reason: "bad_key"},
		{Key: refused[2].key, Reason: "bad_entry"}, {Key: refused[3].key, Reason: "bad_entry"},
		{Key: refused[4].key, Reason: "too_large"}, {Key: refused[5].key, Reason: "too_large"},
		{Key: list, Reason: "bad_entry"}, {Key: expired.key, Reason: "missing"},
	}}, outcome)
	r.awaitDrained()
	require.EqualValues(t, len(refused)+1, r.cached(), "every refused value stays")
	require.Equal(t, map[string]uint64{"bad_key": 2, "bad_entry": 3, "too_large": 2, "missing": 1}, ask(r, wire.GetStatus, wire.Empty{}).FailedKeys)
	rejects := ask(r, wire.ListRejects, wire.Paging{})
	require.Len(t, rejects.Items, 1)
	require.Equal(t, "8 of 10 keys failed: 2 bad_key, 1 missing, 3 bad_entry, 2 too_large", rejects.Items[0].Reason)
}

func TestCommitABadMessageCostsOnlyItself(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	bad := []string{``, `nonsense`, `[]`, `{"keys":"dag:log:a:exec"}`, `{"key":[]}`, `{"keys":[` + strings.Repeat("[", 900_000)}
	for _, body := range bad {
		r.publish(wire.SubjectLogCommit, body)
	}
	r.set(runEntry(`a"é`, `{}`))
	r.publish(wire.SubjectLogCommit, `{"from":"a newer runtime","keys":[7,"dag:log:a\"\u00e9:exec"]}`)
	many := make([]string, 20_000)
	for i := range many {
		many[i] = fmt.Sprint(i)
	}
	outcome := r.announce(many...)
	require.Equal(t, [2]int{len(many), wire.MaxOutcomeList}, [2]int{outcome.FailedCount, len(outcome.Failed)})
	require.Equal(t, `{}`, r.storedBytes(`dag:log:a"é:exec`))
	rejects := ask(r, wire.ListRejects, wire.Paging{Offset: 2})
	require.Equal(t, len(bad)+2, rejects.TotalCount)
	for i, reject := range rejects.Items {
		require.EqualValues(t, len(bad)-i, reject.Sequence)
		require.Contains(t, reject.Reason, "bad_request")
	}
}

func TestCommitKeepsARewriteThatRacesTheDelete(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	// The worker must not delete blindly, whichever part of a transaction it is denied.
	for _, denied := range []string{"-lolwut", "-exec", "-multi", "-watch"} {
		r.stop()
		r.valkey.Command("ACL", "SETUSER", "default", "+@all", denied)
		r.start()
		for _, size := range []int{100, 10_000} {
			id := fmt.Sprint(denied, size)
			first, second, other := nodeEntry(id, 1, paddedEntry(size)), nodeEntry(id, 1, paddedEntry(size+1)), nodeEntry(id, 2, `{}`)
			keys := r.set(first, other)
			// The worker can read but not yet delete. The rewrite arrives with the end of the pause, and so goes first.
			require.NoError(t, r.kv.Do(r.ctx(), r.kv.B().ClientPause().Timeout(testenv.Patience.Milliseconds()).Write().Build()).Error())
			require.Equal(t, 2, r.announce(keys...).Committed)
			for _, reply := range r.kv.DoMulti(r.ctx(), r.kv.B().ClientUnpause().Build(), r.kv.B().Set().Key(second.key).Value(second.value).Build()) {
				require.NoError(t, reply.Error())
			}
			r.awaitDrained()
			require.Empty(t, r.cachedValue(other.key), id)
			require.True(t, second.value == r.cachedValue(second.key), id)
			require.Equal(t, 1, r.announce(second.key).Committed)
			require.True(t, second.value == r.storedBytes(second.key), id)
			r.awaitDrained()
		}
	}
}

func (r *rig) skipUnlessWatching() {
	if !regexp.MustCompile(`valkey_version:(9\.[1-9]|[1-9]\d)`).MatchString(r.valkey.Command("INFO", "server")) {
		r.t.Skip("this server is read key by key")
	}
}

func (r *rig) awaitNoWatches() {
	r.t.Helper()
	testenv.Eventually(r.t, func() error {
		if n := r.valkeyInfo("clients", "total_watched_keys"); n > 0 {
			return fmt.Errorf("%v keys are watched", n)
		}
		return nil
	})
}

func TestCommitWatchesOnValkey91AndLeavesNoWatchBehind(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.skipUnlessWatching()
	open, bad := nodeEntry("open", 1, `{"state":"running"}`), nodeEntry("bad", 1, "[]")
	r.commit(open)
	require.Equal(t, 1, r.announce(r.set(bad)...).FailedCount)
	require.Equal(t, 1, r.announce("dag:log:gone:exec").FailedCount)
	r.commit(slices.Collect(usualWorkload(5000).writes())...)
	r.awaitDrained()
	require.EqualValues(t, 2, r.cached())
	require.NotContains(t, r.valkey.Command("INFO", "commandstats"), "cmdstat_eval")

	// Together these are too much for one reply, and for one transaction.
	var mixed []entry
	for seq := range 40 {
		mixed = append(mixed, nodeEntry("mixed", seq, paddedEntry(100+seq%2*600_000)))
	}
	r.commit(mixed...)
	r.awaitDrained()
	require.EqualValues(t, 2, r.cached())
	r.awaitNoWatches()
}

func TestCommitEndsTheWatchesOfBatchesThatAreHeldUp(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.skipUnlessWatching()
	keys := r.set(runEntry("first", `{}`), runEntry("behind", `{}`))
	r.valkey.Command("CLIENT", "PAUSE", fmt.Sprint(2*testenv.Patience.Milliseconds()), "WRITE")
	for _, key := range keys {
		require.Equal(t, 1, r.announce(key).Committed)
	}
	r.awaitNoWatches()
	r.valkey.Command("CLIENT", "UNPAUSE")
	r.awaitDrained()
	require.Zero(t, r.cached())
}

func TestCommitMakesANearlyFullValkeyEvictNothing(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	entries := make([]entry, 2048)
	for seq := range entries {
		entries[seq] = nodeEntry("a", seq, paddedEntry(15_000))
	}
	keys := r.set(entries...)
	limit := int(r.valkeyInfo("memory", "used_memory")) + 20<<20
	r.valkey.Command("CONFIG", "SET", "maxmemory", fmt.Sprint(limit), "maxmemory-policy", "volatile-lru")
	require.Equal(t, len(keys), r.announce(keys...).Committed)
}

func TestCommitKeepCacheDeletesNothing(t *testing.T) {
	t.Parallel()
	r := startRig(t, "--keep-cache")
	r.commit(runEntry("a", `{"status":"done"}`))
	r.awaitDrained()
	require.EqualValues(t, 1, r.cached())
}

func TestCommitWaitsForValkeyAndStopsCleanly(t *testing.T) {
	t.Parallel()
	r := startRig(t, "--max-runs", "0")
	w := usualWorkload(3000)
	r.feed(r.js, w)
	r.awaitDrained()
	keys := r.set(runEntry("late", `{"status":"done"}`))
	r.valkey.Signal(syscall.SIGSTOP)
	r.publish(wire.SubjectLogCommit, fmt.Sprintf(`{"keys":[%q]}`, keys[0]))
	testenv.Eventually(t, func() error {
		if status, body := r.get("/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "valkey") {
			return fmt.Errorf("/readyz: %d %s", status, body)
		}
		return nil
	})
	require.EqualValues(t, 1, ask(r, wire.GetStatus, wire.Empty{}).Streams[0].Backlog)
	r.stop()
	r.valkey.Signal(syscall.SIGCONT)
	r.start()
	r.awaitDrained()
	require.Zero(t, r.cached())
	require.Equal(t, `{"status":"done"}`, r.storedBytes(keys[0]))
}

func TestCommitAnnouncesChangedRuns(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	events, err := r.nc.SubscribeSync(wire.SubjectRunEvents)
	require.NoError(t, err)
	r.commit(nodeEntry("a", 1, `{}`), nodeEntry("a", 2, `{}`))
	event, err := events.NextMsg(testenv.Patience)
	require.NoError(t, err)
	require.JSONEq(t, `{"ids":["a"]}`, string(event.Data))
}

func TestRetentionSparesALiveRunAndKeepsTheNewest(t *testing.T) {
	t.Parallel()
	r := startRig(t, "--max-runs", "2")
	r.commit(runEntry("A", `{"status":"running"}`))
	for i := 1; i <= 300; i++ {
		r.commit(nodeEntry("A", i, `{"state":"done"}`), runEntry(fmt.Sprint(i), `{"status":"done"}`))
	}
	r.awaitMetric("rpdag_log_runs", 3)
	var ids []string
	for _, run := range ask(r, wire.ListExecutions, wire.ListExecutionsRequest{}).Items {
		ids = append(ids, run.ID)
	}
	require.ElementsMatch(t, []string{"A", "299", "300"}, ids)
	require.Equal(t, 300, ask(r, wire.ExecutionTree, wire.TreeRequest{ID: "A"}).TotalRows)
}

func TestRetentionGoesByARunsLastAnnouncement(t *testing.T) {
	t.Parallel()
	r := startRig(t, "--max-runs", "2")
	long := runEntry("long", `{"status":"done"}`)
	r.commit(long, runEntry("short", `{"status":"done"}`))
	r.awaitDrained()
	require.Equal(t, 1, r.announce(long.key, wire.RunKey("never").String()).Committed)
	r.commit(runEntry("last", `{"status":"done"}`))
	r.awaitMetric("rpdag_log_runs", 2)
	require.Equal(t, long.value, r.storedBytes(long.key))
}

func TestRetentionStopsTheFileGrowingAndCompactionShrinksIt(t *testing.T) {
	t.Parallel()
	r := startRig(t, "--max-runs", "10")
	size := func() int64 {
		info, err := os.Stat(filepath.Join(r.data, "log.db"))
		require.NoError(t, err)
		return info.Size()
	}
	noise := workload{seed: 1, entries: 1, nodesPerRun: 1, runsAtOnce: 1, entryBytes: 64_000, noise: true}
	var payload string
	for e := range noise.writes() {
		payload = e.value
	}
	const roundBytes = 1000 * 64_000
	for round := range 10 {
		for i := 0; i < 1000; i += 100 {
			var runs []entry
			for n := range 100 {
				runs = append(runs, runEntry(fmt.Sprint(round, "-", i+n), payload))
			}
			r.commit(runs...)
		}
		r.awaitMetric("rpdag_log_runs", 10)
		require.Less(t, size(), int64(roundBytes*3/2), "round %d", round)
	}
	r.stop()
	r.mustCLI("compact", "--data", r.data)
	require.Less(t, size(), int64(4<<20))
}
