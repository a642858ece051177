package console

import (
	"html/template"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

const (
	// shownChanges is how many paths of one field are listed.
	shownChanges = 20
	// shownValueBytes is how much of each value a list of changes shows.
	shownValueBytes = 300
)

// A difference is one field in two runs: the paths at which it differs, and its whole values.
type difference struct {
	Field       string
	Changes     []change
	MoreChanges int
	Whole       []payload
}

// A change is the values at one path. One that is absent is empty.
type change struct {
	Path          string
	Before, After template.HTML
}

// newDifferences takes diffs of whole entries, and the keys of the earlier entry and the later.
func newDifferences(diffs []analysis.ValueDiff, before, after wire.Key) (shown []difference) {
	for _, diff := range diffs {
		changes := diff.Changes()
		d := difference{Field: diff.Field, MoreChanges: max(len(changes)-shownChanges, 0)}
		for _, c := range changes[:len(changes)-d.MoreChanges] {
			d.Changes = append(d.Changes, newChange(c))
		}
		d.Whole = []payload{
			wholeValue(diff.Field+" in the other run", before, diff.Field, diff.Before.JSON),
			wholeValue(diff.Field+" in this run", after, diff.Field, diff.After.JSON),
		}
		shown = append(shown, d)
	}
	return shown
}

func newChange(c wire.FieldChange) change {
	before, after := jsondiff.Excerpts(readable(c.From), readable(c.To), shownValueBytes)
	return change{wire.Clip(c.Field, shownValueBytes), escape(before), escape(after)}
}

// readable gives a JSON value on one line, but for the line breaks in a string.
func readable(value string) string {
	var text []byte
	for rest := trimSpace([]byte(value)); len(rest) > 0; {
		token := rest[:tokenLen(rest)]
		text, rest = append(text, asText(token)...), trimSpace(rest[len(token):])
	}
	return string(text)
}

func escape(text string) template.HTML { return template.HTML(template.HTMLEscapeString(text)) }

// wholeValue leaves a large value to be fetched on request, as a run's page does.
func wholeValue(title string, key wire.Key, field string, value []byte) payload {
	switch {
	case value == nil:
		return payload{Name: title, HTML: "<em>none</em>"}
	case len(value) > 2*runlog.MaxField:
		return payload{Name: title, Size: int64(len(value)), URL: payloadURL(key, field)}
	}
	return payload{Name: title, HTML: formatJSON(value)}
}
