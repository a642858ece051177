package runlog

import (
	"encoding/binary"
	"iter"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// maxLabelBytes bounds the labels that a summary holds for filters. The entry keeps them all.
const maxLabelBytes = 32 << 10

// NoSeq is the ParentSeq of a run that names none.
const NoSeq = -2

// A Summary is what is known of a run without reading an entry. A field that is absent from the
// run's entry, of the wrong type or over MaxField is empty.
type Summary struct {
	ID, Workflow []byte
	// Status is wire.Unknown until the run's own entry has come.
	Status   []byte
	HasEntry bool
	// StartedAt is that of the first node to arrive until the run's own entry has come.
	StartedAt int64
	EndedAt   int64
	HasEnd    bool

	Parent, ParentNode []byte
	ParentSeq          int

	// Nodes counts the stored nodes, and Links those of them that have the flag Link.
	Nodes, Links int
	// Bytes is the size of the run's entries as the runtime wrote them.
	Bytes int64
	// WrittenAt is when the worker last stored an entry of the run, in Unix milliseconds.
	WrittenAt int64
	// Order ranks that write among all writes. No two runs have the same.
	Order uint64

	labels []byte
	// ordinal is the prefix of the run's blocks, given when the first is packed.
	ordinal uint64
	// packedEnd is above every packed seq, and no loose seq is below it.
	packedEnd int
	loose     []byte
}

// Open reports whether the run is still going. So is one whose own entry never came.
func (r *Summary) Open() bool { return !r.HasEntry || string(r.Status) == wire.Running }

// Labels yields the run's labels. A value that is not a string is given as its JSON.
func (r *Summary) Labels() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for d := (decoder{rest: r.labels}); len(d.rest) > 0; {
			if !yield(d.bytes(), d.bytes()) {
				return
			}
		}
	}
}

// Label returns one label.
func (r *Summary) Label(name string) ([]byte, bool) {
	for n, value := range r.Labels() {
		if string(n) == name {
			return value, true
		}
	}
	return nil, false
}

// hasParent reports whether the run names a parent that could exist.
func (r *Summary) hasParent() bool { return len(r.Parent) > 0 && len(r.Parent) <= wire.MaxIDBytes }

func (r *Summary) key() []byte { return runKey(r.StartedAt, r.ID) }

const (
	hasEntryBit = 1 << iota
	hasEndBit
)

func (r *Summary) encode(prefix []byte) []byte {
	b := append(make([]byte, 0, 72+len(r.Workflow)+len(r.Parent)+len(r.ParentNode)+len(r.labels)+len(r.loose)), prefix...)
	var bits, duration int64
	if r.HasEntry {
		bits |= hasEntryBit
	}
	if r.HasEnd {
		bits, duration = bits|hasEndBit, r.EndedAt-r.StartedAt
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
	return b
}

func (r *Summary) decodeOpen(id, record []byte) error {
	if len(record) < timeBytes {
		return errDamaged
	}
	return r.decode(record[:timeBytes], id, record[timeBytes:])
}

// decode makes no copies.
func (r *Summary) decode(startedAt, id, value []byte) error {
	r.StartedAt, r.ID = int64(binary.BigEndian.Uint64(startedAt)^signBit), id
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
			return errDamaged
		}
		numbers[i], at = n, at+size
	}
	bits, duration := numbers[0], int64(numbers[1])
	r.HasEntry, r.HasEnd, r.EndedAt = bits&hasEntryBit != 0, bits&hasEndBit != 0, 0
	if r.HasEnd {
		r.EndedAt = r.StartedAt + duration
	}
	r.ParentSeq, r.Nodes, r.Links, r.Bytes = int(numbers[2])+NoSeq, int(numbers[3]), int(numbers[4]), int64(numbers[5])
	r.WrittenAt, r.Order, r.ordinal, r.packedEnd = int64(numbers[6]), numbers[7], numbers[8], int(numbers[9])+wire.RunSeq
	rest := value[at:]
	for i, text := range [...]*[]byte{&r.Workflow, &r.Status, &r.Parent, &r.ParentNode, &r.labels, &r.loose} {
		size := numbers[10+i]
		if size > uint64(len(rest)) {
			return errDamaged
		}
		*text, rest = rest[:size:size], rest[size:]
	}
	return nil
}

// summarize reads a run's own entry.
func summarize(object string) *Summary {
	r := &Summary{HasEntry: true, ParentSeq: NoSeq}
	var seen knownFields
	gjson.Parse(object).ForEach(func(name, value gjson.Result) bool {
		if !seen.first(name.Str) {
			return true
		}
		isNumber := value.Type == gjson.Number
		switch name.Str {
		case "workflow":
			r.Workflow = shortText(value)
		case "status":
			r.Status = shortText(value)
		case "parentExecutionId":
			r.Parent = shortText(value)
		case "parentNode":
			r.ParentNode = shortText(value)
		case "parentSeq":
			if seq := value.Int(); isNumber && seq >= 0 && seq <= wire.MaxSeq {
				r.ParentSeq = int(seq)
			}
		case "startedAt":
			r.StartedAt = millis(value)
		case "endedAt":
			r.EndedAt, r.HasEnd = millis(value), isNumber
		case "labels":
			r.labels = encodeLabels(value)
		}
		return true
	})
	return r
}

func shortText(value gjson.Result) []byte {
	if len(value.Raw) > MaxField {
		return nil
	}
	return []byte(value.Str)
}

func millis(value gjson.Result) int64 {
	if value.Type != gjson.Number {
		return 0
	}
	return value.Int()
}

func encodeLabels(labels gjson.Result) (b []byte) {
	if !labels.IsObject() {
		return nil
	}
	labels.ForEach(func(name, value gjson.Result) bool {
		text := value.Raw
		if value.Type == gjson.String {
			text = value.Str
		}
		if value.Type != gjson.Null && len(b)+len(name.Str)+len(text) <= maxLabelBytes {
			b = appendBytes(appendBytes(b, name.Str), text)
		}
		return true
	})
	return b
}
