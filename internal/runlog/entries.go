package runlog

import (
	"bytes"
	"iter"
	"slices"

	"github.com/klauspost/compress/s2"
	bolt "go.etcd.io/bbolt"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsonvalid"
)

// chunkBytes is the size of the parts of a large entry.
const chunkBytes = 64 << 10

// An Entry is a stored run or node. Nothing is unpacked until Abridged or Bytes is called, and then
// once for all entries of the same iteration that share a block.
type Entry struct {
	// Seq is wire.RunSeq for the run's own entry.
	Seq   int
	Flags Flags
	// Size is the entry's length as the runtime wrote it.
	Size int

	snapshot *Snapshot
	ordinal  uint64
	cell     cell
	// block is nil for a loose entry.
	block *block
}

func (s *Snapshot) entry(run *Summary, b *block, c cell) Entry {
	return Entry{Seq: c.seq, Flags: c.flags, Size: c.size, snapshot: s, ordinal: run.ordinal, cell: c, block: b}
}

func (e Entry) body() []byte {
	if e.block == nil {
		return e.snapshot.looseBody(e.cell)
	}
	body, err := e.block.body(e.cell)
	e.snapshot.ok(err)
	return body
}

// Abridged returns the entry as a JSON object without its fields over MaxField. It is cheap for an
// entry of any size.
func (e Entry) Abridged() Abridged {
	body := e.body()
	if e.Flags&large != 0 {
		abridged, err := decodeAbridged(body)
		e.snapshot.ok(err)
		return abridged
	}
	body = bytes.Trim(bytes.TrimPrefix(body, []byte(wire.EntryMagic)), jsonvalid.Space)
	if len(body) <= MaxField {
		return Abridged{Object: body}
	}
	return abridge(string(body))
}

// Bytes returns up to n bytes of the entry as the runtime wrote it, from an offset within it.
func (e Entry) Bytes(offset, n int) []byte {
	end := offset + min(n, e.Size-offset)
	if e.Flags&large == 0 {
		if body := e.body(); len(body) == e.Size {
			return body[offset:end]
		}
		return nil
	}
	first := offset / chunkBytes
	start := first * chunkBytes
	data := make([]byte, min(e.Size, end+chunkBytes)-start)
	for i, at := first, 0; start+at < end; i, at = i+1, at+chunkBytes {
		part, err := s2.Decode(data[at:], e.snapshot.chunks.Get(chunkKey(e.ordinal, e.Seq, i)))
		if err != nil || len(part) != min(chunkBytes, e.Size-start-at) {
			e.snapshot.ok(errDamaged)
			return nil
		}
	}
	return data[offset-start : end-start]
}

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
		for b := range s.blocksFrom(run, from, (*bolt.Cursor).Next) {
			if b.flags&oneOf == 0 {
				continue
			}
			kept := new(b)
			if !visit(kept, s.cells(kept)) {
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
	for b := range s.blocksFrom(run, min(below, run.packedEnd-1), (*bolt.Cursor).Prev) {
		if b.flags&oneOf == 0 {
			continue
		}
		kept := new(b)
		if e, ok := last(kept, s.cells(kept)); ok {
			return e, true
		}
	}
	return Entry{}, false
}

func (s *Snapshot) cells(b *block) []cell {
	cells, err := b.cells()
	s.ok(err)
	return cells
}

// blocksFrom yields a run's blocks, starting with the one where seq belongs. There is none from packedEnd on.
func (s *Snapshot) blocksFrom(run *Summary, seq int, step func(*bolt.Cursor) (key, value []byte)) iter.Seq[block] {
	return func(yield func(block) bool) {
		if run.ordinal == 0 || seq >= run.packedEnd {
			return
		}
		sought := blockKey(run.ordinal, max(seq, wire.RunSeq))
		c := s.blocks.Cursor()
		for key, value := c.Seek(sought); bytes.HasPrefix(key, sought[:8]); key, value = step(c) {
			b, err := decodeBlock(key, value)
			if !s.ok(err) || !yield(b) {
				return
			}
		}
	}
}
