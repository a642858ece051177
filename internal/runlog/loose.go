package runlog

import (
	"math/bits"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A run's loose entries lie among those of all other open runs, so deleting them when it closes
// would rewrite a page for each. A recent one is only marked dead, and deleted when looseWindow more
// have come. By then its neighbours are dead too, and their page is freed without being written.
const (
	looseWindow = 4096
	// maxLingering is the size above which an entry has its page nearly to itself, and goes at once.
	maxLingering = 2 << 10
)

var deadKey = []byte("dead")

// deadMarks has one bit for each of the last looseWindow serial numbers.
type deadMarks [looseWindow / 8]byte

func (s *Snapshot) deadMarks() (marks deadMarks) {
	copy(marks[:], s.tx.Bucket(stateBucket).Get(deadKey))
	return marks
}

// swap sets a serial number's bit and returns what it was.
func (m *deadMarks) swap(serial uint64, dead bool) bool {
	at, bit := &m[serial%looseWindow/8], byte(1)<<(serial%8)
	was := *at&bit != 0
	if *at &^= bit; dead {
		*at |= bit
	}
	return was
}

func (m *deadMarks) count() (n int) {
	for _, b := range m {
		n += bits.OnesCount8(b)
	}
	return n
}

func (w *Writer) putLoose(p *piece) {
	p.at = w.next(w.loose)
	w.ok(w.loose.Put(store.Uint64Key(p.at), []byte(p.text)))
	if w.dead.swap(p.at, false) {
		w.ok(w.loose.Delete(store.Uint64Key(p.at - looseWindow)))
	}
}

func (w *Writer) dropLoose(c cell) {
	if c.at+looseWindow > w.loose.Sequence() && c.size <= maxLingering {
		w.dead.swap(c.at, true)
	} else {
		w.ok(w.loose.Delete(store.Uint64Key(c.at)))
	}
}

func (s *Snapshot) looseBody(c cell) []byte {
	body := s.loose.Get(store.Uint64Key(c.at))
	if len(body) != c.size {
		s.ok(errDamaged)
	}
	return body
}

func encodeLoose(pieces []piece) []byte {
	b := make([]byte, 0, 8*len(pieces))
	for i := range pieces {
		p := &pieces[i]
		b = appendInt(appendInt(append(appendInt(b, p.seq-wire.RunSeq), byte(p.flags)), p.size), p.at)
	}
	return b
}

func (s *Snapshot) looseCells(run *Summary) []cell {
	cells := make([]cell, 0, len(run.loose)/4)
	d := decoder{rest: run.loose}
	for len(d.rest) > 0 {
		c := cell{seq: d.int() + wire.RunSeq, flags: Flags(d.uint()), size: d.int(), at: d.uint()}
		c.length = c.size
		cells = append(cells, c)
	}
	s.ok(d.err)
	return cells
}
