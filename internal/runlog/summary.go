package runlog

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
)

// NoSeq is the ParentSeq of a run that names none.
const NoSeq = -2

// A Summary is what is known of a run without reading an entry.
type Summary struct {
	ID []byte
	Description
	// Damaged says that the summary fails its checksum. Only ID and StartedAt are known, and the run
	// has no entries.
	Damaged bool
	// Refused is why the last value announced for the run's own key was not stored, while the run is open.
	Refused string

	// Nodes counts the stored nodes, and Links those of them that have the flag Link.
	Nodes, Links int
	// Bytes is the size of the run's entries as the runtime wrote them.
	Bytes int64
	// WrittenAt is when the worker last stored an entry of the run, in Unix milliseconds.
	WrittenAt int64
	// Order ranks that write among all writes. No two runs have the same.
	Order uint64

	// RemovedBelow is positive if the run was removed once and has been written since. The nodes that
	// went then had lower seqs.
	RemovedBelow int
	// RemovedChildren counts the children that were removed while the run stayed.
	RemovedChildren int

	// FailureGroup is zero unless the run has been counted as failed, at the time FailedAt.
	FailureGroup uint64
	FailedAt     int64

	// hasClosed says that the run has been in Stored.Closed.
	hasClosed bool
	// openNodes includes waitingNodes.
	openNodes, waitingNodes int
	// tree is the number of the run's Tree, and belowRoot says that it is not its root.
	tree      uint64
	belowRoot bool
	// ordinal is the prefix of the run's blocks, given when the first is packed.
	ordinal uint64
	// packedEnd is above every packed seq, and no loose seq is below it.
	packedEnd int
	loose     []byte
}

// A Description is what a run's own entry says. A field that is absent from it, of the wrong type or
// over MaxField is empty.
type Description struct {
	HasEntry bool
	Workflow []byte
	// Status is wire.Unknown until the run's own entry has come.
	Status []byte
	// StartedAt is that of the first node to arrive until the run's own entry has come.
	StartedAt int64
	EndedAt   int64
	HasEnd    bool

	Parent, ParentNode []byte
	ParentSeq          int

	labels []byte
}

// withoutEntry describes a run whose own entry is not stored.
func withoutEntry(startedAt int64) Description {
	return Description{Status: []byte(wire.Unknown), StartedAt: startedAt, ParentSeq: NoSeq}
}

func damagedRun(startedAt int64, id []byte) Summary {
	return Summary{ID: id, Description: withoutEntry(startedAt), Damaged: true, packedEnd: wire.RunSeq}
}

// Open reports whether the run is running or waiting. So is one whose own entry never came.
func (r *Summary) Open() bool { return !r.Damaged && (!r.HasEntry || wire.IsOpen(string(r.Status))) }

// storedLabels yields the run's labels, secrets included. A value that is not a string is given as its JSON.
func (r *Summary) storedLabels() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for d := (decoder{rest: r.labels}); len(d.rest) > 0; {
			if !yield(d.bytes(), d.bytes()) {
				return
			}
		}
	}
}

// StoredLabel returns one label, even a secret. Readers get Snapshot.Label.
func (r *Summary) StoredLabel(name string) ([]byte, bool) {
	for n, value := range r.storedLabels() {
		if string(n) == name {
			return value, true
		}
	}
	return nil, false
}

// hasParent reports whether the run names a parent that could exist.
func (r *Summary) hasParent() bool { return len(r.Parent) > 0 && len(r.Parent) <= wire.MaxIDBytes }

func (r *Summary) key() []byte { return runKey(r.StartedAt, r.ID) }

// count adds an entry to the run's counts, or with a sign of -1 takes it out.
func (r *Summary) count(c cell, sign int) {
	r.Bytes += int64(sign * c.size)
	if c.seq == wire.RunSeq {
		return
	}
	r.Nodes += sign
	if c.flags&Link != 0 {
		r.Links += sign
	}
	if c.flags&Open != 0 {
		r.openNodes += sign
	}
	if c.flags&Waiting != 0 {
		r.waitingNodes += sign
	}
}

func (r *Summary) clearCounts() {
	r.Bytes, r.Nodes, r.Links, r.openNodes, r.waitingNodes = 0, 0, 0, 0, 0
}

func (r *Summary) equal(other *Summary) bool {
	return r.StartedAt == other.StartedAt && bytes.Equal(r.appendTo(nil), other.appendTo(nil))
}

const (
	hasEntryBit = 1 << iota
	hasEndBit
	belowRootBit
	hasClosedBit
)

// appendTo encodes the summary: numbers, the lengths of its texts, those texts, and more numbers. Of the
// last, the zeros at the end are left out, so a field that is added there costs most runs nothing.
func (r *Summary) appendTo(b []byte) []byte {
	var bits, duration int64
	if r.HasEntry {
		bits |= hasEntryBit
	}
	if r.HasEnd {
		bits, duration = bits|hasEndBit, r.EndedAt-r.StartedAt
	}
	if r.belowRoot {
		bits |= belowRootBit
	}
	if r.hasClosed {
		bits |= hasClosedBit
	}
	for _, n := range [...]int64{
		bits, duration, int64(r.ParentSeq - NoSeq), int64(r.Nodes), int64(r.Links), r.Bytes,
		r.WrittenAt, int64(r.Order), int64(r.ordinal), int64(r.packedEnd - wire.RunSeq),
	} {
		b = appendInt(b, n)
	}
	texts := [...][]byte{r.Workflow, r.Status, r.Parent, r.ParentNode, r.labels, r.loose}
	for _, text := range texts {
		b = appendInt(b, len(text))
	}
	for _, text := range texts {
		b = append(b, text...)
	}
	b = appendInt(b, r.tree)
	last := []int{
		r.openNodes, r.waitingNodes, slices.Index(refusals[:], r.Refused), r.RemovedChildren, r.RemovedBelow,
		int(r.FailureGroup), int(r.FailedAt),
	}
	for len(last) > 0 && last[len(last)-1] == 0 {
		last = last[:len(last)-1]
	}
	for _, n := range last {
		b = appendInt(b, n)
	}
	return b
}

func (r *Summary) decodeOpen(id, record []byte) error {
	if len(record) < numberBytes {
		return errUndecodable
	}
	return r.decode(startedAtIn(record), id, record[numberBytes:])
}

// decode makes no copies.
func (r *Summary) decode(startedAt int64, id, value []byte) error {
	r.StartedAt, r.ID, r.Damaged = startedAt, id, false
	// Every filter decodes every summary, so the numbers are read in one tight loop.
	var numbers [16]uint64
	at := 0
	for i := range numbers {
		if at < len(value) && value[at] < 0x80 {
			numbers[i], at = uint64(value[at]), at+1
			continue
		}
		n, size := binary.Uvarint(value[at:])
		if size <= 0 {
			return errUndecodable
		}
		numbers[i], at = n, at+size
	}
	bits, duration := numbers[0], int64(numbers[1])
	r.HasEntry, r.HasEnd, r.EndedAt = bits&hasEntryBit != 0, bits&hasEndBit != 0, 0
	r.belowRoot, r.hasClosed = bits&belowRootBit != 0, bits&hasClosedBit != 0
	if r.HasEnd {
		r.EndedAt = r.StartedAt + duration
	}
	r.ParentSeq, r.Nodes, r.Links, r.Bytes = int(numbers[2])+NoSeq, int(numbers[3]), int(numbers[4]), int64(numbers[5])
	r.WrittenAt, r.Order, r.ordinal, r.packedEnd = int64(numbers[6]), numbers[7], numbers[8], int(numbers[9])+wire.RunSeq
	rest := value[at:]
	for i, text := range [...]*[]byte{&r.Workflow, &r.Status, &r.Parent, &r.ParentNode, &r.labels, &r.loose} {
		size := numbers[10+i]
		if size > uint64(len(rest)) {
			return errUndecodable
		}
		*text, rest = rest[:size:size], rest[size:]
	}
	d := decoder{rest: rest}
	r.tree = uint64(d.intOrZero())
	r.openNodes, r.waitingNodes = d.intOrZero(), d.intOrZero()
	r.Refused = refusals[uint(d.intOrZero())%uint(len(refusals))]
	r.RemovedChildren, r.RemovedBelow = d.intOrZero(), d.intOrZero()
	r.FailureGroup, r.FailedAt = uint64(d.intOrZero()), int64(d.intOrZero())
	return d.err
}
