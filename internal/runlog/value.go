package runlog

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsonvalid"
)

// Flags say what can be known of an entry without unpacking it.
type Flags uint8

// An entry is either Open or Closed, so Any matches every entry.
const (
	Open Flags = 1 << iota
	Closed
	Failed
	// Link is set on a node that may delegate: it mentions a childExecutionId, or is an open sub.
	Link
	// large is set on an entry that lies in chunks, with only its abridged form in the block.
	large

	Any = Open | Closed
)

// largeEntry is the size above which an entry is stored in chunks.
const largeEntry = 32 << 10

// A Value is an entry that has been checked and can be stored.
type Value struct {
	Key wire.Key
	// Raw is the entry as the runtime wrote it.
	Raw   string
	Flags Flags
	// Order ranks the value among those of its transaction.
	Order int

	run   *Summary
	large *largeParts
}

// largeParts are what is stored of a large entry.
type largeParts struct {
	abridged []byte
	chunks   [][]byte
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
	object := v.object()
	if !jsonvalid.Object(object) {
		return false
	}
	if len(v.Raw) > largeEntry {
		// The abridged form has every field that is read below, and is far quicker to search.
		abridged := abridge(object)
		v.Flags, v.large = large, &largeParts{abridged: abridged.encode()}
		if v.Key.Seq != wire.RunSeq {
			object = string(abridged.Object)
		}
	}
	var state string
	if v.Key.Seq == wire.RunSeq {
		v.run = summarize(object)
		state = string(v.run.Status)
	} else {
		state = gjson.Get(object, "state").Str
		if strings.Contains(object, "ExecutionId") || state == wire.Running && gjson.Get(object, "kind").Str == wire.KindSub {
			v.Flags |= Link
		}
	}
	switch state {
	case wire.Running:
		v.Flags |= Open
	case wire.Failed:
		v.Flags |= Closed | Failed
	default:
		v.Flags |= Closed
	}
	return true
}

func (v *Value) object() string {
	return strings.TrimPrefix(v.Raw, wire.EntryMagic)
}

func (v *Value) startedAt() int64 {
	if v.run != nil {
		return v.run.StartedAt
	}
	return millis(gjson.Get(v.object(), "startedAt"))
}
