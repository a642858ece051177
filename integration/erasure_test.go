package integration

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const erasureTimes = `"startedAt":1788000000000,"endedAt":1788000000001`

// personalRun is a run of a customer, and a node of it. Both hold the data.
func personalRun(id, parent, status, data string) []rig.Entry {
	fields := fmt.Sprintf(`"workflow":"pay.js","status":%q,%s,"labels":{"customer":%q},"params":%[3]q`, status, erasureTimes, data)
	if parent != "" {
		fields += fmt.Sprintf(`,"parentExecutionId":%q`, parent)
	}
	return []rig.Entry{personalNode(id, 1, status, data), rig.RunEntry(id, "{"+fields+"}")}
}

func personalNode(id string, seq int, state, data string) rig.Entry {
	return rig.NodeEntry(id, seq, fmt.Sprintf(`{"seq":%d,"node":"n","kind":"node","state":%q,%s,"input":%q}`, seq, state, erasureTimes, data))
}

func storedIDs(r *rig.Rig) (ids []string) {
	for _, run := range rig.Ask(r, wire.ListExecutions, wire.ListExecutionsRequest{Paging: wire.Paging{Limit: new(wire.MaxLimit)}}).Items {
		ids = append(ids, run.ID)
	}
	slices.Sort(ids)
	return ids
}

// awaitGoneFromValkey waits until no log key holds a text.
func awaitGoneFromValkey(r *rig.Rig, text string) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		for _, key := range rig.Surely(r.KV.Do(r.Ctx(), r.KV.B().Keys().Pattern(wire.LogKeyPrefix+"*").Build()).AsStrSlice()) {
			if value, _ := r.KV.Do(r.Ctx(), r.KV.B().Get().Key(key).Build()).ToString(); strings.Contains(value, text) {
				return fmt.Errorf("%s is still in Valkey", key)
			}
		}
		return nil
	})
}

// awaitFollowUp waits until the stream names a run in an erasure.
func awaitFollowUp(r *rig.Rig, id string) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		last, err := rig.Surely(r.JS.Stream(r.Ctx(), wire.StreamLog)).GetLastMsgForSubject(r.Ctx(), wire.EraseSubject(0))
		if err == nil && !strings.Contains(string(last.Data), `"`+id+`"`) {
			err = fmt.Errorf("the last erasure is %s", last.Data)
		}
		return err
	})
}

func TestErasedRunsStayOut(t *testing.T) {
	t.Parallel()
	r, ann := rig.Start(t, "--keep-cache"), rand.Text()
	before := filepath.Join(t.TempDir(), "before.tar.zst")
	r.Commit(slices.Concat(personalRun("root", "", wire.Running, ann), personalRun("other", "", wire.Done, "bob"))...)
	r.MustCLI("backup", before)
	r.Commit(personalRun("child", "root", wire.Done, ann)...)
	pack := rig.Pack(slices.Concat(personalRun("grandchild", "child", wire.Done, ann), personalRun("packed", "", wire.Done, "eve"))...)
	r.Commit(pack)
	r.Set(personalNode("root", 7, wire.Running, ann), rig.NodeEntry("root", 8, "not JSON "+ann))

	// The backup has the root, but not the run that is named.
	request := wire.EraseRequest{IDs: []string{"grandchild"}, Attribution: wire.Attribution{Actor: "dpo", Reason: "ticket 7"}}
	request.RequestID = "first"
	require.Equal(t, 3, rig.Send(r, wire.EraseRuns, request).Erased)
	awaitFollowUp(r, "root")
	require.Equal(t, 3, rig.Send(r, wire.EraseRuns, request).Erased, "a resend has the first outcome")
	others := []string{"other", "packed"}
	require.Equal(t, others, storedIDs(r))
	awaitGoneFromValkey(r, ann)
	require.Contains(t, rig.Surely(r.KV.Do(r.Ctx(), r.KV.B().Get().Key(pack.Key).Build()).ToString()), "eve")
	require.Positive(t, rig.Surely(r.KV.Do(r.Ctx(), r.KV.B().Ttl().Key(pack.Key).Build()).AsInt64()))

	record := rig.Ask(r, wire.ListErasures, wire.Paging{})
	require.Len(t, record.Items, 1)
	require.Equal(t, wire.Erasure{Time: record.Items[0].Time, Attribution: request.Attribution, IDs: request.IDs, Erased: 3}, record.Items[0])

	// The runtime goes on, and starts children that the erasure never saw, the lower one first.
	r.Commit(personalRun("late-2", "late-1", wire.Running, ann)...)
	r.Commit(slices.Concat(personalRun("late-1", "root", wire.Running, ann), personalRun("root", "", wire.Done, ann))...)
	r.Commit(rig.NodeEntry("root", 9, "not JSON "+ann), rig.Pack(personalRun("late-3", "late-2", wire.Done, ann)...))
	require.Equal(t, others, storedIDs(r))
	awaitGoneFromValkey(r, ann)

	r.Set(personalRun("child", "root", wire.Done, ann)...)
	r.MustCLI("recover", "--valkey", r.ValkeyURL)
	r.MustCLI("replay", "--since", "1h")
	require.Equal(t, others, storedIDs(r))
	awaitGoneFromValkey(r, ann)
	require.Zero(t, rig.Ask(r, wire.ListRejects, wire.Paging{}).TotalCount)

	r.Stop()
	r.MustCLI("check", "--data", r.Data)
	r.MustCLI("restore", before, "--data", r.Data, "--force")
	r.Start("--adopt")
	r.AwaitDrained()
	require.Equal(t, others, storedIDs(r), "after a restore")

	r.Stop()
	require.NoError(t, os.Remove(filepath.Join(r.Data, "log.db")))
	r.Set(personalRun("child", "root", wire.Done, ann)...)
	r.Start("--adopt")
	r.AwaitDrained()
	require.Equal(t, others, storedIDs(r), "after a rebuild")
	awaitGoneFromValkey(r, ann)
	assert.Contains(t, r.MustCLI("runs", "erasures"), "ticket 7")
}

func TestRemovedAndErasedBytesLeaveTheFiles(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "3")
	// Each run holds its data while it is open, when it is closed, and in an entry that is stored in chunks.
	write := func(id, last string) (data string) {
		data = rand.Text()
		r.Commit(personalRun(id, "", wire.Running, data)...)
		r.Commit(personalNode(id, 2, wire.Done, data+strings.Repeat("x", 100<<10)), personalNode(id, 3, wire.Running, data))
		r.Commit(personalRun(id, "", last, data)...)
		return data
	}
	gone := []string{write("removed", wire.Done)}
	for i := range 6 {
		r.Commit(personalRun(fmt.Sprint("filler-", i), "", wire.Done, "filler")...)
	}
	gone = append(gone, write("erased", wire.Done), write("erased-open", wire.Running))
	kept := []string{write("kept", wire.Done), write("kept-open", wire.Running)}
	// Three closed runs are left, and they share their slabs.
	awaitMetric(r, "rpdag_log_sealed_runs", 3)
	assert.Equal(t, "Erased 2 runs.\n", r.MustCLI("runs", "erase", "erased", "erased-open", "--yes"))
	testenv.Eventually(t, func() error {
		if slices.Contains(storedIDs(r), "removed") {
			return errors.New("retention has yet to remove the first run")
		}
		return nil
	})
	require.NotEmpty(t, r.FilesHolding(r.Data, gone[1]), "the search finds what is there")

	search := func(path string) {
		t.Helper()
		for _, data := range gone {
			assert.Empty(t, r.FilesHolding(path, data))
		}
		for _, data := range kept {
			assert.NotEmpty(t, r.FilesHolding(path, data), path)
		}
	}
	live, stopped := filepath.Join(t.TempDir(), "live.tar.zst"), filepath.Join(t.TempDir(), "stopped.tar.zst")
	r.MustCLI("backup", live)
	search(live)

	gone = append(gone, write("erased-later", wire.Running))
	r.MustCLI("runs", "erase", "erased-later", "--yes")
	r.Stop()
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, os.DirFS(r.Data)))
	r.MustCLI("backup", stopped, "--data", copied)
	search(stopped)
	r.MustCLI("compact", "--data", r.Data)
	search(r.Data)
	r.MustCLI("check", "--data", r.Data)
}

func awaitSealed(r *rig.Rig, runs int) {
	r.T.Helper()
	testenv.Eventually(r.T, func() error {
		metrics := r.Fetch(http.MethodGet, "/metrics", "", asReader...).Body
		if !strings.Contains(metrics, fmt.Sprintf("\nrpdag_log_sealed_runs %d\n", runs)) {
			return fmt.Errorf("not yet %d runs are sealed", runs)
		}
		return nil
	})
}

// Sealed runs share compressed blocks and an index with their neighbours, which stay.
func TestRemovedAndErasedBytesLeaveSealedBlocks(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, "--max-runs", "40")
	var data []string
	var entries []rig.Entry
	for i := range 40 {
		data = append(data, rand.Text())
		entries = append(entries, personalRun(fmt.Sprint("run-", i), "", wire.Done, data[i])...)
	}
	r.Commit(entries...)
	awaitSealed(r, 40)
	r.Commit(personalRun("one-more", "", wire.Done, "filler")...)
	testenv.Eventually(t, func() error {
		if slices.Contains(storedIDs(r), "run-0") {
			return errors.New("retention has yet to remove the first run")
		}
		return nil
	})
	search := func(path string, gone ...string) {
		t.Helper()
		for _, text := range gone {
			assert.Empty(t, r.FilesHolding(path, text))
		}
		assert.NotEmpty(t, r.FilesHolding(path, data[39]), path)
	}
	backup := filepath.Join(t.TempDir(), "backup.tar.zst")
	r.MustCLI("backup", backup)
	search(backup, data[0])

	assert.Equal(t, "Erased 1 run.\n", r.MustCLI("runs", "erase", "--words", data[20], "--yes"))
	r.Stop()
	r.MustCLI("compact", "--data", r.Data)
	search(r.Data, data[0], data[20])
	r.MustCLI("check", "--data", r.Data)
}

func TestEraseReachesEveryPartition(t *testing.T) {
	t.Parallel()
	fleet := rig.StartFleet(onOwnNATS(t), 2)
	r := fleet[0]
	for n := range 2 {
		for _, who := range []string{"ann", "bob", "eve"} {
			id := fmt.Sprint(who, "-", n)
			r.CommitTo(n, slices.Concat(personalRun(id, "", wire.Done, "nobody"), personalRun(id+"-child", id, wire.Done, who))...)
		}
	}
	refused := func(code int, text string, args ...string) {
		t.Helper()
		result := r.CLI(append([]string{"runs", "erase"}, args...)...)
		assert.Equal(t, code, result.Code, "%v: %s", args, result.Stderr)
		assert.Contains(t, result.Stderr, text)
	}
	refused(2, "4 runs in 2 trees", "--label", "customer=ann")
	refused(2, "4 runs in 2 trees", "--words", "BOB")
	refused(2, "name the runs to erase", "--roots", "--yes")
	refused(2, "--search is empty", "--search", "", "--workflow", "pay.js", "--yes")
	refused(2, "--label is empty", "--label", "customer=", "--yes")
	refused(2, "--filter is empty", "--filter", "{}", "--yes")
	refused(2, "not both", "ann-0", "--status", "done", "--yes")
	assert.Contains(t, r.MustCLI("runs", "erase", "ann-1-child", "typo", "--dry-run"), "Not in the log, but kept out of it for 7 days: typo")
	require.Len(t, storedIDs(r), 12)

	assert.JSONEq(t, `{"ok":true,"erased":4}`, r.MustCLI("runs", "erase", "--label", "customer=ann", "--yes", "--json", "--reason", "ticket 7"))
	for range 2 {
		reply := fleet[1].PostAPI("eraseRuns", `{"requestId":"once","ids":["bob-0","bob-1"],"actor":"dpo"}`)
		assert.JSONEq(t, `{"ok":true,"erased":4}`, reply.Body)
	}
	require.Equal(t, []string{"eve-0", "eve-0-child", "eve-1", "eve-1-child"}, storedIDs(r))
	record := rig.Ask(r, wire.ListErasures, wire.Paging{Limit: new(3)})
	assert.Equal(t, 4, record.TotalCount)
	assert.Equal(t, []string{"dpo", "dpo", "ticket 7"}, []string{record.Items[0].Actor, record.Items[1].Actor, record.Items[2].Reason})

	fleet[1].Stop()
	refused(4, "nothing was erased", "--search", "eve", "--yes")
	refused(4, "nothing was erased", "eve-0", "--yes")
	assert.Equal(t, http.StatusServiceUnavailable, r.PostAPI("eraseRuns", `{"ids":["eve-0"]}`).Status)
	assert.Equal(t, "eve-0", r.TreeOf("eve-0").Execution.ID)
}

func TestEraseRefusesWhatIsNoErasure(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, tokenFlags...)
	r.Commit(rig.DoneRun("a"))
	assert.Equal(t, http.StatusForbidden, r.PostAPI("eraseRuns", `{"ids":["a"]}`, asReader...).Status)
	for body, cause := range map[string]string{
		`{}`: "must name at least one run", `{"ids":["a",""]}`: "ids[1] has 0 bytes", `{"ids":"a"}`: "must be an array",
		`{"ids":["a"],"dryRun":true}`: "unknown field", "{\"ids\":[\"a\xff\"]}": "not UTF-8",
	} {
		assert.Contains(t, r.PostAPI("eraseRuns", body, asWriter...).Field("error.message"), cause)
		r.Publish(wire.EraseSubject(0), body)
		r.AwaitDrained()
		assert.Contains(t, rig.Ask(r, wire.ListRejects, wire.Paging{}).Items[0].Reason, cause)
	}
	// A runtime's subject takes no erasure.
	r.Publish(wire.SubjectLogCommit, `{"ids":["a"]}`)
	r.AwaitDrained()
	require.Equal(t, []string{"a"}, storedIDs(r))

	// Any number of ids goes in several commands.
	ids := []string{"a"}
	for i := range 3000 {
		ids = append(ids, fmt.Sprint(strings.Repeat("x", 40), i))
	}
	outcome, err := r.Client.Erase(r.Ctx(), wire.EraseRequest{IDs: ids})
	require.NoError(t, err)
	require.Equal(t, 1, outcome.Erased)
	var recorded []string
	for _, erasure := range rig.Surely(client.Ask(r.Ctx(), r.Client, wire.ListErasures, wire.Paging{})).Items {
		recorded = append(erasure.IDs, recorded...)
	}
	require.Equal(t, ids, recorded)
}

func TestErasingARunTakesTheEventOfItsFiring(t *testing.T) {
	t.Parallel()
	r, before := rig.Start(t), filepath.Join(t.TempDir(), "before.tar.zst")
	r.AddDurable("pay", "order.paid", wire.Durability{})
	r.AddDurable("never", "order.paid", wire.Durability{When: "false"})
	done, waiting, kept := rand.Text(), rand.Text(), rand.Text()
	fired, stop := collectFirings(r)
	emit(r, "order.paid", done)
	first := testenv.Receive(t, fired).ID
	r.AwaitFirings("pay", wire.FiringDone, 1)
	stop()
	// The first try of this firing has made a run, and has not been acknowledged.
	emit(r, "order.paid", waiting)
	second := r.AwaitFirings("pay", wire.FiringWaiting, 1)[0].ID
	r.AwaitFirings("never", wire.FiringSkipped, 2)
	r.Commit(rig.DoneRun(first), rig.RunEntry("own-id", `{"status":"failed","labels":{"firing":"`+second+`"}}`))
	r.MustCLI("backup", before)

	r.MustCLI("runs", "erase", first, "own-id", "--yes")
	r.AwaitFirings("pay", wire.FiringWaiting, 0)
	emit(r, "order.paid", kept)
	r.AwaitFirings("pay", wire.FiringWaiting, 1)
	requireGone := func() {
		t.Helper()
		for _, id := range []string{first, second} {
			require.Zero(t, rig.Ask(r, wire.GetFiring, wire.FiringRequest{ID: id}).Size)
		}
		testenv.Eventually(t, func() error {
			if n := rig.Surely(r.JS.Stream(r.Ctx(), wire.StreamEvents)).CachedInfo().State.Msgs; n > 0 {
				return fmt.Errorf("%d events that were read are not purged", n)
			}
			return nil
		})
		r.Stop()
		r.MustCLI("compact", "--data", r.Data)
		assert.Empty(t, r.FilesHolding(r.Data, done))
		assert.Empty(t, r.FilesHolding(r.Data, waiting))
		assert.NotEmpty(t, r.FilesHolding(r.Data, kept))
	}
	requireGone()

	r.MustCLI("restore", before, "--data", r.Data, "--force")
	r.Start("--adopt")
	r.AwaitDrained()
	requireGone()
}

func TestAnErasedEventIsNotReadAgainFromItsStream(t *testing.T) {
	t.Parallel()
	r, before, ann := startOnOutsideNATS(t), filepath.Join(t.TempDir(), "before.tar.zst"), rand.Text()
	rig.Surely(r.JS.CreateStream(r.Ctx(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"order.>"}}))
	r.AddDurable("pay", "order.paid", wire.Durability{})
	emit(r, "order.paid", "earlier")
	r.AwaitFirings("pay", wire.FiringWaiting, 1)
	r.MustCLI("backup", before)
	emit(r, "order.paid", ann)
	id := r.AwaitFirings("pay", wire.FiringWaiting, 2)[0].ID
	r.Commit(rig.DoneRun(id))
	r.MustCLI("runs", "erase", id, "--yes")
	r.AwaitFirings("pay", wire.FiringWaiting, 1)

	r.Stop()
	r.MustCLI("restore", before, "--data", r.Data, "--force")
	r.Start("--adopt")
	emit(r, "order.paid", "later")
	fired, _ := collectFirings(r)
	expectBodies(t, fired, "earlier", "later")
	r.Stop()
	assert.Empty(t, r.FilesHolding(r.Data, ann))
}

// The embedded NATS keeps a deleted message's bytes beside a neighbour that stays, and a firing by hand is a command.
func TestErasedFiringsLeaveTheFilesOfTheEmbeddedNATS(t *testing.T) {
	t.Parallel()
	r, before := rig.Start(t), filepath.Join(t.TempDir(), "before.tar.zst")
	r.AddDurable("pay", "order.paid", wire.Durability{})
	r.AddDurable("ship", "order.packed", wire.Durability{})
	r.MustCLI("backup", before)
	event, byHand, kept := rand.Text(), rand.Text(), rand.Text()
	r.MustCLI("triggers", "fire", "ship", "--data", `"`+kept+`"`)
	r.AwaitFirings("ship", wire.FiringWaiting, 1)
	r.MustCLI("triggers", "disable", "ship")
	fired, stop := collectFirings(r)
	emit(r, "order.paid", event)
	r.MustCLI("triggers", "fire", "pay", "--data", `"`+byHand+`"`)
	ids := []string{testenv.Receive(t, fired).ID, testenv.Receive(t, fired).ID}
	r.AwaitFirings("pay", wire.FiringDone, 2)
	stop()
	r.Commit(rig.DoneRun(ids[0]), rig.DoneRun(ids[1]))
	r.MustCLI("runs", "erase", ids[0], ids[1], "--yes")
	testenv.Eventually(t, func() error {
		commands := rig.Surely(r.JS.Stream(r.Ctx(), wire.StreamTriggers)).CachedInfo().State
		events := rig.Surely(r.JS.Stream(r.Ctx(), wire.StreamEvents)).CachedInfo().State
		if commands.NumDeleted != 1 || events.Msgs > 0 {
			return fmt.Errorf("%d commands are deleted, and %d events are left", commands.NumDeleted, events.Msgs)
		}
		return nil
	})
	r.Stop()
	require.NotEmpty(t, r.FilesHolding(filepath.Join(r.Data, "nats"), event))
	r.MustCLI("compact", "--data", r.Data)
	assert.Empty(t, r.FilesHolding(r.Data, event))
	assert.Empty(t, r.FilesHolding(r.Data, byHand))

	r.Start()
	r.MustCLI("triggers", "enable", "ship")
	fired, stop = collectFirings(r)
	expectBodies(t, fired, `"`+kept+`"`)
	stop()

	r.Stop()
	r.MustCLI("restore", before, "--data", r.Data, "--force")
	r.Start("--adopt")
	r.AwaitDrained()
	for _, stream := range rig.Ask(r, wire.GetStatus, wire.Empty{}).Streams {
		assert.Zero(t, stream.Trimmed, "the erased command is no loss")
	}
}

func TestAnErasureSweepsEveryShardOfACluster(t *testing.T) {
	t.Parallel()
	r := rig.New(t, "--keep-cache")
	r.UseValkeyCluster(true)
	r.Start()
	var entries []rig.Entry
	for seq := range 30 {
		entries = append(entries, personalNode("ann", seq, wire.Done, "ann"))
	}
	for i := range 10 {
		entries = append(entries, rig.Pack(personalNode("ann", 100+i, wire.Done, "ann"), personalNode("bob", i, wire.Done, "bob")))
	}
	r.Commit(entries...)
	r.MustCLI("runs", "erase", "ann", "--yes")
	testenv.Eventually(t, func() error {
		for _, e := range entries {
			value, _ := r.KV.Do(r.Ctx(), r.KV.B().Get().Key(e.Key).Build()).ToString()
			if strings.Contains(value, `"ann"`) || strings.Contains(value, `"bob"`) != wire.IsPackKey(e.Key) {
				return fmt.Errorf("%s holds %q", e.Key, value)
			}
		}
		return nil
	})
}
