package cli

import (
	"cmp"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
)

func (d *dictApp) historyCommand() *cobra.Command {
	var req wire.RecordHistoryRequest
	var window listWindow
	cmd := &cobra.Command{
		Use:   "history DICTIONARY [KEY]",
		Short: "Show who changed what, when and why",
		Long: `Show the changes to a dictionary, newest first. An import is one change. With a key, --change or
--definition, show the values before and after.`,
		Example: `  rp-dag dict history space/spacecraft
  rp-dag dict history space/spacecraft ISS
  rp-dag dict history space/spacecraft --change mzx1k2a7-42`,
		Args: cobra.RangeArgs(1, 2),
	}
	cmd.Flags().StringVar(&req.Change, "change", "", "show what the change with this `id` did to each record")
	cmd.Flags().BoolVar(&req.Definition, "definition", false, "show how the definition has changed")
	cmd.MarkFlagsMutuallyExclusive("change", "definition")
	window.addFlags(cmd, wire.DefaultLimit)
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, keys []string) error {
		byFlag := req.Change != "" || req.Definition
		switch {
		case len(keys) > 0 && byFlag:
			return usageErrorf("give only one of a key, --change and --definition")
		case len(keys) > 0:
			req.Key = keys[0]
		case !byFlag:
			return d.showChanges(cmd, t, window)
		}
		req.Bundle, req.Dictionary = t.Bundle, t.Name
		return d.showRevisions(cmd, req, window)
	})
}

func (d *dictApp) showChanges(cmd *cobra.Command, t dictTarget, window listWindow) error {
	id := func(c wire.DictChange) string { return c.ID }
	page, err := fetchWindow(window, id, func(paging wire.Paging) (wire.Page[wire.DictChange], error) {
		req := wire.DictHistoryRequest{Paging: paging, Bundle: t.Bundle, Dictionary: t.Name}
		return ask(cmd.Context(), d.app, wire.DictionaryHistory, req)
	})
	if err != nil {
		return err
	}
	return showWindow(d.app, cmd, page, "change", "No changes in the history.", printDictChanges)
}

func printDictChanges(out io.Writer, changes []wire.DictChange) error {
	t := term.NewTable(out, "CHANGE", "TIME", "ACTOR", "WHAT", "REASON")
	for _, c := range changes {
		t.Row(c.ID, secondText(c.Time), actorText(c.Attribution), dictChangeText(c), wire.Clip(c.Reason, 200))
	}
	return t.Flush()
}

func dictChangeText(c wire.DictChange) string {
	switch {
	case c.Reverts == nil:
		return changeCountsText(c.ChangeCounts)
	case c.Reverts.Through == "":
		return "revert of " + c.Reverts.Change + ": " + changeCountsText(c.ChangeCounts)
	}
	return "revert of " + c.Reverts.Change + " to " + c.Reverts.Through + ": " + changeCountsText(c.ChangeCounts)
}

func changeCountsText(c wire.ChangeCounts) string {
	var parts []string
	add := func(n int, action string) {
		if n > 0 {
			parts = append(parts, countText(n)+" "+action)
		}
	}
	add(c.Created, wire.RevisionCreated)
	add(c.Updated, wire.RevisionUpdated)
	add(c.Deleted, wire.RevisionDeleted)
	if c.Definition {
		parts = append(parts, "definition set")
	}
	return cmp.Or(strings.Join(parts, ", "), "nothing")
}

func (d *dictApp) showRevisions(cmd *cobra.Command, req wire.RecordHistoryRequest, window listWindow) error {
	page, err := fetchWindow(window, nil, func(paging wire.Paging) (wire.Page[wire.Revision], error) {
		req.Paging = paging
		return ask(cmd.Context(), d.app, wire.RecordHistory, req)
	})
	if err != nil {
		return err
	}
	printItems := printRevisionsOfKey
	if req.Change != "" {
		printItems = printRevisionsOfChange
	}
	return showWindow(d.app, cmd, page, "revision", "No changes to it in the history.", printItems)
}

func printRevisionsOfKey(out io.Writer, revisions []wire.Revision) error {
	t := term.NewTable(out, "CHANGE", "TIME", "ACTOR", "WHAT")
	for _, r := range revisions {
		lines := revisionLines(r)
		if r.Reason != "" {
			lines = append(lines, "reason: "+wire.Clip(r.Reason, 200))
		}
		t.Row(r.Change, secondText(r.Time), actorText(r.Attribution), lines[0])
		for _, line := range lines[1:] {
			t.Row("", "", "", line)
		}
	}
	return t.Flush()
}

func printRevisionsOfChange(out io.Writer, revisions []wire.Revision) error {
	t := term.NewTable(out, "KEY", "WHAT")
	for _, r := range revisions {
		key := recordKeyText(r.Key)
		for _, line := range revisionLines(r) {
			t.Row(key, line)
			key = ""
		}
	}
	return t.Flush()
}

// recordKeyText names the definition, which has no key in a history.
func recordKeyText(key string) string { return cmp.Or(key, "(definition)") }

// revisionLines says in at least one line what a revision did.
func revisionLines(r wire.Revision) []string {
	const shownBytes = 200
	switch {
	case r.Omitted:
		return []string{r.Action + "; the value is too large to show, or was damaged"}
	case r.Action == wire.RevisionCreated:
		return []string{"created " + wire.Clip(string(r.After), shownBytes)}
	case r.Action == wire.RevisionDeleted:
		return []string{"deleted " + wire.Clip(string(r.Before), shownBytes)}
	}
	if lines := jsondiff.Lines("", r.Before, r.After); len(lines) > 0 {
		return lines
	}
	return []string{"written again with the same values"}
}
