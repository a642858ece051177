package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/present"
)

func newRunsListCommand(a *app) *cobra.Command {
	var (
		selection runSelection
		window    listWindow
		onlyIDs   bool
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List runs, newest first",
		Long:  "List runs, newest first. A run has to meet every flag; the values of a repeated flag are alternatives.\nChild runs are marked with ↳.",
		Example: `  rp-dag runs list --status failed,stalled --since 2h
  rp-dag runs list --label order=42
  rp-dag runs list --search "card declined" --roots
  rp-dag runs list --filter '{"durationMs":{"gt":5000}}' --limit 0 --json`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := selection.filter()
			if err != nil {
				return err
			}
			c, err := a.connect()
			if err != nil {
				return err
			}
			page, err := fetchWindow(window, runID, func(paging wire.Paging) (wire.Page[wire.Run], error) {
				return c.Runs(cmd.Context(), wire.ListExecutionsRequest{Paging: paging, Filter: filter, Search: selection.search})
			})
			if err != nil {
				return err
			}
			if page.Partial && !a.json {
				cmd.PrintErrln("The search ran out of time, so older matches may be missing. Narrow it with --since or --workflow.")
			}
			if onlyIDs {
				return a.show(cmd, page, func(out io.Writer) error { return printIDs(out, page.Items, runID) })
			}
			var none string
			if page.TotalCount == 0 && !a.json {
				none = explainNoRuns(cmd.Context(), c, selection.Workflows)
			}
			return showWindow(a, cmd, page, "run", none, printRunList)
		},
	}
	cmd.Flags().SortFlags = false
	selection.addFlags(a, cmd)
	window.addFlags(cmd, 20)
	cmd.Flags().BoolVarP(&onlyIDs, "quiet", "q", false, "print only the ids")
	return cmd
}

func runID(run wire.Run) string { return run.ID }

func printRunList(out io.Writer, runs []wire.Run) error {
	t := term.NewTable(out, "ID", "STATUS", "WORKFLOW", "STARTED", "TOOK", "LABELS")
	for _, run := range runs {
		workflow, started := cmp.Or(wire.Clip(run.Workflow, 60), "-"), "-"
		if run.ParentExecutionID != "" {
			workflow = "↳ " + workflow
		}
		if run.StartedAt != 0 {
			started = momentText(time.UnixMilli(run.StartedAt))
		}
		t.Row(run.ID, stateCell(present.RunState(&run)), workflow, started, runTook(run), term.Faint.Of(wire.Clip(pairsText(run.Labels), 100)))
	}
	return t.Flush()
}

// explainNoRuns tells an empty log from a workflow's name that was given in part.
func explainNoRuns(ctx context.Context, c *client.Client, workflows []string) string {
	stats, err := c.Stats(ctx)
	if err == nil && stats.Executions.Total == 0 {
		return "The log holds no runs yet."
	}
	for _, given := range workflows {
		for _, known := range slices.Sorted(maps.Keys(stats.ByWorkflow)) {
			if stats.ByWorkflow[given] == 0 && strings.Contains(strings.ToLower(known), strings.ToLower(given)) {
				return fmt.Sprintf("No runs match. Did you mean --workflow %s?", shellWord(known))
			}
		}
	}
	return "No runs match."
}
