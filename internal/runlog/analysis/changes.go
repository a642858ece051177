package analysis

import (
	"maps"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
)

// These fields of an entry say what it is, when it ran and how it ended. All others are its values: a
// node's input and result, a run's params and result, and whatever a runtime adds.
var (
	nodeFrame = []string{"node", "kind", "state", "startedAt", "endedAt", "wakeAt", "error", "childExecutionId", "seq"}
	runFrame  = []string{
		"workflow", "status", "startedAt", "endedAt", "wakeAt", "error", "labels", "traceparent",
		"parentExecutionId", "parentNode", "parentSeq",
	}
)

// A Value is one field of an entry. JSON is nil if the entry lacks it, or if a reply has left it out.
type Value struct {
	JSON []byte
	// OmittedBytes is the size of a field that was left out.
	OmittedBytes int
}

// A ValueDiff is a field that differs between two entries.
type ValueDiff struct {
	Field         string
	Before, After Value
}

// Omitted reports that a side was left out, so that Changes cannot be told.
func (d ValueDiff) Omitted() bool { return d.Before.OmittedBytes+d.After.OmittedBytes > 0 }

// Changes names what differs inside the field, by path.
func (d ValueDiff) Changes() []wire.FieldChange {
	return jsondiff.Between(d.Field, d.Before.JSON, d.After.JSON)
}

// NodeValueDiffs lists the values in which two nodes differ, by name.
func NodeValueDiffs(before, after *wire.Row) []ValueDiff {
	return diffValues(nodeValues(before), nodeValues(after))
}

func nodeValues(row *wire.Row) map[string]Value {
	if row.Written == nil {
		return map[string]Value{FieldInput: {JSON: row.Input}, FieldResult: {JSON: row.Result}}
	}
	return valuesOf(row.Written, row.Omitted, nodeFrame)
}

// RunValueDiffs lists the values in which two runs differ, by name.
func RunValueDiffs(before, after *wire.Run) []ValueDiff {
	return diffValues(valuesOf(before.Written, before.Omitted, runFrame), valuesOf(after.Written, after.Omitted, runFrame))
}

func valuesOf(written []byte, omitted map[string]int, frame []string) map[string]Value {
	values := map[string]Value{}
	for name, value := range wire.Fields(written) {
		values[name] = Value{JSON: value}
	}
	for name, size := range omitted {
		values[name] = Value{OmittedBytes: size}
	}
	maps.DeleteFunc(values, func(name string, _ Value) bool { return slices.Contains(frame, name) })
	return values
}

func diffValues(before, after map[string]Value) (diffs []ValueDiff) {
	either := maps.Clone(before)
	maps.Copy(either, after)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		a, b := before[name], after[name]
		if a.OmittedBytes != b.OmittedBytes || !wire.SameJSON(a.JSON, b.JSON) {
			diffs = append(diffs, ValueDiff{name, a, b})
		}
	}
	return diffs
}
