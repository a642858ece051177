package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

func newRunsDiffCommand(a *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "diff A [B]",
		Short: "Compare two runs, or one with the last good run of its workflow",
		Long: `Show what changed from run A to run B: parameters, nodes that were added (+) or are gone (-), and changed (~)
states, errors, durations, inputs, results and the runtime's own fields. With A alone, show what changed
from the last good run of its workflow to A.`,
		Example: `  rp-dag runs diff exec-1a04d1ad80a-1
  rp-dag runs diff exec-1a04d1ad80a-1 exec-1a04d1b2f33-7 --all`,
		Args: runIDArgs(1), ValidArgsFunction: a.completeRunIDs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.connect()
			if err != nil {
				return err
			}
			diff, err := compareRuns(cmd.Context(), logSource(c), args)
			if err != nil {
				return err
			}
			return a.show(cmd, diff, func(out io.Writer) error { return printRunDiff(out, diff, all) })
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "also show nodes that are the same, changed inputs, and every value in full")
	return cmd
}

func compareRuns(ctx context.Context, source analysis.Source, ids []string) (analysis.Diff, error) {
	after, err := source.WholeTree(ctx, ids[len(ids)-1])
	if err != nil {
		return analysis.Diff{}, err
	}
	base := wire.Run{ID: ids[0]}
	if len(ids) == 1 {
		if base, err = source.LastGood(ctx, after.Execution); err != nil {
			return analysis.Diff{}, err
		}
	}
	before, err := source.WholeTree(ctx, base.ID)
	if err != nil {
		return analysis.Diff{}, err
	}
	return source.Compare(ctx, before, after, time.Now())
}

func printRunDiff(out io.Writer, diff analysis.Diff, all bool) error {
	heading := term.NewTable(out)
	for i, run := range []wire.Run{diff.Before, diff.After} {
		heading.Row(term.Faint.Of([]string{"Before", "After"}[i]), run.ID, runSummary(run), run.Workflow, term.Faint.Of(pairsText(run.Labels)))
	}
	t := term.NewTable(out)
	for _, value := range analysis.RunValueDiffs(&diff.Before, &diff.After) {
		for _, change := range changeLines(value, all) {
			t.Row(term.Faint.Of(clipUnless(all, change)))
		}
	}
	t.Row()
	if nodes := nodesWorthShowing(diff.Nodes, all); len(nodes) > 0 {
		t.Header("  NODE", "BEFORE", "", "AFTER", "", "")
		for _, n := range nodes {
			addNodeDiff(t, n, all)
		}
		t.Row()
	}
	t.Row(fmt.Sprintf("%s changed, %s added, %s gone, %s the same",
		countOf(diff.Changed, "node"), countText(diff.Added), countText(diff.Gone), countText(diff.Same)))
	return cmp.Or(heading.Flush(), t.Flush())
}

// nodesWorthShowing are those that differ, and the ones that they lie beneath.
func nodesWorthShowing(nodes []analysis.NodeDiff, all bool) (shown []analysis.NodeDiff) {
	depthBelow := 0
	for _, n := range slices.Backward(nodes) {
		if all || n.Change != analysis.Same || n.Row().Depth < depthBelow {
			shown, depthBelow = append(shown, n), n.Row().Depth
		}
	}
	slices.Reverse(shown)
	return shown
}

var nodeChangeSigns = map[string]term.Styled{
	analysis.Same: {Text: "  "}, analysis.Changed: {Text: "~ "}, analysis.Added: term.Green.Of("+ "), analysis.Gone: term.Red.Of("- "),
}

func addNodeDiff(t *term.Table, n analysis.NodeDiff, all bool) {
	guides := treeGuides(n.Row().Depth)
	name := nodeChangeSigns[n.Change]
	name.Text += guides + wire.Clip(n.Row().Node, 60)
	side := func(row *wire.Row, ms int64) (state, took term.Styled) {
		if row == nil {
			return
		}
		took = term.Faint.Of(spanText(ms))
		if slices.Contains(n.Fields, analysis.FieldDuration) {
			took.Style = term.Bold
		}
		return stateCell(present.RowState(row)), took
	}
	stateBefore, tookBefore := side(n.Before, n.BeforeMs)
	stateAfter, tookAfter := side(n.After, n.AfterMs)
	t.Row(name, stateBefore, tookBefore, stateAfter, tookAfter, term.Faint.Of(otherChanges(n)))

	note := func(style term.Style, text string) {
		t.Row(style.Of("  " + guides + "   " + clipUnless(all, text)))
	}
	if slices.Contains(n.Fields, analysis.FieldError) && n.Before.Error != "" {
		note(term.Faint, "error before: "+n.Before.Error)
	}
	if n.After != nil && n.After.Error != "" {
		note(term.Red, "error: "+n.After.Error)
	}
	if n.Change != analysis.Changed {
		return
	}
	for _, value := range analysis.NodeValueDiffs(n.Before, n.After) {
		switch {
		case value.Field == analysis.FieldInput && !all:
			// Between two runs nearly every input differs, which would bury the rest.
		case slices.Contains(n.OwnFields, value.Field) && len(n.Fields) > 0 && !all:
			// So would a runtime's own fields, unless they are all that differs.
		case value.Omitted():
			note(term.Faint, value.Field+" differs and is large; see "+entryCommand(n.After.Key()))
		default:
			for _, change := range changeLines(value, all) {
				note(term.Faint, change)
			}
		}
	}
}

func changeLines(value analysis.ValueDiff, all bool) []string {
	const shown = 3
	changes := jsondiff.Lines(value.Field, value.Before.JSON, value.After.JSON)
	if all || len(changes) <= shown+1 {
		return changes
	}
	return append(changes[:shown], fmt.Sprintf("… and %d more in its %s", len(changes)-shown, value.Field))
}

func clipUnless(all bool, text string) string {
	if all {
		return text
	}
	return wire.Clip(text, 160)
}

// otherChanges names what the columns and notes of a node do not make plain.
func otherChanges(n analysis.NodeDiff) string {
	var words []string
	if slices.Contains(n.Fields, analysis.FieldDuration) {
		words = []string{"faster"}
		if n.AfterMs > n.BeforeMs {
			words = []string{"slower"}
		}
	}
	if slices.Contains(n.Fields, analysis.FieldInput) {
		words = append(words, "other input")
	}
	return strings.Join(words, ", ")
}
