package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
)

// revertTimePerRecord is added to --timeout, since a revert has one outcome however large it is.
const revertTimePerRecord = 200 * time.Microsecond

type dictRevertFlags struct {
	by                                       wire.Attribution
	to                                       momentFlag
	last, yes, dryRun, skipConflicts, noWait bool
}

func (d *dictApp) revertCommand() *cobra.Command {
	var f dictRevertFlags
	cmd := &cobra.Command{
		Use:   "revert DICTIONARY [CHANGE]",
		Short: "Undo an import or another change",
		Long: `Undo the change with this id, the latest with --last, or all since a time with --to. 'dict history'
lists them. A revert is a new change, and can be reverted. It is refused if someone has changed
one of the records since.`,
		Example: `  rp-dag dict revert space/spacecraft --last
  rp-dag dict revert space/spacecraft mzx1k2a7-42 --yes --reason 'wrong file'
  rp-dag dict revert space/spacecraft --to 2h --dry-run`,
		Args: cobra.RangeArgs(1, 2),
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.last, "last", false, "undo the latest change")
	flags.Var(&f.to, "to", "undo every change since this time, such as 2h or 2026-08-29T14:00")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only show what would be undone")
	flags.BoolVar(&f.skipConflicts, "skip-conflicts", false, "leave the records that were changed since, and undo the rest")
	flags.BoolVar(&f.noWait, "no-wait", false, "return once the records are stored, without waiting for Valkey")
	addAttribution(cmd, &f.by)
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, ids []string) error {
		which := wire.PreviewRevertRequest{Bundle: t.Bundle, Dictionary: t.Name, Last: f.last, To: f.to.Time}
		if len(ids) > 0 {
			which.Change = ids[0]
		}
		if which.Choices() != 1 {
			return usageErrorf("name one thing to undo: --last, --to TIME, or an id from 'rp-dag dict history %s'", t.id)
		}
		preview, err := previewRevert(cmd.Context(), t, which)
		if err != nil {
			return err
		}
		return d.revert(cmd, t, preview, f)
	})
}

// previewRevert also finds what an old definition would break, if the records are to stay as they are.
func previewRevert(ctx context.Context, t dictTarget, which wire.PreviewRevertRequest) (wire.RevertPreview, error) {
	preview, err := client.Ask(ctx, t.client, wire.PreviewRevert, which)
	if err == nil && preview.NewDefinition != nil && len(preview.Keys) == 0 {
		preview.MisfitList, err = t.client.Misfits(ctx, t.id, preview.NewDefinition)
	}
	return preview, err
}

func (d *dictApp) revert(cmd *cobra.Command, t dictTarget, preview wire.RevertPreview, f dictRevertFlags) error {
	explain := func(out io.Writer) error { return printRevertPreview(out, t, preview) }
	var refusal error
	if preview.ConflictCount > 0 && !f.skipConflicts {
		refusal = wire.Errorf(wire.Conflict, "%s: nothing was reverted, because of %s; %s",
			t.id, countOf(preview.ConflictCount, "conflict"), "revert the later change first, or pass --skip-conflicts")
	}
	if f.dryRun {
		if err := d.show(cmd, preview, explain); err != nil {
			return err
		}
		return refusal
	}
	if !f.yes || preview.ConflictCount+preview.MisfitCount > 0 {
		_ = explain(cmd.ErrOrStderr())
	}
	if refusal != nil {
		return refusal
	}
	if !f.yes && !confirm(cmd, "Revert?") {
		return usageErrorf("%s: nothing was reverted; pass --yes to go on", t.id)
	}

	records := time.Duration(preview.Created + preview.Updated + preview.Deleted)
	ctx, cancel := context.WithTimeout(cmd.Context(), d.timeout+records*revertTimePerRecord)
	defer cancel()
	outcome, err := client.Send(ctx, t.client, wire.RevertDictionary, wire.RevertRequest{
		Attribution: f.by, Bundle: t.Bundle, Dictionary: t.Name, ChangeRange: preview.ChangeRange, SkipConflicts: f.skipConflicts,
	})
	if err != nil {
		return err
	}
	if err := d.show(cmd, outcome, func(out io.Writer) error { return printReverted(out, t.id, outcome) }); err != nil {
		return err
	}
	if f.noWait {
		return nil
	}
	return d.awaitImported(cmd, t.id)
}

func printRevertPreview(out io.Writer, t dictTarget, p wire.RevertPreview) error {
	table := term.NewTable(out)
	what := fmt.Sprintf("%s of %s by %s (%s)", p.Change, secondText(p.Oldest.Time), actorText(p.Oldest.Attribution), dictChangeText(p.Oldest))
	if p.Changes > 1 {
		what += " and the " + countOf(p.Changes-1, "change") + " after it"
	}
	table.Row(fmt.Sprintf("%s: undoing %s", t.id, what))
	table.Row("Effect: " + changeCountsText(p.ChangeCounts))
	if len(p.Keys) > 0 {
		const shown = 10
		keys := strings.Join(p.Keys[:min(len(p.Keys), shown)], ", ")
		if len(p.Keys) > shown {
			keys += ", …"
		}
		table.Row("Records: " + keys)
	}
	if p.NewDefinition != nil {
		// Both were decoded from JSON.
		now, _ := wire.Encode(t.Definition)
		next, _ := wire.Encode(p.NewDefinition)
		for _, line := range jsondiff.Lines("", now, next) {
			table.Row("  " + line)
		}
	}
	listFailures(table, "Cannot be put back:", p.Conflicts, p.ConflictCount)
	listFailures(table, "Would not fit the definition:", p.Misfits, p.MisfitCount)
	return table.Flush()
}

// failuresShown keeps a change that breaks everything from flooding the terminal.
const failuresShown = 20

// listFailures adds a title and the first of count records with their reasons, if there are any.
func listFailures(t *term.Table, title string, failures []wire.Failure, count int) {
	if count == 0 {
		return
	}
	t.Row(title)
	shown := failures[:min(len(failures), failuresShown)]
	for _, f := range shown {
		t.Row("  "+recordKeyText(f.Key), f.Reason)
	}
	if count > len(shown) {
		t.Row("  and " + countText(count-len(shown)) + " more")
	}
}

func printReverted(out io.Writer, id wire.DictionaryID, outcome wire.RevertOutcome) error {
	text := fmt.Sprintf("%s: reverted as change %s: %s", id, outcome.ChangeID, changeCountsText(outcome.ChangeCounts))
	if outcome.ChangeID == "" {
		text = id.String() + ": there was nothing to put back"
	}
	if outcome.ConflictCount > 0 {
		text += "; " + countOf(outcome.ConflictCount, "conflict") + " skipped"
	}
	_, err := fmt.Fprintln(out, text)
	return err
}
