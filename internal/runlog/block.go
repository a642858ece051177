package runlog

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/klauspost/compress/s2"

	"github.com/rp-dag/rp-dag/client/wire"
)

// blockBytes is about how much a block holds before compression. Larger blocks compress little
// better, and make a late rewrite or a short page unpack more.
const blockBytes = 32 << 10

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

// A block is consecutive entries of one run. Its count, flags and cells can be read without
// decompressing its bodies.
type block struct {
	key   []byte
	count int
	// flags is the union of the flags of its entries.
	flags Flags
	index []byte
	// plain is the run's own entry if that is short, so that lists decompress nothing.
	plain, compressed []byte

	decoded []cell
	bodies  []byte
}

func decodeBlock(key, value []byte) (block, error) {
	d := decoder{rest: value}
	b := block{key: key, count: d.int(), flags: Flags(d.uint()), index: d.bytes(), plain: d.bytes()}
	b.compressed = d.rest
	if b.count < 1 || b.count > len(b.index) {
		return block{}, errDamaged
	}
	return b, d.err
}

func (b *block) cells() ([]cell, error) {
	if b.decoded != nil {
		return b.decoded, nil
	}
	d := decoder{rest: b.index}
	cells := make([]cell, b.count)
	seq, at := wire.RunSeq, uint64(0)
	for i := range cells {
		seq += d.int()
		c := cell{seq: seq, flags: Flags(d.uint()), size: d.int(), at: at}
		c.length = c.size
		if c.flags&large != 0 {
			c.length = d.int()
		}
		cells[i] = c
		if !b.isPlain(c) {
			at += uint64(c.length)
		}
	}
	if d.err != nil {
		return nil, d.err
	}
	b.decoded = cells
	return cells, nil
}

func (b *block) isPlain(c cell) bool { return c.seq == wire.RunSeq && len(b.plain) > 0 }

func (b *block) body(c cell) (body []byte, err error) {
	if b.isPlain(c) {
		return b.plain, nil
	}
	if b.bodies == nil {
		if b.bodies, err = s2.Decode(nil, b.compressed); err != nil {
			return nil, errDamaged
		}
	}
	end := c.at + uint64(c.length)
	if end < c.at || end > uint64(len(b.bodies)) {
		return nil, errDamaged
	}
	return b.bodies[c.at:end:end], nil
}

// A piece is an entry on its way into a block. Its body is one of text and data.
type piece struct {
	cell
	text string
	data []byte
}

// A packer encodes blocks, and reuses its buffers.
type packer struct{ index, bodies, compressed []byte }

func (p *packer) pack(pieces []piece) []byte {
	p.index, p.bodies = p.index[:0], p.bodies[:0]
	var flags Flags
	seq, plain := wire.RunSeq, 0
	if pieces[0].seq == wire.RunSeq && pieces[0].length <= maxPlain {
		plain = pieces[0].length
	}
	for i := range pieces {
		e := &pieces[i]
		p.index = appendInt(append(appendInt(p.index, e.seq-seq), byte(e.flags)), e.size)
		if e.flags&large != 0 {
			p.index = appendInt(p.index, e.length)
		}
		p.bodies = append(append(p.bodies, e.text...), e.data...)
		flags, seq = flags|e.flags, e.seq
	}
	compressed := p.compress(p.bodies[plain:])
	value := make([]byte, 0, 10+len(p.index)+plain+len(compressed))
	value = appendBytes(append(appendInt(value, len(pieces)), byte(flags)), p.index)
	return append(appendBytes(value, p.bodies[:plain]), compressed...)
}

// chunks encodes the parts of a large entry.
func (p *packer) chunks(raw string) (chunks [][]byte) {
	for at := 0; at < len(raw); at += chunkBytes {
		p.bodies = append(p.bodies[:0], raw[at:min(at+chunkBytes, len(raw))]...)
		chunks = append(chunks, bytes.Clone(p.compress(p.bodies)))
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
