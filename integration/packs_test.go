package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

func stateEntry(id string, seq int, state string, serial int) rig.Entry {
	return rig.NodeEntry(id, seq, fmt.Sprintf(`{"state":%q,"startedAt":1788000000000,"endedAt":1788000000001,"serial":%d}`, state, serial))
}

// awaitCleared waits until Valkey holds these log keys and no others.
func awaitCleared(r *rig.Rig, but ...rig.Entry) {
	r.T.Helper()
	want := map[string]string{}
	for _, e := range but {
		want[e.Key] = e.Value
	}
	testenv.Eventually(r.T, func() error { return rig.Differences("cached", want, r.ValkeyContents("dag:log:*")) })
}

func TestCommitStoresAPacksLinesInOrderAndClearsIt(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	open, closed := stateEntry(`é "a"`, 1, wire.Waiting, 2), stateEntry("a", 1, wire.Failed, 3)
	exact := rig.NodeEntry("a", 2, "KVJ0 {\"state\" : \"done\", \"startedAt\":1788000000000,\"endedAt\":1788000000000,\"v\":\"\xd0\"}\r")
	pack := rig.Pack(stateEntry(`é "a"`, 1, wire.Running, 1), open, exact,
		stateEntry("a", 1, wire.Running, 1), stateEntry("a", 1, wire.Done, 2), closed, stateEntry("a", 1, wire.Running, 4))
	single := rig.DoneRun("a")
	want := wire.CommitOutcome{Result: wire.Accepted, Committed: 8, Failed: []wire.Failure{}}
	require.Equal(t, want, r.Announce(r.Set(pack, single, pack)...))
	for _, e := range []rig.Entry{open, closed, exact, single} {
		require.Equal(t, e.Value, storedBytes(r, e.Key))
	}
	awaitCleared(r)

	// A runtime that missed the stream's confirmation announces again, and nothing has been lost.
	r.Stop()
	r.MustCLI("check", "--data", r.Data)
	r.Start()
	require.Equal(t, want, r.Announce(pack.Key, single.Key))
	require.Empty(t, rig.Ask(r, wire.ListRejects, wire.Paging{}).Items)
	require.Zero(t, runReplay(r, "--since", "1h").Failed)
}

func TestCommitNamesWhatIsWrongWithAPackAndLeavesItInValkey(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	good, open, notJSON := stateEntry("a", 1, wire.Done, 1), stateEntry("a", 2, wire.Running, 1), rig.NodeEntry("a", 2, `{"result":NaN}`)
	faulty := rig.Pack(open, notJSON, rig.Entry{Key: "session:1", Value: "{}"}, rig.Entry{Key: wire.PackKey("inner"), Value: "{}"}, good)
	faulty.Value = "no key\nnor here\n" + faulty.Value
	empty, blank := rig.Entry{Key: wire.PackKey("empty")}, rig.Entry{Key: wire.PackKey("blank"), Value: "\n\n"}
	padded := func(seq, size int) rig.Entry {
		overhead := len(rig.Pack(rig.NodeEntry("big", seq, "")).Value)
		return rig.Pack(rig.NodeEntry("big", seq, paddedEntry(size-overhead)))
	}
	full, tooLarge, absent := padded(1, wire.MaxPackSize), padded(2, wire.MaxPackSize+1), wire.PackKey("absent")
	keys := append(r.Set(faulty, empty, blank, full, tooLarge), absent)
	failed := []wire.Failure{
		{Key: faulty.Key, Reason: wire.ReasonBadEntry}, {Key: notJSON.Key, Reason: wire.ReasonBadEntry},
		{Key: "session:1", Reason: wire.ReasonBadKey}, {Key: wire.PackKey("inner"), Reason: wire.ReasonBadKey},
		{Key: empty.Key, Reason: wire.ReasonBadEntry}, {Key: blank.Key, Reason: wire.ReasonBadEntry},
		{Key: tooLarge.Key, Reason: wire.ReasonTooLarge}, {Key: absent, Reason: wire.ReasonMissing},
	}
	// Packs are read in one way alone, in another among a few, and in a third among many.
	var alone []wire.Failure
	for _, key := range keys {
		alone = append(alone, r.Announce(key).Failed...)
	}
	require.Equal(t, failed, alone)
	require.Equal(t, failed, r.Announce(keys...).Failed)
	for i := range 10 {
		keys = append(keys, r.Set(rig.Pack(stateEntry("b", i+1, wire.Done, 1)))...)
	}
	require.Equal(t, wire.CommitOutcome{Result: wire.Accepted, Committed: 13, FailedCount: 8, Failed: failed}, r.Announce(keys...))

	require.Equal(t, good.Value, storedBytes(r, good.Key))
	require.Equal(t, open.Value, storedBytes(r, open.Key))
	require.Contains(t, r.RawReply("executionTree", `{"id":"a"}`), `"refused":"bad_entry"`)
	awaitCleared(r, faulty, empty, blank, tooLarge)

	flood := rig.Entry{Key: wire.PackKey("flood"), Value: strings.Repeat("\"\" 1\n", 5000)}
	outcome := r.Announce(r.Set(flood)...)
	require.Equal(t, []int{5000, wire.MaxOutcomeList}, []int{outcome.FailedCount, len(outcome.Failed)})
}

func TestAPackThatStaysInValkeyDoesNotUndoLaterOnes(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	waiting, failed, rewritten := stateEntry("a", 1, wire.Waiting, 2), stateEntry("a", 2, wire.Failed, 2), stateEntry("a", 3, wire.Failed, 2)
	faulty := rig.Pack(stateEntry("a", 1, wire.Running, 1), stateEntry("a", 2, wire.Done, 1), rig.NodeEntry("a", 9, `{"result":NaN}`))
	whole := rig.Pack(stateEntry("a", 3, wire.Done, 1))
	expectLatest := func(after string) {
		for _, e := range []rig.Entry{waiting, failed, rewritten} {
			assert.Equal(t, e.Value, storedBytes(r, e.Key), after)
		}
	}
	require.Equal(t, 1, r.Announce(r.Set(faulty, whole, rig.Pack(waiting, failed, rewritten))...).FailedCount)
	awaitCleared(r, faulty)

	r.Worker.Kill()
	// The shard of this one was down when the others were deleted.
	r.Set(whole)
	r.Start()
	r.Commit(rig.DoneRun("a"))
	expectLatest("a crash")
	awaitCleared(r, faulty)
	assert.Equal(t, 1, runReplay(r, "--since", "1h").Failed)
	expectLatest("replay")
	assert.Zero(t, runRecover(r).Keys)
	expectLatest("recover")
}

func TestAPackThatLosesItsRefusedLineToAnErasureDoesNotUndoLaterOnes(t *testing.T) {
	t.Parallel()
	r := rig.Start(t)
	first, rewritten := stateEntry("a", 1, wire.Done, 1), stateEntry("a", 1, wire.Failed, 2)
	faulty := rig.Pack(first, rig.NodeEntry("b", 1, `{"result":NaN}`))
	require.Equal(t, 1, r.Announce(r.Set(faulty)...).FailedCount)
	r.Commit(rig.Pack(rewritten))
	rig.Send(r, wire.EraseRuns, wire.EraseRequest{IDs: []string{"b"}})
	awaitCleared(r, rig.Entry{Key: faulty.Key, Value: rig.Pack(first).Value})

	require.Zero(t, runReplay(r, "--since", "1h").Failed)
	require.Equal(t, rewritten.Value, storedBytes(r, rewritten.Key))
	awaitCleared(r)
}

// A backlog is read in groups, in which a single key has only its last value, and each pack all of its own.
func TestCommitKeepsTheOrderOfPacksAndSingleKeysInABacklog(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	r.Stop()
	dice, want := rand.New(rand.NewPCG(1, 0)), map[string]string{}
	for serial := range 300 {
		e := stateEntry("a", 1+dice.IntN(40), rig.PickOne(dice, []string{wire.Running, wire.Waiting}), serial)
		want[e.Key] = e.Value
		if dice.IntN(2) == 0 {
			e = rig.Pack(e)
		}
		r.Publish(wire.SubjectLogCommit, string(rig.Surely(wire.Encode(wire.Announcement{Keys: r.Set(e)}))))
	}
	r.Start()
	r.AwaitDrained()
	for key, value := range want {
		require.Equal(t, value, storedBytes(r, key))
	}
	require.Empty(t, rig.Ask(r, wire.ListRejects, wire.Paging{}).Items)
}

func TestRecoverAnnouncesOnlyThePacksThatChangeSomething(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--keep-cache")
	// write makes each pack a minute younger than the one before.
	age := 10
	write := func(entries ...rig.Entry) string {
		pack := rig.Pack(entries...)
		age--
		r.Valkey.Command("SET", pack.Key, pack.Value, "EX", fmt.Sprint(86400-60*age))
		return pack.Key
	}
	r.Announce(write(stateEntry("a", 1, wire.Done, 1), stateEntry("a", 2, wire.Running, 1), rig.NodeEntry("a", 9, "{")))
	r.Announce(write(stateEntry("a", 1, wire.Failed, 2), stateEntry("a", 2, wire.Waiting, 2)))
	result := runRecover(r)
	require.Equal(t, []int{4, 1, 0}, []int{result.Stored, result.Unusable, result.Keys})

	unannounced, rewrite := stateEntry("b", 1, wire.Done, 3), stateEntry("a", 3, wire.Failed, 4)
	write(unannounced, stateEntry("a", 3, wire.Done, 3))
	r.Announce(write(rewrite))
	result = runRecover(r)
	require.Equal(t, []int{2, 3, 2}, []int{result.Keys, result.Committed, result.Runs})
	require.Equal(t, unannounced.Value, storedBytes(r, unannounced.Key))
	require.Equal(t, rewrite.Value, storedBytes(r, rewrite.Key))
	require.Zero(t, runRecover(r).Keys)
	require.EqualValues(t, 4, r.Cached())
}

func TestRecordedPacksReachTheirPartitionsThroughACluster(t *testing.T) {
	t.Parallel()
	r := onOwnNATS(t)
	shards := testenv.StartValkeyCluster(t, 3)
	r.ValkeyURL, r.KV = shards[0].URL, shards[0].Connect()
	f := rig.StartFleet(r, 2)
	recorder := r.StartRecorder(client.RecorderConfig{Partitions: 2})
	r.AwaitPacking(recorder)
	want := make([]int, 2)
	for range 20 {
		run := recorder.Start("wf.js", client.RunOptions{})
		node, child := run.Delegate("sub", "child.js", client.RunOptions{})
		require.NoError(t, recorder.Flush(r.Ctx()))
		child.Close(nil)
		node.Close(nil, nil)
		run.Close(nil)
		want[wire.PartitionOf(run.ID(), 2)] += 2
	}
	require.NoError(t, recorder.Flush(r.Ctx()))
	r.AwaitDrained()
	for _, shard := range shards {
		require.NotContains(t, shard.Command("INFO", "keyspace"), "keys=")
	}
	require.Equal(t, want, []int{f[0].StoredRunCount(), f[1].StoredRunCount()})
	require.EqualValues(t, 40, rig.Ask(r, wire.GetStats, wire.Empty{}).Executions.Done)

	// A pack that was never announced goes where some of its runs are, with the others.
	for i := range 10 {
		held := fmt.Sprint("held", i)
		r.CommitTo(1, readsRun(held, wire.Done))
		r.Set(rig.Pack(rig.DoneRun(fmt.Sprint("beside", i)), stateEntry(held, 1, wire.Done, 1)))
	}
	require.Equal(t, 20, runRecover(r).Committed)
	require.Equal(t, []int{want[0], want[1] + 20}, []int{f[0].StoredRunCount(), f[1].StoredRunCount()})

	f[1].Stop()
	_, err := r.Client.LogIntake(r.Ctx())
	require.True(t, wire.HasCode(err, wire.Unavailable), "an older worker is as silent as a stopped one: %v", err)
}

func TestRecordedKeysThatBeganSinglyOrDoNotFitStaySingle(t *testing.T) {
	t.Parallel()
	r, _ := startOwner(t)
	r.Stop()
	recorder := r.StartRecorder(client.RecorderConfig{})
	early := recorder.Start("wf.js", client.RunOptions{})
	require.NoError(t, recorder.Flush(r.Ctx()))
	require.NotEmpty(t, cachedValue(r, wire.RunKey(early.ID()).String()))

	r.Start()
	r.AwaitPacking(recorder)
	r.Stop()
	large := strings.Repeat("x", wire.MaxPackSize-100)
	early.Open("small", nil).Close("a\nb", nil)
	early.Open("large", nil).Close(large, nil)
	early.Close(nil)
	require.NoError(t, recorder.Flush(r.Ctx()))
	var single []string
	for key := range r.ValkeyContents("dag:log:*") {
		if !wire.IsPackKey(key) {
			single = append(single, key)
		}
	}
	slices.Sort(single)
	require.Equal(t, []string{wire.RunKey(early.ID()).String(), wire.Key{ExecutionID: early.ID(), Seq: 2}.String()}, single)

	r.Start()
	awaitCleared(r)
	require.Len(t, r.TreeOf(early.ID()).Rows, 2)
	require.Contains(t, storedBytes(r, single[1]), large)
}
