package runlog

import (
	"encoding/binary"
	"iter"
	"sort"

	"github.com/bits-and-blooms/bitset"

	"github.com/rp-dag/rp-dag/internal/store"
)

// The index finds sealed runs by their terms. It is made of segments, each for the closed runs in one range of
// Order, and named after the end of that range. A segment's postings never change: a run that is written again
// or removed is only struck from its live members. All of it can be made again from the runs.
var (
	segmentsBucket    = []byte("segments")     // segment → its sizes and times, and a bitmap of the live members
	segmentRunsBucket = []byte("segment-runs") // segment → each member's order and startedAt
	sealingBucket     = []byte("sealing")      // sealingKey → sealing
	// oversizeBucket is an index on summaries.
	oversizeBucket = []byte("oversize") // id of a closed run that is too large to seal

	sealBuckets = [][]byte{slabsBucket, holesBucket, segmentsBucket, segmentRunsBucket, postingsBucket, sealingBucket, oversizeBucket}
	sealingKey  = []byte("state")
)

// maxSealedRun bounds the memory and the transaction that one run takes to seal.
const maxSealedRun = 32 << 20

func (r *Summary) isSealable() bool { return !r.Damaged && !r.Open() && r.Bytes <= maxSealedRun }

func oversizeKey(run *Summary) []byte {
	if run.Bytes <= maxSealedRun || run.Open() {
		return nil
	}
	return run.ID
}

// sealing says how far the index has come.
type sealing struct {
	// through is the Order up to which every run that can be sealed is a live member of a segment.
	through uint64
	// mask is the list of names that were masked when the terms were read.
	mask string
}

func (s *Snapshot) readSealing() (state sealing, sound bool) {
	value, err := s.bucket(sealingBucket).Lookup(sealingKey)
	if value == nil {
		return sealing{}, err == nil
	}
	return sealing{numberIn(value), string(value[numberBytes:])}, true
}

// An Index is the segments of one snapshot.
type Index struct {
	// Segments has those of the runs that were written first in front.
	Segments []*Segment

	snapshot *Snapshot
	sealing
	postings *store.Cursor
	damaged  bool
}

// Index returns the index, which is empty if it was made with another Log.Mask.
func (s *Snapshot) Index() *Index {
	index := s.storedIndex()
	if index.mask != s.mask.String() {
		return s.EmptyIndex()
	}
	return index
}

// EmptyIndex returns an index for which no run is sealed.
func (s *Snapshot) EmptyIndex() *Index { return &Index{snapshot: s} }

func (s *Snapshot) storedIndex() *Index {
	state, sound := s.readSealing()
	index := &Index{snapshot: s, sealing: state, postings: s.bucket(postingsBucket).TolerantCursor()}
	c := s.bucket(segmentsBucket).TolerantCursor()
	for key, value := c.First(); key != nil && sound; key, value = c.Next() {
		sound = value != nil
		if sound {
			index.Segments = append(index.Segments, index.decodeSegment(numberIn(key), value))
		}
	}
	if !sound {
		index.noteDamage()
	}
	return index
}

func (x *Index) noteDamage() {
	x.damaged = true
	x.snapshot.log.indexDamaged.Store(true)
}

// Damaged reports whether anything that was read of the index so far cannot be trusted. The Sealer will make it anew.
func (x *Index) Damaged() bool { return x.damaged }

// Runs counts the sealed runs.
func (x *Index) Runs() (runs int) {
	for _, g := range x.Segments {
		runs += g.liveCount
	}
	return runs
}

// LookupCost is how many summaries a scan reads in the time that it takes to find one run by its id or Order.
const LookupCost = 16

// Unsealed yields, in no order, the runs that are in no segment and not Damaged. A summary may be overwritten by the next.
func (x *Index) Unsealed() iter.Seq[*Summary] {
	s := x.snapshot
	unsealed := s.RunCount() - x.Runs()
	return func(yield func(*Summary) bool) {
		if unsealed == 0 {
			return
		}
		if min(unsealed, int(s.LastOrder()-x.through))*LookupCost > s.RunCount() {
			for run := range s.Runs() {
				if !run.Damaged && (run.Order > x.through || !run.isSealable()) && !yield(run) {
					return
				}
			}
			return
		}
		for _, runs := range []iter.Seq[*Summary]{s.OpenRuns(), s.listedIn(oversizeIndex, nil)} {
			for run := range runs {
				if !run.Damaged && !yield(run) {
					return
				}
			}
		}
		for run := s.WrittenAfter(x.through); run != nil; run = s.WrittenAfter(run.Order) {
			if run.isSealable() && !yield(run) {
				return
			}
		}
	}
}

// RunWithOrder returns the run whose last write has this Order, or nil.
func (s *Snapshot) RunWithOrder(order uint64) *Summary {
	key := firstKey(s.index(writtenIndex), store.Uint64Key(order))
	if key == nil {
		return nil
	}
	return s.Run(key[numberBytes:])
}

// A Segment is up to some thousand sealed runs, its members, which are numbered from zero.
type Segment struct {
	// Oldest and Newest bound the startedAt of its members.
	Oldest, Newest int64

	index   *Index
	through uint64
	// size counts all members, and postingBytes is the length of its rows in postingsBucket.
	size, liveCount, postingBytes int
	// live is a bitmap in words of 8 bytes, and runs is the row of segmentRunsBucket once that has been read.
	live, runs []byte
}

func (x *Index) decodeSegment(through uint64, value []byte) *Segment {
	d := decoder{rest: value}
	g := &Segment{Oldest: d.int64(), Newest: d.int64(), size: d.int(), liveCount: d.int(), postingBytes: d.int()}
	g.index, g.through, g.live = x, through, d.rest
	return g
}

func (g *Segment) appendTo(b []byte) []byte {
	b = appendInt(appendInt(appendInt(appendInt(b, g.Oldest), g.Newest), g.size), g.liveCount)
	return append(appendInt(b, g.postingBytes), g.live...)
}

// Live returns a new set of the members that have not been written or removed since they were sealed.
func (g *Segment) Live() *bitset.BitSet {
	words := make([]uint64, len(g.live)/8)
	for i := range words {
		words[i] = binary.LittleEndian.Uint64(g.live[8*i:])
	}
	return bitset.From(words)
}

func (g *Segment) isLive(m member) bool { return g.live[m/8]&(1<<(m%8)) != 0 }

// Holding adds to may the live members that may have a term, and to sure those of them that certainly do.
// Only for a rare word do the two differ.
func (g *Segment) Holding(term Term, may, sure *bitset.BitSet) {
	key, row := g.index.postings.Seek(postingsKey(g.through, term.prefix()))
	if key == nil || numberIn(key) != g.through {
		return
	}
	if row == nil {
		g.index.noteDamage()
	}
	for p := range postingsIn(row) {
		if p.term.prefix() > term.prefix() {
			return
		}
		if p.term != term && (p.term != term.cut() || term&fieldTerm != 0) {
			continue
		}
		for m := range p.members() {
			if g.isLive(m) {
				may.Set(uint(m))
				sure.SetTo(uint(m), p.term == term || sure.Test(uint(m)))
			}
		}
	}
}

const memberBytes = 2 * numberBytes

// ReadMembers must be called before Member. It reports false if the index is Damaged.
func (g *Segment) ReadMembers() bool {
	if g.runs == nil {
		g.runs, _ = g.index.snapshot.bucket(segmentRunsBucket).Lookup(store.Uint64Key(g.through))
	}
	if len(g.runs) != g.size*memberBytes {
		g.index.noteDamage()
	}
	return !g.index.damaged
}

// Member returns the Order and StartedAt with which a run was sealed.
func (g *Segment) Member(m uint) (order uint64, startedAt int64) {
	row := g.runs[m*memberBytes:]
	return numberIn(row), int64(numberIn(row[numberBytes:]))
}

// addMember makes the next member of a new segment.
func (g *Segment) addMember(order uint64, startedAt int64) member {
	m := member(g.size)
	if m == 0 {
		g.Oldest, g.Newest = startedAt, startedAt
	}
	if m%64 == 0 {
		g.live = append(g.live, make([]byte, 8)...)
	}
	g.live[m/8] |= 1 << (m % 8)
	g.runs = appendNumber(appendNumber(g.runs, order), uint64(startedAt))
	g.Oldest, g.Newest = min(g.Oldest, startedAt), max(g.Newest, startedAt)
	g.size, g.liveCount = g.size+1, g.liveCount+1
	return m
}

// strike takes the member with this Order, if there is one, out of the live ones. The segment must own its bitmap.
func (g *Segment) strike(order uint64) {
	m, found := sort.Find(g.size, func(m int) int {
		other, _ := g.Member(uint(m))
		return int(order - other)
	})
	if found && g.isLive(member(m)) {
		g.live[m/8] &^= 1 << (m % 8)
		g.liveCount--
	}
}
