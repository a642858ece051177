package runlog

import (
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
	// maxError is how much of a long error is kept.
	maxError = 2 << 10
)

// Abridged is an entry without its large fields. It is under 128 KiB, whatever the entry holds.
type Abridged struct {
	// Object is JSON. It may not be valid UTF-8.
	Object []byte
	// Omitted gives the size of each field that was left out or, for "error", cut short.
	Omitted map[string]int
}

var knownNames = []string{
	"id", "workflow", "status", "params", "startedAt", "endedAt", "error", "parentExecutionId", "parentNode",
	"parentSeq", "labels", "seq", "node", "kind", "state", "input", "result", "childExecutionId",
}

// knownFields is a set of knownNames. Where an entry repeats a name, the first one counts.
type knownFields uint32

func (set *knownFields) first(name string) bool {
	i := slices.Index(knownNames, name)
	if i < 0 || *set&(1<<i) != 0 {
		return false
	}
	*set |= 1 << i
	return true
}

func abridge(object string) Abridged {
	abridged := Abridged{Object: []byte{'{'}}
	var seen knownFields
	var unknownBytes int
	gjson.Parse(object).ForEach(func(name, value gjson.Result) bool {
		known, raw := seen.first(name.Str), value.Raw
		size := len(name.Raw) + len(raw) + len(":,")
		if len(raw) > MaxField || !known && unknownBytes+size > maxUnknownBytes {
			if known || len(abridged.Omitted) < maxOmitted {
				if abridged.Omitted == nil {
					abridged.Omitted = map[string]int{}
				}
				abridged.Omitted[wire.Clip(name.Str, maxOmittedName)] = len(raw)
			}
			if !known || name.Str != "error" {
				return true
			}
			cut, _ := wire.Encode(wire.Clip(value.String(), maxError))
			raw = string(cut)
		}
		if !known {
			unknownBytes += size
		}
		if len(abridged.Object) > 1 {
			abridged.Object = append(abridged.Object, ',')
		}
		abridged.Object = append(append(append(abridged.Object, name.Raw...), ':'), raw...)
		return true
	})
	abridged.Object = append(abridged.Object, '}')
	return abridged
}

func (b Abridged) encode() []byte {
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
		if abridged.Omitted == nil {
			abridged.Omitted = map[string]int{}
		}
		name := string(d.bytes())
		abridged.Omitted[name] = d.int()
	}
	return abridged, d.err
}
