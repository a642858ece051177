package runlog

import (
	"iter"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Entry returns one entry of a run.
func (s *Snapshot) Entry(run *Summary, seq int) (Entry, bool) {
	for e := range s.Entries(run, seq, Any) {
		return e, e.Seq == seq
	}
	return Entry{}, false
}

// Entries yields, in order, a run's entries from a seq on that have one of the given flags.
// Blocks without such an entry cost next to nothing.
func (s *Snapshot) Entries(run *Summary, from int, oneOf Flags) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		visit := func(b *block, cells []cell) bool {
			first, _ := search(cells, from)
			for _, c := range cells[first:] {
				if c.flags&oneOf != 0 && !yield(s.entry(run, b, c)) {
					return false
				}
			}
			return true
		}
		for key := range s.blockKeys(run, from, (*store.Cursor).Next) {
			if key.flags()&oneOf == 0 {
				continue
			}
			b := s.block(key)
			if !visit(b, b.cells) {
				return
			}
		}
		visit(nil, s.looseCells(run))
	}
}

// Last returns a run's last node below a seq that has one of the given flags.
func (s *Snapshot) Last(run *Summary, below int, oneOf Flags) (Entry, bool) {
	last := func(b *block, cells []cell) (Entry, bool) {
		for _, c := range slices.Backward(cells) {
			if c.seq < below && c.seq != wire.RunSeq && c.flags&oneOf != 0 {
				return s.entry(run, b, c), true
			}
		}
		return Entry{}, false
	}
	if e, ok := last(nil, s.looseCells(run)); ok {
		return e, true
	}
	for key := range s.blockKeys(run, min(below, run.packedEnd-1), (*store.Cursor).Prev) {
		if key.flags()&oneOf == 0 {
			continue
		}
		b := s.block(key)
		if e, ok := last(b, b.cells); ok {
			return e, true
		}
	}
	return Entry{}, false
}

// NodesBelow counts a run's nodes below a seq. It reads no block.
func (s *Snapshot) NodesBelow(run *Summary, seq int) int {
	n, _ := search(s.looseCells(run), seq)
	for key := range s.blockKeys(run, wire.RunSeq, (*store.Cursor).Next) {
		for first, end := range key.seqRanges() {
			n += max(0, min(end, seq)-first)
		}
		if seqIn(key) >= seq {
			break
		}
	}
	if run.HasEntry {
		n--
	}
	return n
}

// blockKeys yields the keys of a run's blocks, starting with the one where seq belongs. There is none
// from packedEnd on.
func (s *Snapshot) blockKeys(run *Summary, seq int, step func(*store.Cursor) (key, value []byte)) iter.Seq[blockKey] {
	return func(yield func(blockKey) bool) {
		if run.ordinal == 0 || seq >= run.packedEnd {
			return
		}
		c := s.blocks.KeyCursor()
		key, _ := c.Seek(slotKey(run.ordinal, max(seq, wire.RunSeq)))
		for key != nil && numberIn(key) == run.ordinal && yield(key) {
			key, _ = step(c)
		}
	}
}

// block reads a block. If it is damaged, its key still says which entries it held, and each is lost.
func (s *Snapshot) block(key blockKey) *block {
	if value, _ := get(s.blocksCursor, key); value != nil {
		b, err := decodeBlock(key, value)
		s.ok(err)
		if b.ref.slab != 0 {
			b.useSlab(s.slab(b.ref.slab))
		}
		return b
	}
	b := &block{key: key}
	for first, end := range key.seqRanges() {
		for seq := first; seq < end; seq++ {
			b.cells = append(b.cells, cell{seq: seq, flags: Closed | lost})
		}
	}
	return b
}

// useSlab takes nil for a slab that is damaged, which loses every entry.
func (b *block) useSlab(s *slab) {
	b.slab = s
	for i := 0; s == nil && i < len(b.cells); i++ {
		c := &b.cells[i]
		c.flags, c.length = c.flags&^large|lost, 0
	}
}

// SealedWith yields the other runs that begin in the same slab as this one, up to twice a slab's size of entries.
// It may leave some out. While the slab is unpacked, they cost far less to read than later.
func (s *Snapshot) SealedWith(run *Summary) iter.Seq[*Summary] {
	return func(yield func(*Summary) bool) {
		slab := s.firstSlabOf(run)
		if slab == 0 {
			return
		}
		// Runs are sealed in the order of their last writes.
		room := int64(2 * slabBytes)
		for _, step := range []func(*store.Cursor) (key, value []byte){(*store.Cursor).Prev, (*store.Cursor).Next} {
			c := s.index(writtenIndex).KeyCursor()
			c.Seek(store.Uint64Key(run.Order))
			for key, _ := step(c); key != nil; key, _ = step(c) {
				other := s.Run(key[numberBytes:])
				if other == nil || other.Bytes > room || s.firstSlabOf(other) != slab {
					break
				}
				room -= other.Bytes
				if !yield(other) {
					return
				}
			}
		}
	}
}

// firstSlabOf is zero unless the run's first block is sealed.
func (s *Snapshot) firstSlabOf(run *Summary) uint64 {
	for key := range s.blockKeys(run, wire.RunSeq, (*store.Cursor).Next) {
		value, _ := get(s.blocksCursor, key)
		return decodeBlockHead(value).ref.slab
	}
	return 0
}
