package runlog

import (
	"bytes"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// One batch ends at this many runs, or at one of these sizes of entries. Intake waits less for a small one to be
// stored, but small ones leave more to merge.
const (
	sealBatchRuns   = 512
	smallBatchBytes = 256 << 10
	largeBatchBytes = 2 << 20
)

// A sealBatch is the next runs to seal. It is prepared on a snapshot, so that intake waits only for its rows to be
// stored, and holds nothing of that snapshot.
type sealBatch struct {
	segment draft
	runs    []sealedRun
	slabs   [][]byte
	// parts and pending are the text and the blocks of the slab that is being filled.
	parts   [2][]byte
	pending []*sealedBlock
}

type sealedRun struct {
	id     []byte
	order  uint64
	blocks []*sealedBlock
	// keepsOrdinal says that the run has rows under its ordinal besides these blocks.
	keepsOrdinal bool
}

type sealedBlock struct {
	key blockKey
	// head has the slab's position in the batch, from one, in place of its number.
	head blockHead
}

// prepareSeal returns nil if no write is older than after.
func (s *Snapshot) prepareSeal(through uint64, after time.Duration, batchBytes int64) *sealBatch {
	b, size, passed := &sealBatch{}, int64(0), 0
	var terms termCollector
	for run := s.WrittenAfter(through); run != nil; run = s.WrittenAfter(run.Order) {
		// A write that lies in the future is one that the clock has been set back from.
		age := s.Now.Sub(time.UnixMilli(run.WrittenAt))
		if 0 <= age && age < after || size >= batchBytes || passed == sealBatchRuns {
			break
		}
		b.segment.through, passed = run.Order, passed+1
		if run.isSealable() {
			terms.collect(s, run, b.segment.addMember(run.Order, run.StartedAt))
			b.addBlocks(s, run)
			size += run.Bytes
		}
	}
	if passed == 0 {
		return nil
	}
	b.endSlab()
	pairs := terms.sorted()
	// Words are cut in the merge that fills a segment, unless it is full from the start.
	b.segment.postings.cutsRareWords = len(terms.lastWith)*numberBytes >= fullPostingBytes
	for _, pair := range pairs {
		b.segment.postings.add(pair.term, pair.member)
	}
	return b
}

func (b *sealBatch) addBlocks(s *Snapshot, run *Summary) {
	sealed := sealedRun{id: bytes.Clone(run.ID), order: run.Order}
	for key := range s.blockKeys(run, wire.RunSeq, (*store.Cursor).Next) {
		stored := s.block(key)
		if stored.ref.slab != 0 || key.flags()&lost != 0 || stored.index == nil || !stored.decompress(nil) {
			sealed.keepsOrdinal = true
			continue
		}
		sealed.keepsOrdinal = sealed.keepsOrdinal || key.flags()&large != 0
		block := &sealedBlock{key: bytes.Clone(key), head: blockHead{count: stored.count, index: bytes.Clone(stored.index)}}
		block.head.ref = slabRef{uint64(len(b.slabs) + 1), b.addText(0, stored.plain), b.addText(1, stored.bodies)}
		sealed.blocks, b.pending = append(sealed.blocks, block), append(b.pending, block)
		if len(b.parts[0])+len(b.parts[1]) >= slabBytes {
			b.endSlab()
		}
	}
	b.runs = append(b.runs, sealed)
}

func (b *sealBatch) addText(part int, text []byte) span {
	at := len(b.parts[part])
	b.parts[part] = append(b.parts[part], text...)
	return span{at, len(text)}
}

func (b *sealBatch) endSlab() {
	if len(b.pending) == 0 {
		return
	}
	for _, block := range b.pending {
		block.head.ref.bodies.at += len(b.parts[0])
	}
	b.slabs = append(b.slabs, encodeSlab(b.parts))
	b.parts, b.pending = [2][]byte{b.parts[0][:0], b.parts[1][:0]}, nil
}

// putBatch stores a batch. A run that has been written or removed since it was prepared is left as it is.
func (w *Writer) putBatch(b *sealBatch) {
	slabs := w.bucket(slabsBucket)
	slabs.SetFillPercent(1)
	lastSlab := slabs.Sequence()
	for _, value := range b.slabs {
		w.ok(slabs.Put(store.Uint64Key(w.next(slabs)), value))
	}
	for _, sealed := range b.runs {
		for _, block := range sealed.blocks {
			block.head.ref.slab += lastSlab
		}
		if run := w.Run(sealed.id); run != nil && run.Order == sealed.order {
			w.replaceBlocks(run, sealed)
			continue
		}
		b.segment.strike(sealed.order)
		for _, block := range sealed.blocks {
			w.newHoles.add(block.head.ref)
		}
	}
	w.putSegment(&b.segment)
	w.sealThrough(b.segment.through, w.mask)
}

// replaceBlocks gives a run a new ordinal if it can. Its short rows then fill pages at the end of the bucket,
// where in the place of the long ones each would have a page nearly to itself.
func (w *Writer) replaceBlocks(before *Summary, sealed sealedRun) {
	run := *before
	if !sealed.keepsOrdinal {
		run.ordinal = w.next(w.blocks)
		w.reindex(before, &run)
	}
	for _, block := range sealed.blocks {
		w.ok(w.blocks.Delete(block.key))
		w.ok(w.blocks.Put(numberedKey(run.ordinal, block.key[numberBytes:]), block.head.appendSealed(w.value[:0])))
	}
}
