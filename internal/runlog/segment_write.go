package runlog

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/internal/store"
)

// A segment is full from so many members or bytes of postings on, and is then not merged with another. A look-up
// asks every segment, and a merge holds two in memory. Twice the members must fit in 15 bits.
const (
	fullMembers      = 8192
	fullPostingBytes = 4 << 20
)

// A draft is a segment that is not stored yet.
type draft struct {
	Segment
	postings postingEncoder
}

// IndexedFields are the fields of a filter whose values have terms.
var IndexedFields = []string{"workflow", "status", "parentExecutionId", "labels"}

// A termCollector gathers the terms of runs.
type termCollector struct {
	reader WordReader
	pairs  []termOfMember
	// lastWith has the last member that each term was added for.
	lastWith map[Term]member
}

type termOfMember struct {
	term   Term
	member member
}

func compareTerms(a, b termOfMember) int {
	if a.term != b.term {
		return cmp.Compare(a.term, b.term)
	}
	return cmp.Compare(a.member, b.member)
}

// collect reads a run as it is served, so no term comes from a masked value.
func (c *termCollector) collect(s *Snapshot, run *Summary, m member) {
	if c.lastWith == nil {
		c.lastWith = map[Term]member{}
	}
	add := func(term Term) {
		if last, seen := c.lastWith[term]; !seen || last != m {
			c.lastWith[term], c.pairs = m, append(c.pairs, termOfMember{term, m})
		}
	}
	addField := func(field, key string, value []byte) {
		add(FieldTerm(field, key, nil))
		add(FieldTerm(field, key, append([]byte{}, value...)))
	}
	for i, value := range [][]byte{run.Workflow, run.Status, run.Parent} {
		if len(value) > 0 {
			addField(IndexedFields[i], "", value)
		}
	}
	for name, stored := range run.storedLabels() {
		addField("labels", string(name), s.maskLabel(string(name), stored))
	}
	for word := range c.reader.words(s, run, nil) {
		add(WordTerm(word))
	}
}

func (c *termCollector) sorted() []termOfMember {
	slices.SortFunc(c.pairs, compareTerms)
	return c.pairs
}

func (g *Segment) isFull() bool {
	return g.liveCount >= fullMembers || g.postingBytes*g.liveCount >= fullPostingBytes*g.size && g.liveCount > 0
}

// dueForMerge returns one segment that is mostly dead, or two small neighbours, or none. The older of two may not
// be much the larger, so that a run takes part in only a few merges.
func (x *Index) dueForMerge() []*Segment {
	for i, g := range x.Segments {
		if 2*g.liveCount < g.size {
			return x.Segments[i : i+1]
		}
	}
	for i := 1; i < len(x.Segments); i++ {
		older, newer := x.Segments[i-1], x.Segments[i]
		if !older.isFull() && !newer.isFull() && older.liveCount < 2*newer.liveCount {
			return x.Segments[i-1 : i+1]
		}
	}
	return nil
}

// merge makes one segment of the live members of neighbours. It is worthless if the index is Damaged afterwards.
func merge(segments []*Segment) *draft {
	d := &draft{Segment: Segment{through: segments[len(segments)-1].through}}
	renumbered, readers := make([][]member, len(segments)), make([]*postingReader, len(segments))
	for i, g := range segments {
		if !g.ReadMembers() {
			return d
		}
		renumbered[i], readers[i] = make([]member, g.size), g.readPostings()
		for m := range g.Live().EachSet() {
			renumbered[i][m] = d.addMember(g.Member(m))
		}
		d.postingBytes += g.postingBytes * g.liveCount / g.size
	}
	// In a small segment even a common word may be rare, and its hits would have to be confirmed for good.
	d.postings.cutsRareWords = d.isFull()
	for {
		first := -1
		for i, r := range readers {
			if len(r.rest) > 0 && (first < 0 || r.rest[0].term.prefix() < readers[first].rest[0].term.prefix()) {
				first = i
			}
		}
		if first < 0 {
			return d
		}
		p := readers[first].next()
		for m := range p.members() {
			if segments[first].isLive(m) {
				d.postings.add(p.term, renumbered[first][m])
			}
		}
	}
}

// putSegment stores a draft, unless it has no live member.
func (w *Writer) putSegment(d *draft) {
	if d.liveCount == 0 {
		return
	}
	d.postings.finish()
	d.postingBytes = d.postings.bytes
	postings, key := w.bucket(postingsBucket), store.Uint64Key(d.through)
	postings.SetFillPercent(1)
	for _, row := range d.postings.rows {
		w.ok(postings.Put(postingsKey(d.through, row.lastPrefix), row.value))
	}
	w.ok(w.bucket(segmentRunsBucket).Put(key, d.runs))
	w.ok(w.bucket(segmentsBucket).Put(key, d.appendTo(nil)))
}

// replaceSegments stores the merge of some segments, as they are now, in their place.
func (w *Writer) replaceSegments(segments []*Segment, merged *draft) {
	for _, g := range segments {
		if !g.ReadMembers() {
			return
		}
	}
	for _, g := range segments {
		// Some may have died since the merge read them.
		for m := range g.size {
			if order, _ := g.Member(uint(m)); !g.isLive(member(m)) {
				merged.strike(order)
			}
		}
		for _, name := range [][]byte{segmentsBucket, segmentRunsBucket, postingsBucket} {
			w.deletePrefix(w.bucket(name), store.Uint64Key(g.through))
		}
	}
	w.putSegment(merged)
}

// dropDead rewrites a segment without the terms of its dead members.
func (w *Writer) dropDead(g *Segment) {
	alone := []*Segment{g}
	w.replaceSegments(alone, merge(alone))
}

func (w *Writer) openSealing() {
	var sound bool
	w.sealing, sound = w.readSealing()
	if !sound {
		w.dropIndex()
	}
}

// noteUnsealed notes that a summary is replaced or, for a nil after, removed.
func (w *Writer) noteUnsealed(before, after *Summary) {
	if before != nil && before.Order <= w.sealing.through && before.isSealable() && (after == nil || after.Order != before.Order) {
		w.unsealed = append(w.unsealed, before.Order)
	}
}

// strikeUnsealed takes the runs that the transaction has written or removed out of their segments.
func (w *Writer) strikeUnsealed() {
	if len(w.unsealed) == 0 {
		return
	}
	slices.Sort(w.unsealed)
	index, orders := w.storedIndex(), w.unsealed
	for _, g := range index.Segments {
		n, _ := slices.BinarySearch(orders, g.through+1)
		if n == 0 || !g.ReadMembers() {
			continue
		}
		g.live = bytes.Clone(g.live)
		for _, order := range orders[:n] {
			g.strike(order)
		}
		orders = orders[n:]
		if w.scrubbing {
			w.dropDead(g)
		} else {
			w.ok(w.bucket(segmentsBucket).Put(store.Uint64Key(g.through), g.appendTo(nil)))
		}
	}
	w.unsealed = nil
	if index.damaged {
		w.dropIndex()
	}
}

// scrub makes the transaction overwrite the sealed entries and delete the terms of the runs that it removes.
// Otherwise they linger, unseen, until the Sealer or a purge comes to them.
func (w *Writer) scrub() {
	if !w.scrubbing {
		w.scrubbing = true
		w.outdateSealer()
	}
}

// outdateSealer keeps the Sealer from storing what it has prepared on an earlier snapshot.
func (w *Writer) outdateSealer() { w.next(w.bucket(sealingBucket)) }

// dropIndex makes every run unsealed. Its entries stay in their slabs.
func (w *Writer) dropIndex() {
	for _, name := range [][]byte{segmentsBucket, segmentRunsBucket, postingsBucket, sealingBucket} {
		w.deletePrefix(w.bucket(name), nil)
	}
	w.sealing, w.unsealed = sealing{}, nil
	w.outdateSealer()
}

func (w *Writer) sealThrough(order uint64, masked *mask.Masker) {
	w.sealing = sealing{order, masked.String()}
	w.ok(w.bucket(sealingBucket).Put(sealingKey, append(store.Uint64Key(order), w.sealing.mask...)))
}
