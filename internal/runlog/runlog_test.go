package runlog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

type testLog struct {
	*Log
	t   *testing.T
	now time.Time
}

func newTestLog(t *testing.T) *testLog {
	db, err := store.Open(t.TempDir(), Format)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	l := &testLog{t: t, now: time.UnixMilli(1788000000000)}
	l.Log = &Log{DB: db, StallAfter: time.Hour, Now: func() time.Time { return l.now }}
	return l
}

func (l *testLog) write(fn func(*Writer)) {
	require.NoError(l.t, l.Update(fn))
}

func (l *testLog) put(entries map[wire.Key]string) {
	var values []*Value
	byName := func(a, b wire.Key) int { return strings.Compare(a.String(), b.String()) }
	for i, key := range slices.SortedFunc(maps.Keys(entries), byName) {
		v := &Value{Key: key, Raw: entries[key], Order: i}
		require.True(l.t, v.Parse())
		values = append(values, v)
	}
	l.write(func(w *Writer) { w.Put(values) })
}

func (l *testLog) view(fn func(*Snapshot)) {
	require.NoError(l.t, l.View(func(s *Snapshot) error {
		fn(s)
		return nil
	}))
}

func randomEntry(random *rand.Rand) string {
	state := []string{wire.Running, wire.Running, wire.Done, wire.Failed}[random.IntN(4)]
	size := random.IntN(900)
	if random.IntN(25) == 0 {
		size = []int{5000, 30_000, largeEntry, 2 * chunkBytes, 200_000}[random.IntN(5)] - random.IntN(150)
	}
	return fmt.Sprintf(`%s{"status":%q,"state":%[2]q,"startedAt":%d,"parentExecutionId":%q,"result":"%d%s"}`,
		[]string{"", wire.EntryMagic}[random.IntN(2)], state, random.IntN(5)-1, []string{"", "a", "a:n"}[random.IntN(3)],
		random.Int(), strings.Repeat("x", size))
}

func TestAnyWritesAndDeletesMatchAModel(t *testing.T) {
	for seed := range uint64(6) {
		random, l := rand.New(rand.NewPCG(seed, 0)), newTestLog(t)
		ids, model := []string{"a", "a:n", "ab"}, map[wire.Key]string{}
		for step := range 120 {
			if gone := ids[random.IntN(len(ids))]; random.IntN(40) == 0 {
				l.write(func(w *Writer) {
					if run := w.Run([]byte(gone)); run != nil {
						w.Delete(run)
					}
				})
				maps.DeleteFunc(model, func(key wire.Key, _ string) bool { return key.ExecutionID == gone })
			}
			entries := map[wire.Key]string{}
			for range 1 + random.IntN(1<<random.IntN(7)) {
				// Mostly near the end, as a runtime writes, and sometimes anywhere.
				seq := []int{wire.RunSeq, random.IntN(400), 3*step + random.IntN(9), 3*step + random.IntN(9)}[random.IntN(4)]
				if seq != wire.RunSeq || seed%2 == 0 || step > 90 {
					entries[wire.Key{ExecutionID: ids[random.IntN(len(ids))], Seq: seq}] = randomEntry(random)
				}
			}
			l.put(entries)
			for key, raw := range entries {
				if old, ok := model[key]; !ok || strings.Contains(old, wire.Running) || !strings.Contains(raw, wire.Running) {
					model[key] = raw
				}
			}
			if step%9 == 0 && seed >= 2 {
				l.seal()
			}
			if step%50 == 0 {
				require.NoError(t, purge(l.DB))
			}
			if step%20 == 19 {
				require.NoError(t, l.DB.View(Check), "seed %d, step %d", seed, step)
				l.view(func(s *Snapshot) { requireModel(t, s, model) })
			}
		}
	}
}

func requireModel(t *testing.T, s *Snapshot, model map[wire.Key]string) {
	found := 0
	for run := range s.Runs() {
		var failed []int
		for e := range s.Entries(run, wire.RunSeq, Any) {
			want := model[wire.Key{ExecutionID: string(run.ID), Seq: e.Seq}]
			require.True(t, want == string(e.Bytes(0, e.Size)), "%s %d", run.ID, e.Seq)
			require.Equal(t, want[len(want)/2:][:9], string(e.Bytes(len(want)/2, 9)))
			if found++; e.Seq != wire.RunSeq && strings.Contains(want, wire.Failed) {
				failed = append(failed, e.Seq)
			}
		}
		below := wire.MaxSeq + 1
		for _, seq := range slices.Backward(failed) {
			e, ok := s.Last(run, below, Failed)
			require.True(t, ok)
			require.Equal(t, seq, e.Seq)
			below = seq
		}
		_, ok := s.Last(run, below, Failed)
		require.False(t, ok)
	}
	require.Equal(t, len(model), found)
}

func TestSilentRunsDoNotKeepDeadLooseRecords(t *testing.T) {
	l := newTestLog(t)
	model, lastWrite := map[wire.Key]string{}, map[string]uint64{}
	padding := strings.Repeat("x", 500)
	for round := range 60 {
		silent := wire.Key{ExecutionID: fmt.Sprint("silent", round), Seq: 1}
		entries := map[wire.Key]string{silent: `{"state":"running"}`}
		for run := range 200 {
			entries[wire.RunKey(fmt.Sprint(round, "-", run))] = fmt.Sprintf(`{"status":"running","params":%q}`, padding)
			entries[wire.RunKey(fmt.Sprint(round-1, "-", run))] = `{"status":"done"}`
		}
		l.put(entries)
		maps.Copy(model, entries)
		l.view(func(s *Snapshot) { lastWrite[silent.ExecutionID] = s.Run([]byte(silent.ExecutionID)).Order })
	}
	require.NoError(t, l.DB.View(Check))
	l.view(func(s *Snapshot) {
		requireModel(t, s, model)
		require.Less(t, s.tx.Bucket(looseBucket).Stats().LeafInuse, 2*looseSlack)
		require.Greater(t, s.loose.Sequence(), uint64(5*looseSlack))
		for id, order := range lastWrite {
			require.Equal(t, order, s.Run([]byte(id)).Order, "packing %s is no write to it", id)
		}
	})
}

func TestStalledLooksBelowTheRun(t *testing.T) {
	l := newTestLog(t)
	run := func(status, parent string) string {
		return fmt.Sprintf(`{"status":%q,"parentExecutionId":%q}`, status, parent)
	}
	l.put(map[wire.Key]string{
		wire.RunKey("root"): run("running", ""), wire.RunKey("child"): run("done", "root"), wire.RunKey("leaf"): run("running", "child"),
		wire.RunKey("sibling"): run("running", "root"), wire.RunKey("x"): run("running", "y"), wire.RunKey("y"): run("running", "x"),
		{ExecutionID: "headless", Seq: 1}: `{"state":"done"}`,
	})
	require.Empty(t, l.stalled())
	l.now = l.now.Add(time.Hour)
	require.ElementsMatch(t, []string{"root", "leaf", "sibling", "x", "y", "headless"}, l.stalled())
	l.put(map[wire.Key]string{{ExecutionID: "leaf", Seq: 1}: `{}`, {ExecutionID: "y", Seq: 1}: `{}`})
	require.ElementsMatch(t, []string{"sibling", "headless"}, l.stalled())
}

func TestAbridgedIsSmallWhateverTheEntryHolds(t *testing.T) {
	var many strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&many, `"field%d":%d,`, i, i)
	}
	l := newTestLog(t)
	l.put(map[wire.Key]string{{ExecutionID: "a", Seq: 1}: fmt.Sprintf(`{%s"node":"n","result":%q,"error":%q}`,
		many.String(), strings.Repeat("r", 5<<20), strings.Repeat("é", 5000))})
	l.view(func(s *Snapshot) {
		e, _ := s.Entry(s.Run([]byte("a")), 1)
		abridged := e.Abridged()
		var row struct{ Node, Error, Result string }
		require.NoError(t, json.Unmarshal(abridged.Object, &row))
		require.Less(t, len(abridged.Object), 64<<10)
		require.Equal(t, "n", row.Node)
		require.Empty(t, row.Result)
		require.Equal(t, strings.Repeat("é", maxError/4)+"…"+strings.Repeat("é", maxError/4), row.Error)
		require.Equal(t, 5<<20+2, abridged.Omitted["result"])
	})
}

func TestParseTakesOnlyObjects(t *testing.T) {
	for _, raw := range []string{"", "KVJ0", "[]", "7", `"{}"`, "{", "{}{}", "KVJ1{}", `{"a":` + strings.Repeat("[", 15<<20)} {
		require.False(t, (&Value{Raw: raw}).Parse(), wire.Clip(raw, 20))
	}
	for _, raw := range []string{"{}", "KVJ0 {}\n", "{\"cut\":\"\xd0\"}", `{"wide":[` + strings.Repeat("[],", 100_000) + `[]]}`} {
		require.True(t, (&Value{Raw: raw}).Parse(), wire.Clip(raw, 20))
	}
}

func TestCheckFindsDamage(t *testing.T) {
	for _, bucket := range slices.Concat(treeBuckets, sealBuckets, [][]byte{
		runsBucket, openBucket, looseBucket, blocksBucket, chunksBucket, countsBucket,
		idsBucket, writtenBucket, childrenBucket, looseStartsBucket, membersBucket,
	}) {
		l := newTestLog(t)
		l.everyShape()
		if bytes.Equal(bucket, oversizeBucket) {
			l.putOversize("huge")
		}
		require.NoError(t, l.DB.View(Check))
		require.NoError(t, l.DB.Update(func(tx *bolt.Tx) error {
			first, _ := tx.Bucket(bucket).Cursor().First()
			return tx.Bucket(bucket).Delete(first)
		}))
		require.Error(t, l.DB.View(Check), "a record is gone from %s", bucket)
	}
}
