package cli

import (
	"cmp"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func newFailuresCommand(a *app) *cobra.Command {
	var selection countSelection
	var onlyNew bool
	cmd := &cobra.Command{
		Use:   "failures [GROUP...]",
		Short: "Group failed runs by workflow, failing node and error",
		Example: `  rp-dag failures
  rp-dag failures --new
  rp-dag failures --since 30d --workflow workflows/order.js`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, ids []string) error {
			list, err := ask(cmd.Context(), a, wire.ListFailures, wire.FailuresRequest{
				TimeRange: selection.timeRange(), Workflow: selection.workflow, Limit: selection.requestLimit(),
				OnlyNew: onlyNew, IDs: ids,
			})
			if err != nil {
				return err
			}
			if len(ids) > 0 && list.TotalCount == 0 && !onlyNew && selection.workflow == "" {
				return wire.Errorf(wire.NotFound, "there is no failure group %q", ids[0])
			}
			return a.show(cmd, list, func(out io.Writer) error {
				if list.TotalCount == 0 {
					cmd.PrintErrf("No such failures %s.\n", rangeText(list.TimeRange))
					return nil
				}
				err := printFailures(out, list)
				if len(list.Items) < list.TotalCount {
					cmd.PrintErrf("%s of %s; --limit shows more, and --new the new ones.\n",
						countText(len(list.Items)), countOf(list.TotalCount, "group"))
				}
				return err
			})
		},
	}
	selection.addFlags(a, cmd, "groups")
	cmd.Flags().BoolVar(&onlyNew, "new", false, "only the groups that first failed in the last 24 hours")
	return cmd
}

func printFailures(out io.Writer, list wire.Failures) error {
	t := term.NewTable(out)
	t.Row(term.Bold.Of(countOf(list.TotalCount, "group") + " of failures " + rangeText(list.TimeRange) +
		", " + countText(list.NewCount) + " new"))
	t.Row()
	t.Header("GROUP", "RUNS", "", "TREND", "FIRST", "LAST", "WORKFLOW")
	for _, g := range list.Items {
		var newLabel string
		if g.New {
			newLabel = "new"
		}
		t.Row(g.ID, countText(g.Count), term.Bold.Of(newLabel), sparkline(g.Trend),
			momentText(time.UnixMilli(g.FirstAt)), momentText(time.UnixMilli(g.LastAt)), cmp.Or(g.Workflow, "-"))
		printFailureExample(t, g)
	}
	return t.Flush()
}

func printFailureExample(t *term.Table, g wire.FailureGroup) {
	switch {
	case g.ID == wire.OtherFailures:
		t.Row(term.Faint.Of("  the smallest groups, where an hour or a day had too many"))
	case g.Example == nil:
		t.Row(term.Faint.Of("  none of its runs is retained, so its node and error are gone"))
	default:
		cause := cmp.Or(wire.Clip(g.Error, 200), "no error was given")
		if g.Node != "" {
			cause = wire.Clip(g.Node, 60) + ": " + cause
		}
		t.Row("  " + cause)
		t.Row(term.Faint.Of("  rp-dag runs show " + shellWord(g.Example.ID)))
	}
}
