package runlog

import (
	"encoding/binary"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

// The loose entries of all open runs are appended to one stream of bytes, which is stored as records.
// Deleting one run's entries from the middle would rewrite a page for each. So only the oldest records
// are ever deleted, up to the first entry that a run still needs.
const (
	// recordBytes puts two records on a page. A longer entry is a record of its own.
	recordBytes = 2000
	// Once the stream is longer than maxLooseFactor times its live entries plus looseSlack, the runs
	// with the oldest entries are packed, so that those records can go.
	maxLooseFactor = 3
	looseSlack     = 1 << 20
	// trimBytes is the least that is worth cutting off.
	trimBytes = 64 << 10
)

// looseWrites is what one transaction does to the loose entries.
type looseWrites struct {
	// record is not yet stored. It ends at the bucket's sequence.
	record         []byte
	added, dropped int
}

func (w *Writer) putLoose(p *piece) {
	if len(w.looseWrites.record)+p.size > recordBytes {
		w.endRecord()
	}
	if w.looseWrites.record == nil {
		w.looseWrites.record = make([]byte, 0, max(recordBytes, p.size))
	}
	p.at, w.looseWrites.record = w.loose.Sequence(), append(w.looseWrites.record, p.text...)
	w.looseWrites.added += p.size
	w.ok(w.loose.SetSequence(p.at + uint64(p.size)))
}

func (w *Writer) endRecord() {
	if w.looseWrites.record != nil {
		w.ok(w.loose.Put(store.Uint64Key(w.loose.Sequence()), w.looseWrites.record))
		w.looseWrites.record = nil
	}
}

func (w *Writer) dropLoose(c cell) { w.looseWrites.dropped += c.size }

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

// trimLoose deletes the records that no run needs. It works in proportion to the rest of the
// transaction, and leaves the remainder to the next.
func (w *Writer) trimLoose() {
	work := 2*(w.looseWrites.added+w.looseWrites.dropped) + 4*trimBytes
	live := int(store.Counter(w.tx, countLoose)) + w.looseWrites.added - w.looseWrites.dropped
	end := w.loose.Sequence()
	needed, id := w.oldestLooseStart()
	for packs := work / (4 * recordBytes); packs > 0 && end-needed > uint64(maxLooseFactor*live+looseSlack); packs-- {
		before := w.Run(id)
		if before == nil {
			w.ok(errDamaged)
			return
		}
		run := *before
		w.packTail(&run, w.merge(&run, w.looseCells(&run), nil, nil))
		w.reindex(before, &run)
		needed, id = w.oldestLooseStart()
	}
	w.ok(store.Count(w.tx, countLoose, w.looseWrites.added-w.looseWrites.dropped))

	c := w.loose.Cursor()
	key, record := c.First()
	if key == nil || binary.BigEndian.Uint64(key)+trimBytes > needed {
		return
	}
	var dead [][]byte
	for ; key != nil && binary.BigEndian.Uint64(key) <= needed && work > 0; key, record = c.Next() {
		dead, work = append(dead, key), work-len(record)
	}
	w.deleteAll(w.loose, dead)
}

// oldestLooseStart returns the lowest offset that a run needs and that run's id, or else the end of the stream.
func (w *Writer) oldestLooseStart() (at uint64, id []byte) {
	key, id := w.looseStarts.Cursor().First()
	if key == nil {
		return w.loose.Sequence(), nil
	}
	return binary.BigEndian.Uint64(key), id
}

// looseStart returns the offset of the first loose entry that the run wrote.
func (r *Summary) looseStart() uint64 {
	at, _ := binary.Uvarint(r.loose)
	return at
}

func (r *Summary) setLoose(pieces []piece, from uint64) {
	if len(r.loose) > 0 {
		from = r.looseStart()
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
