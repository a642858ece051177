package runlog

import (
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// maxLoose bounds the list of loose entries, which is rewritten with the run's summary.
const maxLoose = 64

// putEntries stores a run's values, which are sorted by seq, and updates its summary.
func (w *Writer) putEntries(run *Summary, values []*Value) {
	for len(values) > 0 && values[0].Key.Seq < run.packedEnd {
		values = w.rewriteBlock(run, values)
	}
	w.looseList = w.appendLooseCells(w.looseList[:0], run)
	tail := w.merge(run, w.looseList, values, w.dropLoose)
	if len(tail) == 0 {
		return
	}
	if !run.Open() || lengthOf(tail) >= blockBytes || len(tail) >= maxLoose || unionOfFlags(tail)&large != 0 {
		w.packTail(run, tail)
		return
	}
	from := w.loose.Sequence()
	for i := range tail {
		if p := &tail[i]; p.isNew() {
			w.putLoose(p)
		}
	}
	run.setLoose(tail, from)
}

// packTail puts all of a run's entries from packedEnd on into blocks.
func (w *Writer) packTail(run *Summary, tail []piece) {
	for i := range tail {
		if p := &tail[i]; !p.isNew() {
			p.setBody(w.looseBody(p.cell))
			w.dropLoose(p.cell)
		}
	}
	run.loose = nil
	w.putBlocks(run, w.joinLastBlock(run, tail))
}

func (p *piece) isNew() bool { return p.text != "" || p.data != nil }

// setBody takes the body that a piece has in the store, which is nil if it is damaged.
func (p *piece) setBody(body []byte) {
	if len(body) == 0 {
		p.flags, p.length = p.flags&^large|lost, 0
		return
	}
	p.data = body
}

func lengthOf(pieces []piece) (length int) {
	for i := range pieces {
		length += pieces[i].length
	}
	return length
}

// merge lays values over stored cells, both sorted by seq, and counts them in the summary.
// The pieces of cells that stay have no body yet. The result is valid until the next call.
func (w *Writer) merge(run *Summary, cells []cell, values []*Value, replaced func(cell)) []piece {
	pieces := w.pieces[:0]
	for _, v := range values {
		for len(cells) > 0 && cells[0].seq < v.Key.Seq {
			pieces, cells = append(pieces, piece{cell: cells[0]}), cells[1:]
		}
		isStored := len(cells) > 0 && cells[0].seq == v.Key.Seq
		if v.Refused != "" {
			if isStored && cells[0].flags&Open != 0 {
				cells[0].flags = cells[0].flags&^refusalBits | Flags(slices.Index(refusals[:], v.Refused))<<refusalShift
			}
			continue
		}
		if isStored {
			if cells[0].flags&Closed != 0 && v.Flags&Open != 0 {
				continue
			}
			run.count(cells[0], -1)
			replaced(cells[0])
			cells = cells[1:]
		}
		pieces = append(pieces, w.admit(run, v))
	}
	for _, c := range cells {
		pieces = append(pieces, piece{cell: c})
	}
	w.pieces = pieces
	return pieces
}

func (v *Value) piece() piece {
	return piece{cell: cell{seq: v.Key.Seq, flags: v.Flags, size: len(v.Raw), length: len(v.Raw)}, text: v.Raw}
}

func (w *Writer) admit(run *Summary, v *Value) piece {
	p := v.piece()
	if v.Flags&large != 0 {
		p.text, p.data, p.length = "", v.large.abridged, len(v.large.abridged)
		for i, chunk := range v.large.chunks {
			w.ok(w.chunks.PutCopy(chunkKey(w.ordinal(run), p.seq, i), chunk))
		}
	}
	if v.run != nil {
		run.Description, run.Refused = *v.run, ""
	}
	run.count(p.cell, 1)
	return p
}

// ordinal is given as late as can be, so that blocks are appended in the order in which runs close.
func (w *Writer) ordinal(run *Summary) uint64 {
	if run.ordinal == 0 {
		run.ordinal = w.next(w.blocks)
	}
	return run.ordinal
}

// rewriteBlock stores the leading values that belong in one block, and returns the others.
func (w *Writer) rewriteBlock(run *Summary, values []*Value) (rest []*Value) {
	b := w.blockOf(run, values[0].Key.Seq)
	if len(b.cells) == 0 {
		return nil
	}
	n := 1
	for n < len(values) && values[n].Key.Seq <= seqIn(b.key) {
		n++
	}
	pieces := w.merge(run, b.cells, values[:n], func(old cell) {
		if old.flags&(large|lost) != 0 {
			w.deletePrefix(w.chunks, slotKey(run.ordinal, old.seq))
		}
	})
	hasRefusal := unionOfFlags(pieces)&refusalBits != 0
	if hasRefusal || slices.ContainsFunc(pieces, func(p piece) bool { return p.isNew() }) {
		w.putBlocks(run, w.unpack(b, pieces))
	}
	return values[n:]
}

// joinLastBlock puts a small last block in front of the pieces, so that entries which trickle in
// after their run has closed do not get a block each.
func (w *Writer) joinLastBlock(run *Summary, tail []piece) []piece {
	if run.packedEnd == wire.RunSeq || lengthOf(tail) >= blockBytes {
		return tail
	}
	b := w.blockOf(run, run.packedEnd-1)
	pieces := piecesOf(b.cells)
	size := lengthOf(pieces)
	if size == 0 || size > blockBytes/2 || len(pieces) > maxBlockEntries/2 {
		return tail
	}
	return append(w.unpack(b, pieces), tail...)
}

func piecesOf(cells []cell) []piece {
	pieces := make([]piece, len(cells))
	for i, c := range cells {
		pieces[i].cell = c
	}
	return pieces
}

// blockOf returns the block where a seq below packedEnd belongs.
func (w *Writer) blockOf(run *Summary, seq int) *block {
	for key := range w.blockKeys(run, seq, (*store.Cursor).Next) {
		return w.block(key)
	}
	w.ok(store.Damagef("run %q lacks the block of %s", run.ID, entryName(seq)))
	return &block{}
}

// unpack gives the pieces that came from a block their bodies, and deletes the block.
func (w *Writer) unpack(b *block, pieces []piece) []piece {
	for i := range pieces {
		if p := &pieces[i]; !p.isNew() {
			p.setBody(b.body(p.cell))
		}
	}
	w.ok(w.blocks.Delete(b.key))
	w.newHoles.add(b.ref)
	return pieces
}

func (w *Writer) putBlocks(run *Summary, pieces []piece) {
	run.packedEnd = max(run.packedEnd, pieces[len(pieces)-1].seq+1)
	others, ready := w.ready.cut(pieces)
	for _, part := range splitIntoBlocks(others) {
		w.value = w.appendBlock(w.value[:0], part)
		w.ok(w.blocks.Put(newBlockKey(w.ordinal(run), part), w.value))
	}
	for i, part := range splitIntoBlocks(ready) {
		w.ok(w.blocks.PutCopy(newBlockKey(w.ordinal(run), part), w.ready.encoded[i]))
	}
}

// splitIntoBlocks splits evenly, so that a block that overflows leaves no sliver.
func splitIntoBlocks(pieces []piece) (parts [][]piece) {
	total := lengthOf(pieces)
	share := total / max(1, (total+blockBytes/2)/blockBytes)
	for len(pieces) > 0 {
		n, size := 1, pieces[0].length
		for ; n < min(len(pieces), maxBlockEntries) && size <= share; n++ {
			size += pieces[n].length
		}
		parts, pieces = append(parts, pieces[:n]), pieces[n:]
	}
	return parts
}
