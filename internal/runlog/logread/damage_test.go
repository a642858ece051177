package logread

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/store"
)

// plantEveryForm stores sealed, packed and open runs, and one with an entry in chunks.
func (f *fixture) plantEveryForm() (entries []written) {
	for i := range 24 {
		id, status := fmt.Sprintf("r%03d", i), []string{wire.Done, wire.Failed, wire.Running}[i%3]
		run := []written{
			runAt(i, `"endedAt":1788000001000,"workflow":"w","status":%q,"labels":{"n":"%d"}`, status, i),
			entryOf(id, 1, `{"state":%q,"startedAt":1788000000000,"endedAt":1788000000001,"result":"all only%d %s"}`,
				status, i, strings.Repeat("z", 40_000*(i/23))),
		}
		f.put(run...)
		entries = append(entries, run...)
		if i == 15 {
			f.seal()
		}
	}
	return entries
}

// answers has each reply as JSON, and "" for an error.
func (f *fixture) answers(entries []written) map[string]string {
	ctx, replies := context.Background(), map[string]string{}
	note := func(name string) func(any, error) {
		return func(reply any, err error) {
			replies[name] = ""
			if err == nil {
				encoded, _ := wire.Encode(reply)
				replies[name] = string(encoded)
			}
		}
	}
	for name, req := range map[string]wire.ListExecutionsRequest{
		"all": {}, "label": {Filter: []byte(`{"labels.n":{"eq":"4"}}`)}, "failed": {Filter: []byte(`{"status":{"eq":"failed"}}`)},
		"words": {Words: "all"}, "search": {Search: "only1"},
	} {
		note(name)(f.List(ctx, req))
	}
	note("stats")(f.Stats(ctx, wire.Empty{}))
	for _, e := range entries {
		note("tree " + e.key.ExecutionID)(f.Tree(ctx, wire.TreeRequest{ID: e.key.ExecutionID}))
		note("entry " + e.key.String())(f.Entry(ctx, wire.EntryRequest{Key: e.key.String()}))
	}
	return replies
}

func TestAfterABitFlipEveryAnswerIsRightOrMarkedOrAnError(t *testing.T) {
	t.Parallel()
	dir, now := t.TempDir(), time.Now()
	open := func() (*fixture, error) {
		db, err := store.Open(dir, runlog.Format)
		log := &runlog.Log{DB: db, StallAfter: time.Hour, Now: func() time.Time { return now }}
		return &fixture{Reader: New(log, func() int { return 1 << 20 }), t: t, maxReply: 1 << 20}, err
	}
	f, err := open()
	require.NoError(t, err)
	entries := f.plantEveryForm()
	want := f.answers(entries)
	// The last transaction then changes nothing, so a flip in its meta page loses nothing.
	require.NoError(t, f.log.DB.Update(func(*bolt.Tx) error { return nil }))
	size := f.log.DB.Size()
	require.NoError(t, f.log.DB.Close())
	whole, err := os.ReadFile(runlog.Format.Path(dir))
	require.NoError(t, err)

	random, marked := rand.New(rand.NewPCG(1, 2)), 0
	for flips := 0; flips < 150; {
		at, file := random.Int64N(size), slices.Clone(whole[:size])
		if file[at] == 0 && random.IntN(20) > 0 {
			continue
		}
		flips, file[at] = flips+1, file[at]^1<<random.IntN(8)
		require.NoError(t, os.WriteFile(runlog.Format.Path(dir), file, 0o600))
		f, err := open()
		if err != nil {
			require.True(t, store.IsDamage(err), "byte %d: %v", at, err)
			continue
		}
		got := f.answers(entries)
		isMarked := false
		for name, reply := range got {
			isMarked = isMarked || strings.HasPrefix(name, "entry") && reply == ""
			require.True(t, reply == want[name] || reply == "" || strings.Contains(reply, `"damaged":true`),
				"byte %d: %s is %.300s", at, name, reply)
		}
		if isMarked {
			marked++
			require.ErrorContains(t, f.log.DB.Check(runlog.Check), `run "r0`, "byte %d", at)
			require.NotEmpty(t, got["stats"], "byte %d", at)
		}
		require.NoError(t, f.log.DB.Close())
	}
	require.Greater(t, marked, 10)
}

func TestWhatWasRemovedIsNotShownAsNeverArrived(t *testing.T) {
	f := newFixture(t)
	node := func(id string, seq int) written { return entryOf(id, seq, `{"state":"done"}`) }
	link := func(seq int, child string) written {
		return entryOf("parent", seq, `{"state":"done","kind":"sub","childExecutionId":%q}`, child)
	}
	f.put(
		entryOf("parent", wire.RunSeq, `{"status":"running"}`), link(1, "child"), link(2, "lost"),
		entryOf("child", wire.RunSeq, `{"status":"done","parentExecutionId":"parent"}`), node("long", 1), node("long", 2),
	)
	f.remove("child")
	f.remove("long")
	f.put(node("long", 6))
	rows := f.rows("parent", 0, nil)
	require.Equal(t, []string{wire.LinkRemoved, wire.LinkMissing}, []string{rows[0].Link, rows[1].Link})
	late := f.rows("long", 0, nil)[0]
	require.Equal(t, []int{2, 3}, []int{late.RemovedBefore, late.GapBefore})
}
