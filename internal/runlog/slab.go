package runlog

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/rp-dag/rp-dag/internal/store"
)

// A slab holds the bodies of several sealed blocks, which compress far better together than apart. Its text is
// the runs' own entries and then the rest, in two zstd frames, so that a list unpacks only the first.
//
// A block that is rewritten or removed leaves a hole. Holes are overwritten with zeros, which take no room and
// move nothing, and a slab that is all holes is deleted.
var (
	slabsBucket = []byte("slabs") // number → size of the text, that of its first part, the two frames
	holesBucket = []byte("holes") // slab → bytes in holes, the holes that are not zeros yet
)

// slabBytes is the size from which a slab takes no more blocks. A larger one compresses hardly better.
const slabBytes = 128 << 10

// Neither can fail with these options. Rows have checksums of their own.
var (
	zstdEncoder, _ = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(2*slabBytes), zstd.WithEncoderCRC(false))
	zstdDecoder, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0))
)

// A span is a part of a slab's text.
type span struct{ at, length int }

// A slabRef says where the bodies of a sealed block lie. Its slab is zero for a block that is not sealed.
type slabRef struct {
	slab          uint64
	plain, bodies span
}

func (s span) appendTo(b []byte) []byte { return appendInt(appendInt(b, s.at), s.length) }

func (d *decoder) span() span { return span{d.int(), d.int()} }

type slab struct {
	number uint64
	// split is the size of the first part.
	size, split   int
	frames, parts [2][]byte
}

func encodeSlab(parts [2][]byte) []byte {
	value := appendInt(appendInt(nil, len(parts[0])+len(parts[1])), len(parts[0]))
	return zstdEncoder.EncodeAll(parts[1], appendBytes(value, zstdEncoder.EncodeAll(parts[0], nil)))
}

// readSlab returns nil for a slab that is absent or damaged.
func (s *Snapshot) readSlab(number uint64) *slab {
	value, _ := s.bucket(slabsBucket).Lookup(store.Uint64Key(number))
	d := decoder{rest: value}
	found := &slab{number: number, size: d.int(), split: d.int()}
	found.frames[0] = d.bytes()
	found.frames[1] = d.rest
	if d.err != nil {
		return nil
	}
	return found
}

// slab is readSlab for readers. It keeps the last few, since runs that are read together often share them.
func (s *Snapshot) slab(number uint64) *slab {
	kept := &s.recentSlabs[number%uint64(len(s.recentSlabs))]
	if *kept == nil || (*kept).number != number {
		*kept = s.readSlab(number)
	}
	return *kept
}

// text unpacks the part that holds a span. It is nil if that fails.
func (s *slab) text(of span) []byte {
	i, size := 0, s.split
	if of.at >= s.split {
		i, size, of.at = 1, s.size-s.split, of.at-s.split
	}
	if s.parts[i] == nil {
		// With a little room to spare the decoder takes its quick path.
		const spare = 64
		part, err := zstdDecoder.DecodeAll(s.frames[i], make([]byte, 0, size+spare))
		if err != nil {
			return nil
		}
		s.parts[i] = part
	}
	if of.at+of.length > len(s.parts[i]) {
		return nil
	}
	return s.parts[i][of.at:][:of.length:of.length]
}

// holes is a row of holesBucket.
type holes struct {
	bytes     int
	unwritten []span
}

func (h *holes) add(spans []span) {
	for _, s := range spans {
		if s.length > 0 {
			h.bytes, h.unwritten = h.bytes+s.length, append(h.unwritten, s)
		}
	}
}

func decodeHoles(value []byte) holes {
	d := decoder{rest: value}
	h := holes{bytes: d.intOrZero()}
	for len(d.rest) > 0 {
		h.unwritten = append(h.unwritten, d.span())
	}
	return h
}

// slabSpans are parts of slabs, by the slab's number.
type slabSpans map[uint64][]span

func (spans slabSpans) add(ref slabRef) {
	if ref.slab != 0 {
		spans[ref.slab] = append(spans[ref.slab], ref.plain, ref.bodies)
	}
}

// saveHoles notes the holes that the transaction has made.
func (w *Writer) saveHoles() {
	for _, number := range slices.Sorted(maps.Keys(w.newHoles)) {
		value, err := w.bucket(holesBucket).Lookup(store.Uint64Key(number))
		if err != nil {
			w.findHolesAnew()
			break
		}
		h := decodeHoles(value)
		h.add(w.newHoles[number])
		w.putHoles(number, h, w.scrubbing)
	}
	clear(w.newHoles)
}

// putHoles stores a slab's holes, or deletes a slab that has nothing else. With overwrite it makes them zeros.
func (w *Writer) putHoles(number uint64, h holes, overwrite bool) {
	key, s := store.Uint64Key(number), w.readSlab(number)
	switch {
	case s == nil:
		// A damaged slab stays until a repair.
		h.unwritten = nil
	case h.bytes >= s.size:
		w.ok(w.bucket(slabsBucket).Delete(key))
		w.ok(w.bucket(holesBucket).Delete(key))
		return
	case overwrite && len(h.unwritten) > 0:
		w.overwrite(s, h.unwritten)
		h.unwritten = nil
	}
	w.value = appendInt(w.value[:0], h.bytes)
	for _, hole := range h.unwritten {
		w.value = hole.appendTo(w.value)
	}
	w.ok(w.bucket(holesBucket).Put(key, w.value))
}

func (w *Writer) overwrite(s *slab, spans []span) {
	for _, part := range []span{{0, s.split}, {s.split, s.size - s.split}} {
		if part.length > 0 && s.text(part) == nil {
			w.ok(errUndecodable)
			return
		}
	}
	for _, hole := range spans {
		clear(s.text(hole))
	}
	// A smaller value in place of a larger one would leave its page nearly empty.
	key := store.Uint64Key(s.number)
	w.ok(w.bucket(slabsBucket).Delete(key))
	w.ok(w.bucket(slabsBucket).Put(key, encodeSlab(s.parts)))
}

// overwriteSlabs bounds one transaction that overwrites holes to some milliseconds.
const overwriteSlabs = 8

// slabsToOverwrite returns the next few slabs, above a number, with holes that are not zeros yet.
func (s *Snapshot) slabsToOverwrite(after uint64) (numbers []uint64) {
	c := s.bucket(holesBucket).TolerantCursor()
	for key, value := c.Seek(store.Uint64Key(after + 1)); key != nil && len(numbers) < overwriteSlabs; key, value = c.Next() {
		if value == nil || len(decodeHoles(value).unwritten) > 0 {
			numbers = append(numbers, numberIn(key))
		}
	}
	return numbers
}

// overwriteHoles does so in the next few slabs above a number. It returns the last of them, or zero for none.
func (l *Log) overwriteHoles(after uint64) (last uint64, err error) {
	var numbers []uint64
	err = l.View(func(s *Snapshot) error {
		numbers = s.slabsToOverwrite(after)
		return nil
	})
	if err != nil || len(numbers) == 0 {
		return 0, err
	}
	return numbers[len(numbers)-1], l.Update(func(w *Writer) {
		for _, number := range numbers {
			value, err := w.bucket(holesBucket).Lookup(store.Uint64Key(number))
			switch {
			case err != nil:
				w.findHolesAnew()
			case value != nil:
				w.putHoles(number, decodeHoles(value), true)
			}
		}
	})
}

// spansOfBlocks returns what the sound blocks with a prefix take of slabs.
func (s *Snapshot) spansOfBlocks(prefix []byte, spans slabSpans) slabSpans {
	c := s.blocks.TolerantCursor()
	for key, value := c.Seek(prefix); key != nil && bytes.HasPrefix(key, prefix); key, value = c.Next() {
		spans.add(decodeBlockHead(value).ref)
	}
	return spans
}

// holesAround returns the parts of a slab that lie in none of these spans.
func (s *slab) holesAround(used []span) (h holes) {
	// No hole may reach from one part into the other.
	used = slices.Concat(used, []span{{at: s.split}, {at: s.size}})
	slices.SortFunc(used, func(a, b span) int { return cmp.Or(a.at-b.at, a.length-b.length) })
	end := 0
	for _, u := range used {
		h.add([]span{{end, u.at - end}})
		end = max(end, u.at+u.length)
	}
	return h
}

// findHolesAnew works holesBucket out from the blocks.
func (w *Writer) findHolesAnew() {
	w.deletePrefix(w.bucket(holesBucket), nil)
	used := w.spansOfBlocks(nil, slabSpans{})
	for _, key := range slices.Collect(keysFrom(w.bucket(slabsBucket), nil)) {
		number := numberIn(key)
		w.raiseSequence(w.bucket(slabsBucket), number)
		s := w.readSlab(number)
		if s == nil {
			continue
		}
		if h := s.holesAround(used[number]); h.bytes > 0 {
			w.putHoles(number, h, w.scrubbing && w.newHoles[number] != nil)
		}
	}
	clear(w.newHoles)
}

// checkSlabs requires that each byte of a slab is a block's or in a hole, and that no hole is taken for zeros
// while it holds anything.
func (s *Snapshot) checkSlabs(found tally) error {
	for number, used := range s.spansOfBlocks(nil, slabSpans{}) {
		checked := s.readSlab(number)
		value, err := s.bucket(holesBucket).Lookup(store.Uint64Key(number))
		noted := decodeHoles(value)
		if checked == nil || err != nil || checked.holesAround(used).bytes != noted.bytes {
			return fmt.Errorf("slab %d is not what its blocks and holes say", number)
		}
		for _, hole := range checked.holesAround(slices.Concat(used, noted.unwritten)).unwritten {
			if bytes.Count(checked.text(hole), []byte{0}) != hole.length {
				return fmt.Errorf("slab %d still holds entries that were removed", number)
			}
		}
		found[string(slabsBucket)]++
		if value != nil {
			found[string(holesBucket)]++
		}
	}
	return nil
}
