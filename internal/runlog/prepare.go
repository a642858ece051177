package runlog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Prepared values are ready for Writer.PutPrepared.
type Prepared struct{ runs []runValues }

// Prepare does the part of Writer.Put that needs no transaction, so that another core can do it while the
// store's one writer is busy. It groups parsed values by run, and compresses the blocks that it can foresee.
func Prepare(values []*Value) Prepared {
	runs := groupByRun(values)
	s := scratches.Get().(*scratch)
	for i := range runs {
		runs[i].ready = s.encodeAhead(runs[i].values)
	}
	s.release()
	return Prepared{runs}
}

type runValues struct {
	id        string
	values    []*Value
	count     int
	lastOrder int
	ready     readyBlocks
}

// groupByRun returns each run's values by seq and else in their order, the run that was written last at the end.
func groupByRun(values []*Value) []runValues {
	var runs []runValues
	index, runOf := map[string]int32{}, make([]int32, len(values))
	for i, v := range values {
		r, known := index[v.Key.ExecutionID]
		if !known {
			r = int32(len(runs))
			index[v.Key.ExecutionID], runs = r, append(runs, runValues{id: v.Key.ExecutionID})
		}
		runOf[i] = r
		runs[r].count++
		runs[r].lastOrder = max(runs[r].lastOrder, v.Order)
	}
	grouped := make([]*Value, len(values))
	for i := range runs {
		runs[i].values, grouped = grouped[:0], grouped[runs[i].count:]
	}
	for i, v := range values {
		runs[runOf[i]].values = append(runs[runOf[i]].values, v)
	}
	for _, run := range runs {
		slices.SortStableFunc(run.values, func(a, b *Value) int { return cmp.Compare(a.Key.Seq, b.Key.Seq) })
	}
	slices.SortFunc(runs, func(a, b runValues) int { return cmp.Compare(a.lastOrder, b.lastOrder) })
	return inPageOrder(runs)
}

// manyRuns have more pages than a processor's cache holds.
const manyRuns = 1000

// inPageOrder puts the runs of which only nodes came in front and by id, if they are many. The look-ups of each then
// meet the pages of the one before. Runs that start or end keep their order, which retention goes by.
func inPageOrder(runs []runValues) []runValues {
	if len(runs) < manyRuns {
		return runs
	}
	var onlyNodes, others []runValues
	for _, run := range runs {
		if run.values[0].Key.Seq == wire.RunSeq {
			others = append(others, run)
		} else {
			onlyNodes = append(onlyNodes, run)
		}
	}
	if len(onlyNodes) < manyRuns {
		return runs
	}
	slices.SortFunc(onlyNodes, func(a, b runValues) int { return strings.Compare(a.id, b.id) })
	return append(onlyNodes, others...)
}

// readyBlocks were encoded from values alone. The Writer uses them only when what it packs ends with those, so a wrong
// guess at what the store holds costs nothing but time.
type readyBlocks struct {
	values  []*Value
	encoded []store.Copy
}

// cut splits off the last pieces if they are the values. Otherwise ready is empty.
func (b readyBlocks) cut(pieces []piece) (others, ready []piece) {
	at := max(0, len(pieces)-len(b.values))
	same := func(v *Value, p piece) bool { return v.Key.Seq == p.seq && v.Flags == p.flags && v.Raw == p.text }
	if !slices.EqualFunc(b.values, pieces[at:], same) {
		return pieces, nil
	}
	return pieces[:at], pieces[at:]
}

// encodeAhead takes a run's values, sorted by seq. It encodes them if they are likely to be packed by themselves:
// they are a closed run with no gap among its nodes, or closed nodes that fill a block.
func (s *scratch) encodeAhead(values []*Value) (ready readyBlocks) {
	if repeatsAKey(values) {
		values, _ = lastOfEachKey(values)
	}
	hasOwnEntry := values[0].Key.Seq == wire.RunSeq
	whole := hasOwnEntry && values[0].Flags&Closed != 0 && values[len(values)-1].Key.Seq < len(values)
	if hasOwnEntry && !whole {
		// It belongs in a block with the run's first nodes.
		values = values[1:]
	}
	s.pieces = s.pieces[:0]
	for _, v := range values {
		if v.Flags&Closed == 0 || v.Flags&large != 0 {
			return readyBlocks{}
		}
		s.pieces = append(s.pieces, v.piece())
	}
	if !whole && lengthOf(s.pieces) < blockBytes {
		return readyBlocks{}
	}
	ready.values = values
	for _, part := range splitIntoBlocks(s.pieces) {
		s.value = s.appendBlock(s.value[:0], part)
		ready.encoded = append(ready.encoded, store.CopyOf(s.value))
	}
	return ready
}
