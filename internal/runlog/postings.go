package runlog

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/rp-dag/rp-dag/internal/store"
)

// A Term is the hash of something that a run can be found by: a word, or a field's value. Two terms with the
// same 62 bits are taken to be the same. The upper half is the term's prefix.
type Term uint64

const (
	// wholeTerm is set in every term but those that a segment has cut to their prefix.
	wholeTerm Term = 1 << iota
	// fieldTerm is set unless it is a word's.
	fieldTerm
)

// WordTerm is the term of a folded word.
func WordTerm(word []byte) Term { return Term(xxhash.Sum64(word))&^fieldTerm | wholeTerm }

// FieldTerm is the term of the runs in which a field has a value. key is the name of a label, else empty.
// For an empty value that is not nil it is a term like any other. For nil it is that of the runs with any value.
func FieldTerm(field, key string, value []byte) Term {
	text := appendBytes(appendBytes(make([]byte, 0, 128), field), key)
	if value != nil {
		text = append(append(text, '='), value...)
	}
	return Term(xxhash.Sum64(text)) | fieldTerm | wholeTerm
}

func (t Term) prefix() uint32 { return uint32(t >> 32) }

func (t Term) cut() Term { return Term(t.prefix()) << 32 }

// A member is a run's position in its segment.
type member = uint16

// A posting is a term and the members that have it, in rising order.
type posting struct {
	term    Term
	members []member
}

// postingsBucket has the postings of each segment in the order of their prefixes. All with one prefix share a row.
//
// A posting begins with the difference from the last prefix in its row. If its term is cut and it has one member,
// only that member's two bytes follow. Otherwise a byte of flags does, the rest of a whole term, and the members.
var postingsBucket = []byte("postings") // segment, the row's last prefix → postings

const (
	hasFlags = 0x80 >> iota
	hasWholeTerm
	// hasBitmap says that the members are a bitmap, and not a list of differences.
	hasBitmap
)

// postingRowBytes puts four rows on a page. A look-up reads half a row.
const postingRowBytes = 980

func postingsKey(segment uint64, prefix uint32) []byte {
	return binary.BigEndian.AppendUint32(appendNumber(make([]byte, 0, 12), segment), prefix)
}

// A storedPosting is a posting whose members have not been decoded.
type storedPosting struct {
	term  Term
	flags byte
	body  []byte
}

// postingsIn yields the postings of a row that has passed its checksum.
func postingsIn(row []byte) iter.Seq[storedPosting] {
	return func(yield func(storedPosting) bool) {
		var prefix uint64
		for d := (decoder{rest: row}); len(d.rest) > 0; {
			prefix += d.uint()
			p := storedPosting{term: Term(prefix << 32)}
			if d.rest[0]&hasFlags == 0 {
				p.body, d.rest = d.rest[:2], d.rest[2:]
			} else {
				p.flags, d.rest = d.rest[0], d.rest[1:]
				if p.flags&hasWholeTerm != 0 {
					p.term, d.rest = p.term|Term(binary.BigEndian.Uint32(d.rest)), d.rest[4:]
				}
				p.body = d.bytes()
			}
			if !yield(p) {
				return
			}
		}
	}
}

func (p storedPosting) members() iter.Seq[member] {
	return func(yield func(member) bool) {
		switch {
		case p.flags == 0:
			yield(binary.BigEndian.Uint16(p.body))
		case p.flags&hasBitmap != 0:
			for i, b := range p.body {
				for ; b != 0; b &= b - 1 {
					if !yield(member(8*i + bits.TrailingZeros8(b))) {
						return
					}
				}
			}
		default:
			var m member
			for d := (decoder{rest: p.body}); len(d.rest) > 0; {
				m += member(d.uint())
				if !yield(m) {
					return
				}
			}
		}
	}
}

// A postingRow is a row of postingsBucket that is not stored yet.
type postingRow struct {
	lastPrefix uint32
	value      []byte
}

// A postingEncoder makes the rows of one segment from postings in the order of their prefixes.
type postingEncoder struct {
	// cutsRareWords saves half the room of a word that hardly any run holds. A hit on it then has to be confirmed.
	cutsRareWords bool
	rows          []postingRow
	bytes         int

	// group has the postings with the latest prefix.
	group         []posting
	encoded, body []byte
}

// rareWord is the most members that a word may have to be cut.
const rareWord = 2

// add may be called again for the same term.
func (e *postingEncoder) add(term Term, m member) {
	if len(e.group) > 0 && e.group[0].term.prefix() != term.prefix() {
		e.endGroup()
	}
	i := slices.IndexFunc(e.group, func(p posting) bool { return p.term == term })
	if i < 0 {
		// The members of an earlier group lend their memory.
		i, e.group = len(e.group), slices.Grow(e.group, 1)[:len(e.group)+1]
		e.group[i] = posting{term, e.group[i].members[:0]}
	}
	e.group[i].members = append(e.group[i].members, m)
}

func (e *postingEncoder) endGroup() {
	prefix := e.group[0].term.prefix()
	e.encoded = e.encoded[:0]
	for i, p := range e.group {
		if i > 0 {
			e.encoded = append(e.encoded, 0)
		}
		e.encode(p)
	}
	e.group = e.group[:0]
	if len(e.rows) == 0 || len(e.rows[len(e.rows)-1].value)+len(e.encoded) > postingRowBytes {
		e.rows = append(e.rows, postingRow{value: make([]byte, 0, postingRowBytes+binary.MaxVarintLen32)})
	}
	row := &e.rows[len(e.rows)-1]
	e.bytes -= len(row.value)
	row.value = append(appendInt(row.value, uint64(prefix-row.lastPrefix)), e.encoded...)
	row.lastPrefix, e.bytes = prefix, e.bytes+len(row.value)
}

func (e *postingEncoder) encode(p posting) {
	// Several words that were cut to one prefix bring their members in any order.
	if p.term&wholeTerm == 0 {
		slices.Sort(p.members)
	}
	if e.cutsRareWords && p.term&fieldTerm == 0 && len(p.members) <= rareWord {
		p.term = p.term.cut()
	}
	if p.term&wholeTerm == 0 && len(p.members) == 1 {
		e.encoded = binary.BigEndian.AppendUint16(e.encoded, p.members[0])
		return
	}
	flags, bitmapBytes := byte(hasFlags), int(p.members[len(p.members)-1])/8+1
	if bitmapBytes < len(p.members) {
		flags, e.body = flags|hasBitmap, append(e.body[:0], make([]byte, bitmapBytes)...)
		for _, m := range p.members {
			e.body[m/8] |= 1 << (m % 8)
		}
	} else {
		var last member
		e.body = e.body[:0]
		for _, m := range p.members {
			e.body, last = appendInt(e.body, int(m-last)), m
		}
	}
	if p.term&wholeTerm == 0 {
		e.encoded = append(e.encoded, flags)
	} else {
		e.encoded = binary.BigEndian.AppendUint32(append(e.encoded, flags|hasWholeTerm), uint32(p.term))
	}
	e.encoded = appendBytes(e.encoded, e.body)
}

func (e *postingEncoder) finish() {
	if len(e.group) > 0 {
		e.endGroup()
	}
}

// A postingReader goes through all the postings of one segment.
type postingReader struct {
	// rest is what is left of the row that was read last. It is empty at the end.
	rest, buffer []storedPosting
	rows         *store.Cursor
	index        *Index
	segment      uint64
}

func (g *Segment) readPostings() *postingReader {
	r := &postingReader{rows: g.index.snapshot.bucket(postingsBucket).TolerantCursor(), index: g.index, segment: g.through}
	r.take(r.rows.Seek(postingsKey(g.through, 0)))
	return r
}

func (r *postingReader) take(key, row []byte) {
	if key == nil || numberIn(key) != r.segment {
		return
	}
	if row == nil {
		r.index.noteDamage()
	}
	r.buffer = slices.AppendSeq(r.buffer[:0], postingsIn(row))
	r.rest = r.buffer
}

func (r *postingReader) next() storedPosting {
	p := r.rest[0]
	r.rest = r.rest[1:]
	if len(r.rest) == 0 {
		r.take(r.rows.Next())
	}
	return p
}
