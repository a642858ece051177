package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/present"
)

func spanText(ms int64) string { return present.ShortDuration(time.Duration(ms) * time.Millisecond) }

// momentText is a time of day for today, and has the date too otherwise.
func momentText(t time.Time) string {
	if t = t.Local(); t.Format(time.DateOnly) == time.Now().Format(time.DateOnly) {
		return t.Format(time.TimeOnly)
	}
	return t.Format("2006-01-02 15:04")
}

func exactMomentText(t time.Time) string {
	return t.Local().Format("2006-01-02 15:04:05 MST") + " (" + humanize.Time(t) + ")"
}

func countText[N int | uint64](n N) string { return humanize.Comma(int64(n)) }

func countOf(n int, noun string) string { return countText(n) + " " + english.PluralWord(n, noun, "") }

func pairsText[V any](pairs map[string]V) string {
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		texts = append(texts, fmt.Sprintf("%s=%v", name, pairs[name]))
	}
	return strings.Join(texts, " ")
}

// shellWord quotes s, if need be, for a command that the reader may paste.
func shellWord(s string) string {
	const harmless = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,:/@+"
	if s != "" && strings.Trim(s, harmless) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// startText is the momentText of a time in the log, which may be absent or in a wrong unit.
func startText(ms int64) string {
	moment := present.Moment(ms)
	if moment.IsZero() {
		return "-"
	}
	return momentText(moment)
}

// secondText is a time in a form that flags such as --to take.
func secondText(t time.Time) string { return t.Local().Format(time.DateTime) }

func actorText(by wire.Attribution) string { return cmp.Or(wire.Clip(by.Actor, 40), "-") }

func workflowText(name string) string { return cmp.Or(wire.Clip(name, 60), "-") }
