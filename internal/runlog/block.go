package runlog

import (
	"cmp"
	"iter"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// blockBytes is about how much a block holds before compression. Larger blocks compress little
// better, and make a late rewrite or a short page unpack more.
const blockBytes = 32 << 10

// maxBlockEntries keeps the key of a block short, however scattered its seqs are.
const maxBlockEntries = 1024

// maxPlain bounds what a block keeps uncompressed.
const maxPlain = 512

// A cell says where an entry lies, in a block or among the loose entries, and what is known without reading it.
type cell struct {
	seq   int
	flags Flags
	// size is the entry's length as the runtime wrote it.
	size int
	// at is the offset of the body: in its decompressed block, or in the stream of loose entries.
	at uint64
	// length is that of the body: the entry itself, or the abridged form of a large one.
	length int
}

// A blockKey is a run's ordinal, the slot of the block's last entry, the union of its entries' flags and
// the ranges of their seqs. So blocks can be skipped and counted without being read, and a damaged one
// is known to have held those entries.
type blockKey []byte

func newBlockKey(ordinal uint64, pieces []piece) blockKey {
	key := append(slotKey(ordinal, pieces[len(pieces)-1].seq), byte(unionOfFlags(pieces)))
	end := wire.RunSeq
	for len(pieces) > 0 {
		first, n := pieces[0].seq, 1
		for n < len(pieces) && pieces[n].seq == first+n {
			n++
		}
		key = appendInt(appendInt(key, first-end), n)
		end, pieces = first+n, pieces[n:]
	}
	return key
}

func (k blockKey) flags() Flags { return Flags(k[slotBytes]) }

// seqRanges yields each range's first seq, and the one after its last.
func (k blockKey) seqRanges() iter.Seq2[int, int] {
	return func(yield func(first, end int) bool) {
		end := wire.RunSeq
		for d := (decoder{rest: k[slotBytes+1:]}); len(d.rest) > 0; {
			first := end + d.int()
			end = first + d.int()
			if !yield(first, end) {
				return
			}
		}
	}
}

// A blockHead is a block's value: the index of its cells, and its bodies or where they lie.
type blockHead struct {
	count int
	index []byte
	// plain is the run's own entry if that is short, so that lists decompress little or nothing.
	plain, compressed []byte
	// ref is set in place of those two once the block is sealed.
	ref slabRef
}

// sealedKind follows the count in a sealed block. Others have zero there, and version 1 had flags below this.
const sealedKind = 64

// decodeBlockHead returns a head without an index on an error.
func decodeBlockHead(value []byte) blockHead {
	d := decoder{rest: value}
	count, kind := d.int(), d.uint()
	h := blockHead{count: count, index: d.bytes()}
	if kind == sealedKind {
		h.ref = slabRef{d.uint(), d.span(), d.span()}
	} else {
		h.plain = d.bytes()
		h.compressed = d.rest
	}
	if d.err != nil || count < 1 || count > len(h.index) {
		return blockHead{}
	}
	return h
}

func (h *blockHead) appendSealed(value []byte) []byte {
	value = appendBytes(append(appendInt(value, h.count), sealedKind), h.index)
	return h.ref.bodies.appendTo(h.ref.plain.appendTo(appendInt(value, h.ref.slab)))
}

// A block is consecutive entries of one run. Its cells can be read without decompressing its bodies.
type block struct {
	blockHead
	key    blockKey
	cells  []cell
	slab   *slab
	bodies []byte
}

// decodeBlock returns a block without cells on an error.
func decodeBlock(key, value []byte) (*block, error) {
	b := &block{key: key, blockHead: decodeBlockHead(value)}
	if b.index == nil {
		return b, errUndecodable
	}
	index := decoder{rest: b.index}
	cells := make([]cell, b.count)
	seq, at := wire.RunSeq, uint64(0)
	for i := range cells {
		seq += index.int()
		c := cell{seq: seq, flags: Flags(index.uint()), size: index.int(), at: at}
		c.length = c.size
		if c.flags&(large|lost) != 0 {
			c.length = index.int()
		}
		cells[i] = c
		if !b.isPlain(c) {
			at += uint64(c.length)
		}
	}
	if index.err == nil {
		b.cells = cells
	}
	return b, index.err
}

func (b *block) isPlain(c cell) bool {
	return c.seq == wire.RunSeq && len(b.plain)+b.ref.plain.length > 0
}

// decompress makes bodies ready, and reports whether it could. Unless the block is sealed it uses a buffer, if
// that is not nil, and grows it if need be.
func (b *block) decompress(buffer *[]byte) bool {
	switch {
	case b.bodies != nil:
	case b.slab != nil:
		b.bodies = b.slab.text(b.ref.bodies)
	case buffer == nil:
		var err error
		b.bodies, err = s2.Decode(nil, b.compressed)
		return err == nil
	default:
		if bodies, err := s2.Decode((*buffer)[:cap(*buffer)], b.compressed); err == nil {
			*buffer, b.bodies = bodies, bodies
		}
	}
	return b.bodies != nil
}

// body is nil if the block cannot be decompressed.
func (b *block) body(c cell) []byte {
	switch {
	case !b.isPlain(c):
		b.decompress(nil)
	case b.slab != nil:
		return b.slab.text(b.ref.plain)
	default:
		return b.plain
	}
	end := c.at + uint64(c.length)
	if end < c.at || end > uint64(len(b.bodies)) {
		return nil
	}
	return b.bodies[c.at:end:end]
}

// A piece is an entry on its way into a block. Its body is one of text and data.
type piece struct {
	cell
	text string
	data []byte
}

func unionOfFlags(pieces []piece) (flags Flags) {
	for i := range pieces {
		flags |= pieces[i].flags
	}
	return flags
}

// A packer encodes blocks, and reuses its buffers.
type packer struct{ index, bodies, compressed []byte }

func (p *packer) appendBlock(value []byte, pieces []piece) []byte {
	p.index, p.bodies = p.index[:0], p.bodies[:0]
	seq, plain := wire.RunSeq, 0
	if pieces[0].seq == wire.RunSeq && pieces[0].length <= maxPlain {
		plain = pieces[0].length
	}
	for i := range pieces {
		e := &pieces[i]
		p.index = appendInt(appendInt(appendInt(p.index, e.seq-seq), int(e.flags)), e.size)
		if e.flags&(large|lost) != 0 {
			p.index = appendInt(p.index, e.length)
		}
		p.bodies = append(append(p.bodies, e.text...), e.data...)
		seq = e.seq
	}
	// The zero says that it is not sealed.
	value = appendBytes(append(appendInt(value, len(pieces)), 0), p.index)
	return append(appendBytes(value, p.bodies[:plain]), p.compress(p.bodies[plain:])...)
}

// chunks encodes the parts of a large entry.
func (p *packer) chunks(raw string) (chunks []store.Copy) {
	for at := 0; at < len(raw); at += chunkBytes {
		p.bodies = append(p.bodies[:0], raw[at:min(at+chunkBytes, len(raw))]...)
		chunks = append(chunks, store.CopyOf(p.compress(p.bodies)))
	}
	return chunks
}

func (p *packer) compress(data []byte) []byte {
	p.compressed = s2.Encode(p.compressed[:cap(p.compressed)], data)
	return p.compressed
}

// search returns the index of the first cell at or after seq, and whether it has that seq.
func search(cells []cell, seq int) (int, bool) {
	return slices.BinarySearchFunc(cells, seq, func(c cell, seq int) int { return cmp.Compare(c.seq, seq) })
}
