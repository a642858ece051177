package runlog

import (
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// MaxField is the size of JSON above which a field is left out of lists and trees.
const MaxField = 4 << 10

const (
	// maxUnknownBytes bounds the fields of an abridged entry that the contract does not name.
	maxUnknownBytes = 32 << 10
	// maxOmitted and maxOmittedName bound the list of what was left out.
	maxOmitted     = 64
	maxOmittedName = 128
	// maxError is how much of a long error is kept, half from each end, since its cause may be at either.
	maxError = 2 << 10
)

// Abridged is an entry without its large fields. It is under 128 KiB, whatever the entry holds.
type Abridged struct {
	// Object is JSON. It may not be valid UTF-8.
	Object []byte
	// Omitted gives the size of each field that was left out or, for "error", cut short.
	Omitted map[string]int
}

// knownNames are kept however many other fields an entry has.
var knownNames = []string{
	"id", "workflow", "status", "params", "startedAt", "endedAt", "error", "parentExecutionId", "parentNode",
	"parentSeq", "labels", "traceparent", "wakeAt", "seq", "node", "kind", "state", "input", "result",
	"childExecutionId", "attempt",
}

// abridge keeps the order of the fields. Of a name that is given twice, only the last counts.
func abridge(object string) Abridged {
	type field struct {
		name, value string
		offset      int
	}
	var abridged Abridged
	kept, unknownBytes := map[string]field{}, 0
	gjson.Parse(object).ForEach(func(name, value gjson.Result) bool {
		known := slices.Contains(knownNames, name.Str)
		size := len(name.Raw) + len(value.Raw) + len(":,")
		delete(kept, name.Str)
		delete(abridged.Omitted, name.Str)
		if len(value.Raw) <= MaxField && (known || unknownBytes+size <= maxUnknownBytes) {
			kept[name.Str] = field{name.Raw, value.Raw, value.Index}
			if !known {
				unknownBytes += size
			}
			return true
		}
		if known || len(abridged.Omitted) < maxOmitted {
			abridged.omit(wire.Clip(name.Str, maxOmittedName), len(value.Raw))
		}
		if name.Str == "error" {
			cut := wire.AppendJSONString(nil, wire.ClipMiddle(value.String(), maxError))
			kept[name.Str] = field{name.Raw, string(cut), value.Index}
		}
		return true
	})
	abridged.Object = []byte{'{'}
	for i, f := range slices.SortedFunc(maps.Values(kept), func(a, b field) int { return a.offset - b.offset }) {
		if i > 0 {
			abridged.Object = append(abridged.Object, ',')
		}
		abridged.Object = append(append(append(abridged.Object, f.name...), ':'), f.value...)
	}
	abridged.Object = append(abridged.Object, '}')
	return abridged
}

func (b *Abridged) omit(name string, size int) {
	if b.Omitted == nil {
		b.Omitted = map[string]int{}
	}
	b.Omitted[name] = size
}

func (b *Abridged) encode() []byte {
	encoded := appendBytes(nil, b.Object)
	for name, size := range b.Omitted {
		encoded = appendInt(appendBytes(encoded, name), size)
	}
	return encoded
}

func decodeAbridged(encoded []byte) (Abridged, error) {
	d := decoder{rest: encoded}
	abridged := Abridged{Object: d.bytes()}
	for len(d.rest) > 0 {
		name := string(d.bytes())
		abridged.omit(name, d.int())
	}
	return abridged, d.err
}
