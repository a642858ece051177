package runlog

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// everyShape stores loose, packed, sealed and chunked entries in open and closed trees, and returns them.
func (l *testLog) everyShape() map[wire.Key]string {
	entries := map[wire.Key]string{}
	for id, run := range map[string][2]string{
		"open": {"running", ""}, "child": {"done", "open"}, "openChild": {"running", "open"}, "closed": {"failed", ""}, "gone": {"done", "open"},
	} {
		entries[wire.RunKey(id)] = fmt.Sprintf(`{"status":%q,"parentExecutionId":%q,"params":%q}`, run[0], run[1], id)
		for _, seq := range []int{1, 2, 5} {
			size := map[string]int{"child": 20_000, "closed": 70_000}[id] + 900
			entries[nodeKey(id, seq)] = fmt.Sprintf(`{"state":"done","result":%q}`, strings.Repeat(id[:1], size))
		}
	}
	l.put(entries)
	l.seal()
	late := closedRuns("unsealed")
	l.put(late)
	maps.Copy(entries, late)
	l.write(func(w *Writer) { w.Delete(w.Run([]byte("gone"))) })
	maps.DeleteFunc(entries, func(key wire.Key, _ string) bool { return key.ExecutionID == "gone" })
	return entries
}

type row struct{ bucket, key string }

func (l *testLog) rows() (rows []row) {
	l.view(func(s *Snapshot) {
		for _, name := range buckets {
			for key := range keysFrom(s.bucket(name), nil) {
				rows = append(rows, row{string(name), string(key)})
			}
		}
	})
	return rows
}

// flip changes a bit of a row's value, and reports whether it has one beside its checksum.
func (l *testLog) flip(r row) (flipped bool) {
	require.NoError(l.t, l.DB.Update(func(tx *bolt.Tx) error {
		if len(store.BucketOf(tx, []byte(r.bucket)).Get([]byte(r.key))) == 0 {
			return nil
		}
		bucket := tx.Bucket([]byte(r.bucket))
		stored := slices.Clone(bucket.Get([]byte(r.key)))
		stored[len(stored)-1] ^= 1
		flipped = true
		return bucket.Put([]byte(r.key), stored)
	}))
	return flipped
}

// markedRuns reads everything, requires that it is right or marked, and names the runs with a mark.
func (l *testLog) markedRuns(want map[wire.Key]string) (marked []string) {
	unread := maps.Clone(want)
	l.view(func(s *Snapshot) {
		for listed := range s.Runs() {
			id, run := string(listed.ID), s.Run(listed.ID)
			require.Equal(l.t, listed.Damaged, run.Damaged)
			if run.Damaged {
				marked = append(marked, runName(run.ID))
				maps.DeleteFunc(unread, func(key wire.Key, _ string) bool { return key.ExecutionID == id })
			}
			for e := range s.Entries(run, wire.RunSeq, Any) {
				require.NotEmpty(l.t, unread[nodeKey(id, e.Seq)])
				delete(unread, nodeKey(id, e.Seq))
				if e.Intact() {
					require.True(l.t, want[nodeKey(id, e.Seq)] == string(e.Bytes(0, e.Size)))
					continue
				}
				marked = append(marked, runName(run.ID))
				require.Nil(l.t, e.Bytes(0, e.Size))
				require.ErrorContains(l.t, s.err, runName(run.ID))
				s.err = nil
			}
		}
	})
	require.Empty(l.t, unread)
	return slices.Compact(marked)
}

func TestEachDamagedRowIsMarkedNamedAndWrittenAround(t *testing.T) {
	t.Parallel()
	sample := newTestLog(t)
	sample.everyShape()
	for i := range sample.rows() {
		l := newTestLog(t)
		entries := l.everyShape()
		damaged := l.rows()[i]
		if !l.flip(damaged) {
			continue
		}
		marked := l.markedRuns(entries)
		err := l.DB.Check(Check)
		require.Error(t, err, damaged)
		for _, name := range marked {
			require.ErrorContains(t, err, name, damaged)
		}

		later := map[wire.Key]string{wire.RunKey("new"): `{"parentExecutionId":"child"}`}
		for _, id := range []string{"open", "child", "openChild", "closed"} {
			later[wire.RunKey(id)], later[nodeKey(id, 3)] = `{"status":"done"}`, `{"state":"done"}`
		}
		l.put(later)
		maps.Copy(entries, later)
		require.Subset(t, marked, l.markedRuns(entries), damaged)
	}
}

func TestMendKeepsWhatIsLeftAndNamesTheRest(t *testing.T) {
	t.Parallel()
	for seed := range uint64(24) {
		random, l := rand.New(rand.NewPCG(seed, 0)), newTestLog(t)
		entries, rows := l.everyShape(), l.rows()
		random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
		rows = rows[:1+random.IntN(12)]
		require.NoError(t, l.DB.Update(func(tx *bolt.Tx) (err error) {
			for _, r := range rows {
				bucket := store.BucketOf(tx, []byte(r.bucket))
				err = errors.Join(err, bucket.Delete([]byte(r.key)), bucket.SetSequence(0))
			}
			return errors.Join(err, store.SetCounter(tx, countLoose, 0))
		}))
		var lost []string
		require.NoError(t, mend(l.DB, func(what string) { lost = append(lost, what) }), seed)
		require.NoError(t, l.DB.Check(Check), seed)
		l.view(func(s *Snapshot) {
			for key, raw := range entries {
				var e Entry
				run := s.Run([]byte(key.ExecutionID))
				found := run != nil
				if found {
					e, found = s.Entry(run, key.Seq)
				}
				if found {
					require.True(t, raw == string(e.Bytes(0, e.Size)))
					continue
				}
				// Once its summary and every index are gone, nothing has the run's name.
				if run != nil || !slices.Contains(rows, row{"ids", key.ExecutionID}) {
					require.Contains(t, strings.Join(lost, " "), runName([]byte(key.ExecutionID)), "seed %d: %q", seed, rows)
				}
			}
		})
		holdsData := func(r row) bool {
			return slices.Contains([]string{"runs", "open", "loose", "blocks", "chunks", "slabs"}, r.bucket)
		}
		if !slices.ContainsFunc(rows, holdsData) {
			require.Empty(t, lost, seed)
		}
		l.put(map[wire.Key]string{wire.RunKey("new"): `{"status":"running"}`, wire.RunKey("newer"): `{}`})
		require.NoError(t, l.DB.Check(Check), seed)
	}
}
