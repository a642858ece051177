package cli

import (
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
		cursor    string
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List runs, newest first",
		Long:  "List runs, newest first. A run has to meet every flag; the values of a repeated flag are alternatives.\nChild runs are marked with ↳.",
		Example: `  rp-dag runs list --status failed,stalled --since 2h
  rp-dag runs list --label order=42
  rp-dag runs list --words "card declined" --roots
  rp-dag runs list --search "declin" --since 7d
  rp-dag runs list --filter '{"durationMs":{"gt":5000}}' --limit 0 --json`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			req, err := selection.request()
			if err != nil {
				return err
			}
			c, err := a.connect()
			if err != nil {
				return err
			}
			req.Cursor = cursor
			page, err := fetchRuns(cmd, c, req, window)
			if err != nil {
				return err
			}
			if page.Partial && !a.json {
				cmd.PrintErrln("Older runs were not searched, so more may match. A higher --limit goes on.")
			}
			if page.Damaged && !a.json {
				cmd.PrintErrln("The log has damage, so runs may be missing here. rp-dag status names them.")
			}
			if req.Words != "" && selection.search == "" && !a.json && !onlyIDs {
				defer cmd.PrintErrf("These were whole words. To look inside words too, which reads every run: --search %s\n", shellWord(req.Words))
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
	cmd.Flags().StringVar(&cursor, "cursor", "", "go on from the nextCursor that --json gave")
	cmd.Flags().BoolVarP(&onlyIDs, "quiet", "q", false, "print only the ids")
	return cmd
}

// fetchRuns gathers a window of any size by cursor. A search goes on until the window is full or the log ends.
func fetchRuns(
	cmd *cobra.Command, c *client.Client, req wire.ListExecutionsRequest, window listWindow,
) (wire.Page[wire.Run], error) {
	runs := []wire.Run{}
	req.Offset = int(window.offset)
	for {
		req.Limit = new(window.pageLimit(len(runs)))
		page, err := c.Runs(cmd.Context(), req)
		runs = append(runs, page.Items...)
		if err != nil || page.NextCursor == "" || window.isFull(len(runs)) {
			page.Items = runs
			return page, err
		}
		if page.Partial {
			cmd.PrintErrf("Searched back to %s, and found %s so far. --since makes it quicker.\n",
				momentText(time.UnixMilli(page.SearchedTo)), countText(page.TotalCount))
		}
		req.Cursor, req.Offset = page.NextCursor, 0
	}
}

func runID(run wire.Run) string { return run.ID }

func printRunList(out io.Writer, runs []wire.Run) error {
	t := term.NewTable(out, "ID", "STATUS", "WORKFLOW", "STARTED", "TOOK", "LABELS")
	for _, run := range runs {
		workflow := workflowText(run.Workflow)
		if run.ParentExecutionID != "" {
			workflow = "↳ " + workflow
		}
		state := stateCell(present.RunState(&run))
		if fault := present.FaultWord(run.Faults); fault != "" {
			state.Text += " (" + fault + ")"
		}
		t.Row(run.ID, state, workflow, startText(run.StartedAt), runTook(run), term.Faint.Of(wire.Clip(pairsText(run.Labels), 100)))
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
