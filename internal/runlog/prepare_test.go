package runlog

import (
	"fmt"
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
