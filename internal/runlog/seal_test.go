package runlog

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bits-and-blooms/bitset"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
)

func (l *testLog) seal() { require.NoError(l.t, l.SealAll()) }

// closedRuns have their id in a word of their own entry and of a node.
func closedRuns(ids ...string) map[wire.Key]string {
	entries := map[wire.Key]string{}
	for _, id := range ids {
		entries[wire.RunKey(id)] = fmt.Sprintf(`{"status":"done","params":"own%s"}`, id)
		entries[nodeKey(id, 1)] = fmt.Sprintf(`{"state":"done","result":"node%s"}`, id)
	}
	return entries
}

// hasPosting reports whether a segment has a word, for a live member or a dead one.
func (l *testLog) hasPosting(word string) (found bool) {
	l.view(func(s *Snapshot) {
		for _, g := range s.storedIndex().Segments {
			for r := g.readPostings(); len(r.rest) > 0; {
				found = r.next().term.prefix() == WordTerm([]byte(word)).prefix() || found
			}
		}
	})
	return found
}

func (l *testLog) slabText() (text []byte) {
	l.view(func(s *Snapshot) {
		for key := range keysFrom(s.bucket(slabsBucket), nil) {
			slab := s.readSlab(numberIn(key))
			text = slices.Concat(text, slab.text(span{0, slab.split}), slab.text(span{slab.split, slab.size - slab.split}))
		}
	})
	return text
}

func (l *testLog) sealedRuns() (runs int) {
	l.view(func(s *Snapshot) { runs = s.Index().Runs() })
	return runs
}

func TestOnlyRunsThatAreClosedAndLeftAloneAreSealed(t *testing.T) {
	l := newTestLog(t)
	l.put(closedRuns("old"))
	l.put(map[wire.Key]string{wire.RunKey("open"): `{"status":"waiting"}`})
	l.now = l.now.Add(SealAfter)
	l.put(closedRuns("young"))
	step := sealStep(func() (bool, error) { return l.sealStep(SealAfter, smallBatchBytes) })
	require.NoError(t, step.untilDone())
	require.Equal(t, 1, l.sealedRuns())
	l.now = l.now.Add(-time.Hour)
	require.NoError(t, step.untilDone())
	require.Equal(t, 2, l.sealedRuns(), "a clock that is set back holds nothing up")
}

func TestRemovedBytesLeaveSlabsAndSegments(t *testing.T) {
	for name, remove := range map[string]func(*testLog){
		"erasure": func(l *testLog) {
			l.write(func(w *Writer) { w.Erase(w.WholeTrees([]string{"b"}), l.now.Add(time.Hour)) })
		},
		"purge": func(l *testLog) {
			l.write(func(w *Writer) { w.Delete(w.Run([]byte("b"))) })
			require.NoError(l.t, purge(l.DB))
		},
	} {
		l := newTestLog(t)
		l.put(closedRuns("a", "b", "c"))
		l.seal()
		require.True(t, l.hasPosting("nodeb") && bytes.Contains(l.slabText(), []byte("nodeb")))
		remove(l)
		require.False(t, l.hasPosting("nodeb") || l.hasPosting("ownb"), name)
		require.NotRegexp(t, "nodeb|ownb", string(l.slabText()), name)
		require.True(t, l.hasPosting("nodec"))
		require.NoError(t, l.DB.Check(Check))
		l.view(func(s *Snapshot) { requireModel(t, s, closedRuns("a", "c")) })
	}
}

func TestNothingSealedOutlastsItsRuns(t *testing.T) {
	l := newTestLog(t)
	l.put(closedRuns("a", "b"))
	l.seal()
	l.write(func(w *Writer) { w.Delete(w.Run([]byte("a"))) })
	l.write(func(w *Writer) { w.Delete(w.Run([]byte("b"))) })
	l.seal()
	l.view(func(s *Snapshot) {
		for _, name := range [][]byte{slabsBucket, holesBucket, segmentsBucket, segmentRunsBucket, postingsBucket, countsBucket} {
			require.Zero(t, s.bucket(name).Len(), string(name))
		}
	})
}

func TestRunsMayChangeWhileAStepIsPrepared(t *testing.T) {
	l, model := newTestLog(t), closedRuns("a", "b", "c", "d", "e")
	stepAround := func(rewritten, removed string) {
		var put func(*Writer)
		l.view(func(s *Snapshot) { put = s.prepareStep(0, largeBatchBytes) })
		model[nodeKey(rewritten, 1)] = `{"state":"failed"}`
		l.put(map[wire.Key]string{nodeKey(rewritten, 1): model[nodeKey(rewritten, 1)]})
		l.write(func(w *Writer) { w.Delete(w.Run([]byte(removed))) })
		maps.DeleteFunc(model, func(key wire.Key, _ string) bool { return key.ExecutionID == removed })
		l.write(put)
		require.NoError(t, l.DB.Check(Check))
		l.view(func(s *Snapshot) { requireModel(t, s, model) })
	}
	l.put(model)
	stepAround("a", "b")
	require.Equal(t, 3, l.sealedRuns())
	l.put(closedRuns("f", "g", "h"))
	maps.Copy(model, closedRuns("f", "g", "h"))
	_, err := l.sealStep(0, largeBatchBytes)
	require.NoError(t, err)
	stepAround("c", "g")
	l.view(func(s *Snapshot) { require.Len(t, s.Index().Segments, 1, "that step was a merge") })
	require.Equal(t, 5, l.sealedRuns())
}

func TestTheIndexHoldsNoMaskedValueAndFollowsTheMask(t *testing.T) {
	l := newTestLog(t)
	l.Mask = mask.Default()
	l.put(map[wire.Key]string{wire.RunKey("a"): `{"status":"done","params":{"password":"hunter2","ssn":"s123"},"labels":{"token":"t9"}}`})
	holdsLabel := func() bool {
		var may, sure bitset.BitSet
		l.view(func(s *Snapshot) {
			s.Index().Segments[0].Holding(FieldTerm("labels", "token", []byte("t9")), &may, &sure)
		})
		return may.Any()
	}
	l.seal()
	require.Equal(t, []bool{false, true, false}, []bool{l.hasPosting("hunter2"), l.hasPosting("s123"), holdsLabel()})

	l.Mask, _ = mask.New("ssn")
	require.Zero(t, l.sealedRuns(), "the old index is not used for a moment")
	require.NoError(t, l.DB.Check(Check))
	l.seal()
	require.Equal(t, []bool{true, false, true}, []bool{l.hasPosting("hunter2"), l.hasPosting("s123"), holdsLabel()})
	require.NoError(t, l.DB.Check(Check))
}

func TestCheckFindsAnIndexThatIsWrongUnderRightChecksums(t *testing.T) {
	for name, spoil := range map[string]func(*Writer, *Segment){
		"a term too few": func(w *Writer, _ *Segment) { w.deletePrefix(w.bucket(postingsBucket), nil) },
		"a term too many": func(w *Writer, g *Segment) {
			var e postingEncoder
			e.add(^Term(0), 0)
			e.finish()
			w.ok(w.bucket(postingsBucket).Put(postingsKey(g.through, e.rows[0].lastPrefix), e.rows[0].value))
		},
		"a run too few": func(w *Writer, g *Segment) { w.unsealed = []uint64{g.through} },
		"a hole":        func(w *Writer, _ *Segment) { w.newHoles[1] = []span{{0, 1}} },
		"a count":       func(w *Writer, _ *Segment) { w.counts.add(w.Run([]byte("a")), 1) },
	} {
		l := newTestLog(t)
		l.put(closedRuns("a", "b"))
		l.seal()
		require.NoError(t, l.DB.Check(Check))
		l.write(func(w *Writer) { spoil(w, w.Index().Segments[0]) })
		require.Error(t, l.DB.Check(Check), name)
	}
}

func TestADamagedIndexIsMadeAnew(t *testing.T) {
	for _, name := range [][]byte{segmentsBucket, segmentRunsBucket, postingsBucket, sealingBucket} {
		l := newTestLog(t)
		l.put(closedRuns("a"))
		l.seal()
		var key string
		l.view(func(s *Snapshot) { key = string(firstKey(s.bucket(name), nil)) })
		require.True(t, l.flip(row{string(name), key}))
		l.put(closedRuns("b"))
		l.seal()
		require.NoError(t, l.DB.Check(Check), string(name))
		require.Equal(t, 2, l.sealedRuns())
	}
}

func (l *testLog) putOversize(id string) {
	entries := closedRuns(id)
	for seq := range 3 {
		entries[nodeKey(id, seq+2)] = `{"state":"done","result":"` + strings.Repeat("x", maxSealedRun/3) + `"}`
	}
	l.put(entries)
}

func TestARunThatIsTooLargeToSealIsStillFound(t *testing.T) {
	l := newTestLog(t)
	l.putOversize("huge")
	l.put(closedRuns("small"))
	l.seal()
	l.view(func(s *Snapshot) {
		var unsealed []string
		for run := range s.Index().Unsealed() {
			unsealed = append(unsealed, string(run.ID))
		}
		require.Equal(t, []string{"huge"}, unsealed)
	})
}

func TestRunsThatRetentionIsAboutToTakeAreNotSealed(t *testing.T) {
	l := newTestLog(t)
	sealer := &Sealer{Log: l.Log}
	ageAfterRemoving := func(runs int) time.Duration {
		l.now = l.now.Add(sealEvery)
		l.write(func(w *Writer) {
			for i := range runs {
				w.rememberRemoved(&Summary{ID: fmt.Append(nil, i)}, 1)
			}
		})
		return sealer.age()
	}
	l.put(closedRuns("a"))
	require.Equal(t, SealAfter, ageAfterRemoving(1000), "the first look knows no pace")
	require.Equal(t, turnover, ageAfterRemoving(1000))
	require.Equal(t, SealAfter, ageAfterRemoving(10))
}
