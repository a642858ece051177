package runlog

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

func TestBlocksEncodedAheadStandOnlyForTheSameEntries(t *testing.T) {
	type write struct {
		seq   int
		state string
	}
	whole := []write{{wire.RunSeq, wire.Done}, {0, wire.Done}, {1, wire.Failed}, {2, wire.Done}}
	for name, before := range map[string][]write{
		"a new run":      nil,
		"its open forms": {{wire.RunSeq, wire.Running}, {1, wire.Running}},
		"a loose node":   {{3, wire.Done}},
		"the same keys":  whole,
		"a packed node":  {{wire.RunSeq, wire.Done}, {3, wire.Done}},
	} {
		for _, size := range []int{100, blockBytes / 2} {
			t.Run(fmt.Sprint(name, " ", size), func(t *testing.T) {
				l, model := newTestLog(t), map[wire.Key]string{}
				prepare := func(writes []write, filler string) Prepared {
					var values []*Value
					for _, w := range writes {
						raw := fmt.Sprintf(`{"status":%q,"state":%[1]q,"result":"%d%s"}`, w.state, w.seq, strings.Repeat(filler, size))
						v := &Value{Key: wire.Key{ExecutionID: "a", Seq: w.seq}, Raw: raw}
						require.True(t, v.Parse())
						values, model[v.Key] = append(values, v), raw
					}
					return Prepare(values)
				}
				first, second := prepare(before, "x"), prepare(whole, "y")
				require.NotEmpty(t, second.runs[0].ready.encoded)
				l.write(func(w *Writer) { w.PutPrepared(first) })
				l.write(func(w *Writer) { w.PutPrepared(second) })
				require.NoError(t, l.DB.View(Check))
				l.view(func(s *Snapshot) { requireModel(t, s, model) })
			})
		}
	}
}

func closedValue(t *testing.T, id string, seq, size int) *Value {
	raw := fmt.Sprintf(`{"status":"done","state":"done","result":"%d%s"}`, seq, strings.Repeat("x", size))
	v := &Value{Key: wire.Key{ExecutionID: id, Seq: seq}, Raw: raw}
	require.True(t, v.Parse())
	return v
}

func TestBlocksEncodedAheadFollowTheLooseEntries(t *testing.T) {
	l, model := newTestLog(t), map[wire.Key]string{}
	for _, seqs := range [][]int{{0}, {1, 2, 3}, {4}, {wire.RunSeq, 5, 6, 7, 8, 9}} {
		var values []*Value
		for _, seq := range seqs {
			v := closedValue(t, "a", seq, blockBytes/2)
			values, model[v.Key] = append(values, v), v.Raw
		}
		prepared := Prepare(values)
		ready := prepared.runs[0].ready.encoded
		require.Equal(t, len(seqs) > 1, len(ready) > 0)
		l.write(func(w *Writer) { w.PutPrepared(prepared) })
		for _, block := range ready {
			require.NotZero(t, [4]byte(block), "a block that is stored has its checksum")
		}
		require.NoError(t, l.DB.View(Check))
		l.view(func(s *Snapshot) { requireModel(t, s, model) })
	}
}

func TestRunsThatEndKeepTheirOrderAmongManyOthers(t *testing.T) {
	var values []*Value
	var ending, others []string
	for i := 2 * manyRuns; i > 0; i-- {
		v := closedValue(t, fmt.Sprintf("%05d", i), 1, 0)
		if i%10 == 0 {
			v, ending = closedValue(t, v.Key.ExecutionID, wire.RunSeq, 0), append(ending, v.Key.ExecutionID)
		} else {
			others = append(others, v.Key.ExecutionID)
		}
		v.Order, values = len(values), append(values, v)
	}
	slices.Sort(others)
	newTestLog(t).write(func(w *Writer) { require.Equal(t, append(others, ending...), w.Put(values).IDs) })
}
