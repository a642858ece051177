package main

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
			c, err := a.logReader()
			if err != nil {
				return err
			}
			page, err := fetchWindow(window, func(run wire.Run) string { return run.ID }, func(paging wire.Paging) (wire.Page[wire.Run], error) {
				return c.Runs(cmd.Context(), wire.ListExecutionsRequest{Paging: paging, Filter: filter, Search: selection.search})
			})
			if err != nil {
				return err
			}
			return a.show(cmd, page, func(out io.Writer) error {
				if page.Partial {
					cmd.PrintErrln("The search ran out of time, so older matches may be missing. Narrow it with --since or --workflow.")
				}
				switch {
				case onlyIDs:
					return printRunIDs(out, page.Items)
				case page.TotalCount == 0:
					cmd.PrintErrln(printable(explainNoRuns(cmd.Context(), c, selection.workflows)))
					return nil
				}
				defer window.noteRest(cmd, len(page.Items), page.TotalCount, "run")
				return printRunList(out, page.Items)
			})
		},
	}
	cmd.Flags().SortFlags = false
	selection.addFlags(a, cmd)
	window.addFlags(cmd, 20)
	cmd.Flags().BoolVarP(&onlyIDs, "quiet", "q", false, "print only the ids")
	return cmd
}

func printRunIDs(out io.Writer, runs []wire.Run) error {
	t := newTable(out)
	for _, run := range runs {
		t.row(run.ID)
	}
	return t.flush()
}

func printRunList(out io.Writer, runs []wire.Run) error {
	if len(runs) == 0 {
		return nil
	}
	t := newTable(out, "ID", "STATUS", "WORKFLOW", "STARTED", "TOOK", "LABELS")
	for _, run := range runs {
		workflow, started := cmp.Or(wire.Clip(run.Workflow, 60), "-"), "-"
		if run.ParentExecutionID != "" {
			workflow = "↳ " + workflow
		}
		if run.StartedAt != 0 {
			started = momentText(time.UnixMilli(run.StartedAt))
		}
		t.row(run.ID, stateCell(runState(run)), workflow, started, runTook(run), styleFaint.of(wire.Clip(pairsText(run.Labels), 100)))
	}
	return t.flush()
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

// A listWindow is the part of a list that --offset and --limit ask for.
type listWindow struct{ offset, limit uint }

func (w *listWindow) addFlags(cmd *cobra.Command, limit uint) {
	cmd.Flags().UintVarP(&w.limit, "limit", "n", limit, "how many to show; 0 shows all")
	cmd.Flags().UintVar(&w.offset, "offset", 0, "how many to skip")
}

// fetchWindow gathers a window of any size. New items push older ones onto the next page, so one
// that comes twice is kept once.
func fetchWindow[T any, ID comparable](w listWindow, id func(T) ID, fetch func(wire.Paging) (wire.Page[T], error)) (wire.Page[T], error) {
	all, seen := wire.Page[T]{Items: []T{}}, map[ID]bool{}
	for offset := int(w.offset); w.limit == 0 || uint(len(all.Items)) < w.limit; {
		limit := wire.MaxLimit
		if w.limit > 0 {
			limit = int(min(wire.MaxLimit, w.limit-uint(len(all.Items))))
		}
		page, err := fetch(wire.Paging{Offset: offset, Limit: &limit})
		if err != nil {
			return all, err
		}
		for _, item := range page.Items {
			if !seen[id(item)] {
				seen[id(item)], all.Items = true, append(all.Items, item)
			}
		}
		all.TotalCount, all.Partial = page.TotalCount, all.Partial || page.Partial
		if offset += len(page.Items); len(page.Items) == 0 || offset >= page.TotalCount {
			break
		}
	}
	return all, nil
}

// noteRest says on standard error that a list goes on, so that a pipe gets only the list.
func (w listWindow) noteRest(cmd *cobra.Command, shown, total int, noun string) {
	if shown < total {
		cmd.PrintErrf("%s of %s; --limit and --offset show the others.\n", countText(shown), countOf(total, noun))
	}
}
