package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
	"github.com/rp-dag/rp-dag/projection/dictfile"
)

func printDictReport(out io.Writer, id wire.DictionaryID, report dictfile.Report) error {
	if err := printDifferences(out, report); err != nil {
		return err
	}
	text := fmt.Sprintf("%s: %s: %s changed, %s unchanged",
		id, countOf(report.Rows, "row"), countText(report.Changed), countText(report.Unchanged))
	if report.Stale > 0 {
		text += fmt.Sprintf(", %s stale", countText(report.Stale))
	}
	if report.FailedCount > 0 {
		text += fmt.Sprintf(", %s failed", countText(report.FailedCount))
	}
	if report.Unconfirmed > 0 {
		text += fmt.Sprintf(", %s unconfirmed (import the file again)", countText(report.Unconfirmed))
	}
	if report.Pruned > 0 {
		keys := report.PrunedKeys
		if len(keys) > 10 {
			keys = append(keys[:10:10], "…")
		}
		text += fmt.Sprintf("; %s pruned (%s)", countOf(report.Pruned, "record"), strings.Join(keys, ", "))
	}
	if report.DryRun {
		text += "; dry run, nothing was sent"
	}
	_, err := fmt.Fprintln(out, term.Printable(text))
	return err
}

var differenceSigns = map[dictfile.Action]term.Styled{
	dictfile.Add: term.Green.Of("+"), dictfile.Update: term.Yellow.Of("~"), dictfile.Delete: term.Red.Of("-"),
}

// printDifferences gives a line to each record that comes or goes, and to each field that changes.
func printDifferences(out io.Writer, report dictfile.Report) error {
	table := term.NewTable(out)
	for _, d := range report.Differences {
		where := "not in the file"
		if d.Line > 0 {
			where = fmt.Sprint("line ", d.Line)
		}
		lines := differenceLines(d)
		table.Row(differenceSigns[d.Action], wire.Clip(d.Key, 60), term.Faint.Of(where), lines[0])
		for _, line := range lines[1:] {
			table.Row("", "", "", line)
		}
	}
	more := report.Changed + report.Pruned + report.PruneRefused - len(report.Differences)
	if report.DryRun && more > 0 {
		table.Row(fmt.Sprintf("… and %s more; --all-differences shows them", countText(more)))
	}
	return table.Flush()
}

func differenceLines(d dictfile.Difference) (lines []string) {
	isUpdate := d.Action == dictfile.Update && len(d.Fields) > 0
	for _, change := range d.Fields {
		if isUpdate {
			lines = append(lines, jsondiff.Text(aroundFirstDifference(change)))
		} else {
			lines = append(lines, change.Field+": "+cmp.Or(change.To, change.From))
		}
	}
	if isUpdate {
		return lines
	}
	return []string{wire.Clip(strings.Join(lines, ", "), 160)}
}

// aroundFirstDifference shortens two long values so that they still show where they part.
func aroundFirstDifference(change wire.FieldChange) wire.FieldChange {
	const shown, lead = 100, 30
	same := 0
	for same < min(len(change.From), len(change.To)) && change.From[same] == change.To[same] {
		same++
	}
	if same > shown-lead {
		start := same - lead
		for !utf8.RuneStart(change.From[start]) {
			start--
		}
		change.From, change.To = "…"+change.From[start:], "…"+change.To[start:]
	}
	change.From, change.To = wire.Clip(change.From, shown), wire.Clip(change.To, shown)
	return change
}
