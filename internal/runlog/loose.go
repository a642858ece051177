package runlog

import (
	"encoding/binary"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Loose entries lie end to end on a tape, which is cut into records. Deleting a run's entries from
// among those of all other open runs would rewrite a page for each, so the tape is only ever
// shortened at its old end, up to the first place that a run still holds.
const (
	// recordBytes puts two records on a page. A longer entry is a record of its own.
	recordBytes = 2000
	// Once the tape is longer than maxTapeFactor times its live entries and tapeSlack, the runs that
	// hold its old end are packed.
	maxTapeFactor = 3
	tapeSlack     = 1 << 20
	// trimBytes is the least that is worth cutting off.
	trimBytes = 64 << 10
)

// A tape is what one transaction does to the loose entries.
type tape struct {
	// record is not yet stored. It ends at the bucket's sequence.
	record         []byte
	added, dropped int
}

func (w *Writer) putLoose(p *piece) {
	if len(w.tape.record)+p.size > recordBytes {
		w.endRecord()
	}
	if w.tape.record == nil {
		w.tape.record = make([]byte, 0, max(recordBytes, p.size))
	}
	p.at, w.tape.record = w.loose.Sequence(), append(w.tape.record, p.text...)
	w.tape.added += p.size
	w.ok(w.loose.SetSequence(p.at + uint64(p.size)))
}

func (w *Writer) endRecord() {
	if w.tape.record != nil {
		w.ok(w.loose.Put(store.Uint64Key(w.loose.Sequence()), w.tape.record))
		w.tape.record = nil
	}
}

func (w *Writer) dropLoose(c cell) { w.tape.dropped += c.size }

func (s *Snapshot) looseBody(c cell) []byte {
	key, record := s.looseCursor.Seek(store.Uint64Key(c.at + uint64(c.size)))
	if len(key) == 8 {
		if toEnd := binary.BigEndian.Uint64(key) - c.at; toEnd <= uint64(len(record)) {
			return record[len(record)-int(toEnd):][:c.size:c.size]
		}
	}
	s.ok(errDamaged)
	return nil
}

// trimTape does work in proportion to the rest of the transaction, and leaves more to the next.
func (w *Writer) trimTape() {
	work := 2*(w.tape.added+w.tape.dropped) + 4*trimBytes
	live := int(store.Counter(w.tx, countLoose)) + w.tape.added - w.tape.dropped
	end := w.loose.Sequence()
	held, holder := w.firstHeld()
	for packs := work / (4 * recordBytes); packs > 0 && end-held > uint64(maxTapeFactor*live+tapeSlack); packs-- {
		before := w.Run(holder)
		if before == nil {
			w.ok(errDamaged)
			return
		}
		run := *before
		w.packTail(&run, w.merge(&run, w.looseCells(&run), nil, nil))
		w.reindex(before, &run)
		held, holder = w.firstHeld()
	}
	w.ok(store.Count(w.tx, countLoose, w.tape.added-w.tape.dropped))

	c := w.loose.Cursor()
	key, record := c.First()
	if key == nil || binary.BigEndian.Uint64(key)+trimBytes > held {
		return
	}
	var dead [][]byte
	for ; key != nil && binary.BigEndian.Uint64(key) <= held && work > 0; key, record = c.Next() {
		dead, work = append(dead, key), work-len(record)
	}
	w.deleteAll(w.loose, dead)
}

// firstHeld returns the earliest place that a run holds and that run's id, or the end of the tape.
func (w *Writer) firstHeld() (at uint64, id []byte) {
	key, id := w.holders.Cursor().First()
	if key == nil {
		return w.loose.Sequence(), nil
	}
	return binary.BigEndian.Uint64(key), id
}

// holds returns the place where a run with loose entries put its first.
func (r *Summary) holds() uint64 {
	at, _ := binary.Uvarint(r.loose)
	return at
}

func (r *Summary) setLoose(pieces []piece, from uint64) {
	if len(r.loose) > 0 {
		from = r.holds()
	}
	r.loose = appendInt(make([]byte, 0, 8+8*len(pieces)), from)
	for i := range pieces {
		p := &pieces[i]
		r.loose = appendInt(appendInt(append(appendInt(r.loose, p.seq-wire.RunSeq), byte(p.flags)), p.size), p.at-from)
	}
}

func (s *Snapshot) looseCells(run *Summary) []cell { return s.appendLooseCells(nil, run) }

func (s *Snapshot) appendLooseCells(cells []cell, run *Summary) []cell {
	if len(run.loose) == 0 {
		return cells
	}
	d := decoder{rest: run.loose}
	for from := d.uint(); len(d.rest) > 0; {
		c := cell{seq: d.int() + wire.RunSeq, flags: Flags(d.uint()), size: d.int(), at: from + d.uint()}
		c.length = c.size
		cells = append(cells, c)
	}
	s.ok(d.err)
	return cells
}
