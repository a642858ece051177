package console

import (
	"html/template"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
)

// drawnStates have a shape of their own, so that none is told by colour alone.
var drawnStates = []string{
	wire.Done, wire.Failed, wire.Running, wire.Waiting, wire.Cancelled, present.Stalled, present.Interrupted, present.Damaged,
}

// stateClass is the state if the stylesheet knows it. A runtime may write any other.
func stateClass(state string) string {
	if slices.Contains(drawnStates, state) {
		return state
	}
	return wire.Unknown
}

// icon draws one of the layout's symbols.
func icon(name string) template.HTML {
	return template.HTML(`<svg class="icon" aria-hidden="true"><use href="#i-` + template.HTMLEscapeString(name) + `"/></svg>`)
}

// badge shows a state as shape, colour and word.
func badge(state string) template.HTML {
	if state == "" {
		state = wire.Unknown
	}
	class := stateClass(state)
	return template.HTML(`<span class="badge `+class+`">`) + icon(class) + template.HTML(template.HTMLEscapeString(wire.Clip(state, 24))+`</span>`)
}

// runURL is a run's page. An id that a browser would read as a path goes into a parameter.
func runURL(id string, parameters ...string) string {
	if wire.IsName(id) {
		return link("/runs/"+id, parameters...)
	}
	return link("/run", append([]string{"id", id}, parameters...)...)
}

func utc(t time.Time) string {
	if t.IsZero() {
		return "unknown"
	}
	return t.UTC().Format("2006-01-02 15:04:05.000 UTC")
}

// exact spells a time for a form to send back.
func exact(t time.Time) string { return t.Format(time.RFC3339Nano) }

// ago shows a recent time by its age and an older one by its date, with the exact time as a tooltip.
func ago(t time.Time) template.HTML {
	var text string
	switch age := time.Since(t); {
	case t.IsZero():
		return "–"
	case age < -time.Minute || age > 300*24*time.Hour:
		text = t.UTC().Format("2 Jan 2006")
	case age < time.Minute:
		text = "just now"
	case age < time.Hour:
		text = strconv.Itoa(int(age.Minutes())) + " min ago"
	case age < 24*time.Hour:
		text = strconv.Itoa(int(age.Hours())) + " h ago"
	default:
		text = t.UTC().Format("2 Jan, 15:04 UTC")
	}
	return template.HTML(`<time title="` + utc(t) + `">` + text + `</time>`)
}

func millis(ms int64) string { return present.Duration(time.Duration(ms) * time.Millisecond) }

func count(n int) string { return humanize.Comma(int64(n)) }

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return count(n) + " " + many
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// percent says 0% only of nothing, and 100% only of all.
func percent(share float64) string {
	if 0 < share && share < 0.001 {
		return "<0.1%"
	}
	if 0.999 < share && share < 1 {
		return ">99.9%"
	}
	return humanize.FtoaWithDigits(float64(int(share*1000+0.5))/10, 1) + "%"
}

// coordinate positions part of a whole in an SVG, where the content security policy allows no style.
func coordinate[N int | int64](part, whole N) string {
	return strconv.FormatFloat(100*min(max(float64(part)/float64(max(whole, 1)), 0), 1), 'f', 2, 64) + "%"
}

func textIf(set bool, text string) string {
	if set {
		return text
	}
	return ""
}

func sortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}
