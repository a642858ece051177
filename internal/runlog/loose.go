package runlog

import (
	"cmp"
	"encoding/binary"
	"math"
	"time"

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
	p.at, w.looseWrites.record = w.loose.Sequence(), append(w.looseWrites.record, p.text...)
	w.looseWrites.added += p.size
	w.ok(w.loose.SetSequence(p.at + uint64(p.size)))
}

func (w *Writer) endRecord() {
	if len(w.looseWrites.record) > 0 {
		w.ok(w.loose.Put(store.Uint64Key(w.loose.Sequence()), w.looseWrites.record))
		w.looseWrites.record = w.looseWrites.record[:0]
	}
}

func (w *Writer) dropLoose(c cell) { w.looseWrites.dropped += c.size }

// looseBody is nil if the entry's record is damaged.
func (s *Snapshot) looseBody(c cell) []byte {
	key, record := s.looseCursor.Seek(store.Uint64Key(c.at + uint64(c.size)))
	if len(key) != numberBytes {
		return nil
	}
	toEnd := numberIn(key) - c.at
	if toEnd > uint64(len(record)) {
		return nil
	}
	return record[len(record)-int(toEnd):][:c.size:c.size]
}

// trimLoose deletes the records that no run needs. It works in proportion to the rest of the
// transaction, and leaves the remainder to the next.
func (w *Writer) trimLoose() {
	added := w.looseWrites.added - w.looseWrites.dropped
	work := 2*(w.looseWrites.added+w.looseWrites.dropped) + 4*trimBytes
	longest := uint64(maxLooseFactor*(int(store.Counter(w.tx, countLoose))+added) + looseSlack)
	end := w.loose.Sequence()
	needed := w.packLooseBefore(end-min(end, longest), work/(4*recordBytes))
	if key := firstKey(w.loose, nil); key != nil && numberIn(key)+trimBytes <= needed {
		w.deleteLooseUpTo(needed, work)
	}
}

// packLooseBefore packs up to so many of the runs whose loose entries start before an offset. It returns
// the lowest offset that a run still needs, or else the end of the stream.
func (w *Writer) packLooseBefore(offset uint64, runs int) (needed uint64) {
	for ; ; runs-- {
		key := firstKey(w.index(looseStartsIndex), nil)
		if key == nil {
			return w.loose.Sequence()
		}
		if runs == 0 || numberIn(key) >= offset {
			return numberIn(key)
		}
		before := w.Run(key[numberBytes:])
		if before == nil || before.Damaged {
			w.ok(w.index(looseStartsIndex).Delete(key))
			continue
		}
		run := *before
		w.packTail(&run, w.merge(&run, w.looseCells(&run), nil, nil))
		w.reindex(before, &run)
	}
}

// deleteLooseUpTo deletes about so many bytes of the records that end at or before an offset.
func (w *Writer) deleteLooseUpTo(offset uint64, size int) {
	var dead [][]byte
	for key := range keysFrom(w.loose, nil) {
		if numberIn(key) > offset || len(dead) > 0 && numberIn(key)-numberIn(dead[0]) > uint64(size) {
			break
		}
		dead = append(dead, key)
	}
	w.deleteAll(w.loose, dead)
}

// purgeRuns is how many runs one transaction of a purge packs.
const purgeRuns = 1024

// purge deletes the loose records that exist when it is called, since they may hold entries of runs
// that have been removed. It packs the entries that open runs have there. Then it purges what is sealed.
func purge(db *store.DB) error {
	log := &Log{DB: db, Now: time.Now}
	var end uint64
	for done := false; !done; {
		err := log.Update(func(w *Writer) {
			end = cmp.Or(end, w.loose.Sequence())
			needed := w.packLooseBefore(end, purgeRuns)
			w.deleteLooseUpTo(needed, math.MaxInt)
			done = needed >= end
		})
		if err != nil {
			return err
		}
	}
	return log.purgeSealed()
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
		r.loose = appendInt(appendInt(appendInt(appendInt(r.loose, p.seq-wire.RunSeq), int(p.flags)), p.size), p.at-from)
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
