package runlog

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

type version1Write struct {
	key wire.Key
	raw string
}

// version1Writes are what testdata/version1.db.gz was given by the released code: a transaction each, a
// minute apart from 1788000000000 on. Retention had then begun to remove the tree of "doomed".
func version1Writes() [][]version1Write {
	run := func(id, raw string) version1Write { return version1Write{wire.RunKey(id), raw} }
	node := func(id string, seq int, raw string) version1Write {
		return version1Write{wire.Key{ExecutionID: id, Seq: seq}, raw}
	}
	long := []version1Write{run("long", `{"workflow":"w","status":"running","startedAt":1788000000001}`)}
	for seq := 1; seq <= 30_000; seq += 1 + seq%7/6 {
		long = append(long, node("long", seq, `{"state":"done"}`))
	}
	return [][]version1Write{
		{run("child", `KVJ0{"workflow":"c","status":"failed","parentExecutionId":"long","labels":{"order":"42"}}`)},
		long,
		{node("headless", 9, `{"state":"running","startedAt":1788000000009}`)},
		{node("headless", 2, `{"state":"done","startedAt":1788000000002}`), node("long", 40_000, `{"state":"running"}`)},
		{run("large", `{"status":"canceled","params":"`+strings.Repeat("p", 200_000)+`"}`)},
		{run("waiting", `{"status":"waiting"}`), run("twice", `{"status":"running","status":"done"}`)},
		{run("doomed", `{"status":"done"}`), run("doomedChild", `{"status":"done","parentExecutionId":"doomed"}`)},
	}
}

// version1Folder has the fixture, with one piece of text replaced by another of the same length.
func version1Folder(t *testing.T, old, replacement string) string {
	packed, err := os.ReadFile("testdata/version1.db.gz")
	require.NoError(t, err)
	unpacker, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	file, err := io.ReadAll(unpacker)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(Format.Path(dir), bytes.ReplaceAll(file, []byte(old), []byte(replacement)), 0o600))
	return dir
}

func TestVersion1IsMigratedWhole(t *testing.T) {
	t.Parallel()
	db, err := store.Open(version1Folder(t, "", ""), Format)
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Check(Check))
	l := &testLog{Log: &Log{DB: db, Now: time.Now}, t: t}
	entries, writtenAt := map[wire.Key]string{}, map[string]int64{}
	for minute, writes := range version1Writes() {
		for _, w := range writes {
			entries[w.key], writtenAt[w.key.ExecutionID] = w.raw, 1788000000000+int64(minute)*60_000
		}
	}
	require.Empty(t, l.markedRuns(entries))
	l.write(func(w *Writer) {
		var order, open []string
		for run := w.WrittenAfter(0); run != nil; run = w.WrittenAfter(run.Order) {
			order = append(order, string(run.ID))
			require.Equal(t, writtenAt[string(run.ID)], run.WrittenAt)
		}
		require.Equal(t, []string{"child", "headless", "long", "large", "waiting", "twice", "doomed", "doomedChild"}, order)
		for run := range w.OpenRuns() {
			open = append(open, string(run.ID))
		}
		require.Equal(t, []string{"headless", "long", "waiting"}, open)
		require.EqualValues(t, 1788000000009, w.Run([]byte("headless")).StartedAt)
		require.Equal(t, wire.Cancelled, string(w.Run([]byte("large")).Status))
		require.Equal(t, "long", string(w.OldestOfLargest(ByBytesOfOpenParents).root))
		require.Equal(t, 2, w.First(KindRemoving).Runs)
	})
}

func TestADamagedVersion1IsRefusedAndCanBeRepaired(t *testing.T) {
	t.Parallel()
	dir := version1Folder(t, `"order":"42"}}`, `"order":"42"}]`)
	_, err := store.Open(dir, Format)
	require.ErrorContains(t, err, `run "child"`)
	folder, err := store.Lock(dir)
	require.NoError(t, err)
	defer folder.Unlock()
	repaired, err := folder.Repair(t.Context(), Format, nil)
	require.NoError(t, err)
	require.Equal(t, []string{partOfRun([]byte("child"))}, repaired.Lost)
}
