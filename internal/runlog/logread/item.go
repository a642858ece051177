package logread

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog"
)

// blockBuffers hold one unpacked block each.
var blockBuffers = sync.Pool{New: func() any { return new([]byte) }}

// readRun returns a run with its marks, less the named fields, and with at most limit bytes of its own.
func readRun(s *runlog.Snapshot, summary *runlog.Summary, limit int, without ...string) wire.Run {
	buffer := blockBuffers.Get().(*[]byte)
	defer blockBuffers.Put(buffer)
	var abridged runlog.Abridged
	faults := wire.Faults{Refused: summary.Refused}
	e, stored := s.Entry(summary, wire.RunSeq)
	if stored && !e.Damaged() {
		e = e.Using(buffer)
		abridged, faults.Malformed = slim(e.Abridged(), limit), e.Malformed()
	} else {
		abridged, faults.Damaged = slim(runlog.Abridged{Object: entryFrom(summary)}, limit), stored || summary.Damaged
	}
	run := wire.ReadRun(string(summary.ID), abridged.Object, without...)
	run.Faults, run.Stalled, run.Omitted = faults, s.Stalled(summary), abridged.Omitted
	for _, name := range without {
		delete(run.Omitted, name)
	}
	return run
}

// entryFrom stands in for a run's own entry that never came or is damaged.
func entryFrom(summary *runlog.Summary) []byte {
	object := []byte("{")
	if len(summary.Workflow) > 0 {
		object = append(wire.AppendJSONString(append(object, `"workflow":`...), string(summary.Workflow)), ',')
	}
	object = wire.AppendJSONString(append(object, `"status":`...), string(summary.Status))
	object = fmt.Appendf(object, `,"startedAt":%d`, summary.StartedAt)
	if summary.HasEnd {
		return fmt.Appendf(object, `,"endedAt":%d}`, summary.EndedAt)
	}
	return append(object, `,"endedAt":null}`...)
}

// readRow returns a node with at most limit bytes of its own, and none of the marks that its tree gives it.
func readRow(id string, e runlog.Entry, limit int) wire.Row {
	key := wire.Key{ExecutionID: id, Seq: e.Seq}
	if e.Damaged() {
		row := wire.ReadRow(key, []byte(`{"state":"`+wire.Unknown+`"}`))
		row.Damaged = true
		return row
	}
	abridged := slim(e.Abridged(), limit)
	row := wire.ReadRow(key, abridged.Object)
	row.Omitted, row.Refused, row.Malformed = abridged.Omitted, e.Refused(), e.Malformed()
	return row
}

// slim omits the largest fields until the rest has at most limit bytes. Only a NATS server with a
// small max_payload calls for that.
func slim(abridged runlog.Abridged, limit int) runlog.Abridged {
	if len(abridged.Object) <= limit {
		return abridged
	}
	type field struct {
		name, quotedName string
		value            json.RawMessage
	}
	var fields []field
	for name, value := range wire.Fields(abridged.Object) {
		fields = append(fields, field{name, string(wire.AppendJSONString(nil, name)), value})
	}
	size := func(f field) int { return len(f.quotedName) + len(f.value) + len(":,") }
	slices.SortStableFunc(fields, func(a, b field) int { return cmp.Compare(size(a), size(b)) })

	const maxNamed, maxName = 8, 32
	slimmed := runlog.Abridged{Object: []byte("{"), Omitted: map[string]int{}}
	separator := ""
	for i, f := range fields {
		if len(slimmed.Object)+size(f) <= limit {
			slimmed.Object = fmt.Appendf(slimmed.Object, "%s%s:%s", separator, f.quotedName, f.value)
			separator = ","
		} else if len(fields)-i <= maxNamed {
			slimmed.Omitted[wire.Clip(f.name, maxName)] = len(f.value)
		}
	}
	maps.Copy(slimmed.Omitted, abridged.Omitted)
	slimmed.Object = append(slimmed.Object, '}')
	return slimmed
}

// encodedSize is the room that a run or row takes in an array.
func encodedSize(item json.Marshaler) int {
	encoded, _ := item.MarshalJSON()
	return len(encoded) + len(",")
}
