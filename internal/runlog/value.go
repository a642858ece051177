package runlog

import (
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsonvalid"
	"github.com/rp-dag/rp-dag/internal/store"
)

// Flags say what can be known of an entry without unpacking it.
type Flags uint16

// An entry is either Open or Closed, so Any matches every entry.
const (
	Open Flags = 1 << iota
	Closed
	Failed
	// Link is set on a node that may delegate: it has a childExecutionId, or is an open sub.
	Link
	// large is set on an entry that lies in chunks, with only its abridged form in the block.
	large
	// Waiting is set beside Open.
	Waiting
	// malformed is set on an entry with a field that wire.MalformedFields names.
	malformed
	// lost is set on an entry whose bytes were found damaged. It has no body.
	lost

	Any = Open | Closed
)

// The flags above are what an entry is. The bits from refusalShift on are an index into refusals.
const (
	refusalShift = 8
	refusalBits  = Flags(3 << refusalShift)
)

// refusals are the reasons for which a value can be refused, after "" for none.
var refusals = [...]string{"", wire.ReasonBadEntry, wire.ReasonTooLarge}

const (
	// largeEntry is the size above which an entry is stored in chunks.
	largeEntry = 32 << 10
	// maxLabelBytes bounds the labels that a summary holds for filters. The entry keeps them all.
	maxLabelBytes = 32 << 10
)

// A Value is what an announced key held. One without a Raw stores no entry: see Writer.Put.
type Value struct {
	Key wire.Key
	// Raw is the entry as the runtime wrote it.
	Raw string
	// Refused is wire.ReasonBadEntry or wire.ReasonTooLarge if the key held something that cannot be stored.
	Refused string
	// Order ranks the value among those of its transaction.
	Order int

	// Parse fills in these.
	Flags     Flags
	Malformed []string
	startedAt int64
	run       *Description
	large     *largeParts

	// RunDamaged is set by Writer.Put if it could not store the value, because its run's summary is damaged.
	RunDamaged bool
	// Erased is set by Writer.Put if it has passed over the value, because its run was erased.
	Erased bool
}

// largeParts are what is stored of a large entry.
type largeParts struct {
	abridged []byte
	chunks   []store.Copy
}

// Parse fills in a value from its Key and Raw, and reports whether that is a JSON object.
// It needs no transaction.
func (v *Value) Parse() bool {
	if !v.inspect() {
		return false
	}
	if v.large != nil {
		s := scratches.Get().(*scratch)
		v.large.chunks = s.chunks(v.Raw)
		scratches.Put(s)
	}
	return true
}

// inspect is Parse without the compression that only storing needs.
func (v *Value) inspect() bool {
	text := strings.TrimPrefix(v.Raw, wire.EntryMagic)
	if !jsonvalid.Object(text) {
		return false
	}
	// The bytes are only read.
	object := unsafe.Slice(unsafe.StringData(text), len(text))
	if len(v.Raw) > largeEntry {
		abridged := abridge(text)
		v.Flags, v.large = large, &largeParts{abridged: abridged.encode()}
		if v.Key.Seq != wire.RunSeq {
			// This has every field of a node that is read below, and is far quicker to scan.
			object = abridged.Object
		}
	}
	fields := wire.ReadKnownFields(v.Key, object)
	v.startedAt, _ = fields.Number("startedAt")
	v.Malformed = fields.Malformed()
	if len(v.Malformed) > 0 {
		v.Flags |= malformed
	}
	if v.Key.Seq == wire.RunSeq {
		v.run = describe(&fields)
		v.Flags |= stateFlags(v.run.Status)
		return true
	}
	v.Flags |= stateFlags(fields.Text("state"))
	isOpenSub := v.Flags&Open != 0 && string(fields.Text("kind")) == wire.KindSub
	if isOpenSub || fields.JSON("childExecutionId") != nil {
		v.Flags |= Link
	}
	return true
}

func stateFlags(state []byte) Flags {
	switch string(state) {
	case wire.Running:
		return Open
	case wire.Waiting:
		return Open | Waiting
	case wire.Failed:
		return Closed | Failed
	}
	return Closed
}

// describe reads a run's own entry.
func describe(fields *wire.KnownFields) *Description {
	shortText := func(name string) []byte {
		if len(fields.JSON(name)) > MaxField {
			return nil
		}
		return fields.Text(name)
	}
	d := &Description{
		HasEntry: true, Workflow: shortText("workflow"), Status: []byte(wire.NormalState(string(shortText("status")))),
		Parent: shortText("parentExecutionId"), ParentNode: shortText("parentNode"), ParentSeq: NoSeq,
		labels: encodeLabels(gjson.ParseBytes(fields.JSON("labels"))),
	}
	d.StartedAt, _ = fields.Number("startedAt")
	d.EndedAt, d.HasEnd = fields.Number("endedAt")
	seq, hasSeq := fields.Number("parentSeq")
	if hasSeq && seq >= 0 && seq <= wire.MaxSeq {
		d.ParentSeq = int(seq)
	}
	return d
}

// encodeLabels keeps the last value of a name that is given twice, and leaves out those that are null.
func encodeLabels(labels gjson.Result) (b []byte) {
	if !labels.IsObject() {
		return nil
	}
	type label struct {
		name  string
		value gjson.Result
	}
	kept, indexOf, nameBytes := make([]label, 0, 4), map[string]int{}, 0
	labels.ForEach(func(name, value gjson.Result) bool {
		if i, repeated := indexOf[name.Str]; repeated {
			kept[i].value = value
		} else if nameBytes+len(name.Str) <= maxLabelBytes {
			indexOf[name.Str] = len(kept)
			kept, nameBytes = append(kept, label{name.Str, value}), nameBytes+len(name.Str)
		}
		return true
	})
	for _, l := range kept {
		text := l.value.Raw
		if l.value.Type == gjson.String {
			text = l.value.Str
		}
		if l.value.Type != gjson.Null && len(b)+len(l.name)+len(text) <= maxLabelBytes {
			b = appendBytes(appendBytes(b, l.name), text)
		}
	}
	return b
}
