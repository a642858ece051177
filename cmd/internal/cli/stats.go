package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/present"
)

func newStatsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "stats",
		Short: "Count the retained runs by status, day and workflow",
		Example: `  rp-dag stats
  rp-dag stats --json`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			stats, err := ask(cmd.Context(), a, wire.GetStats, wire.Empty{})
			if err != nil {
				return err
			}
			return a.show(cmd, stats, func(out io.Writer) error {
				return cmp.Or(printRunCounts(out, stats.Executions), printDays(out, stats.Daily), printWorkflowCounts(out, stats.ByWorkflow))
			})
		},
	}
}

func printRunCounts(out io.Writer, n wire.RunCounts) error {
	var share string
	if n.Failed > 0 {
		share = fmt.Sprintf("%.1f%% of those done or failed", 100*n.FailureRate())
	}
	t := term.NewTable(out)
	t.Row(term.Bold.Of(countOf(n.Total, "run") + " in the log"))
	t.Row(stateCell(wire.Done), countText(n.Done), "")
	t.Row(stateCell(wire.Failed), countText(n.Failed), term.Faint.Of(share))
	t.Row(stateCell(wire.Cancelled), countText(n.Cancelled), "")
	t.Row(stateCell(wire.Running), countText(n.Running), "")
	t.Row(stateCell(wire.Waiting), countText(n.Waiting), "")
	t.Row(stateCell(present.Stalled), countText(n.Stalled), "")
	return t.Flush()
}

// printDays starts at the first day that has runs: earlier ones may only have been removed.
func printDays(out io.Writer, days []wire.DayCounts) error {
	const barCells = 30
	first := slices.IndexFunc(days, func(d wire.DayCounts) bool { return d.Total > 0 })
	if first < 0 {
		return nil
	}
	most := slices.MaxFunc(days, func(a, b wire.DayCounts) int { return a.Total - b.Total }).Total
	cells := func(n int) int { return (n*barCells + most - 1) / most }
	t := term.NewTable(out)
	t.Row()
	t.Header("DAY (UTC)", "RUNS", "DONE", "FAILED", "")
	for _, d := range days[first:] {
		bar := strings.Repeat("▇", cells(d.Total)-cells(d.Failed)) + strings.Repeat("✗", cells(d.Failed))
		t.Row(d.Date, countText(d.Total), countText(d.Done), countText(d.Failed), term.Faint.Of(bar))
	}
	return t.Flush()
}

func printWorkflowCounts(out io.Writer, counts map[string]int) error {
	const most = 20
	if len(counts) == 0 {
		return nil
	}
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	t := term.NewTable(out)
	t.Row()
	t.Header("WORKFLOW", "RUNS")
	for _, name := range names[:min(most, len(names))] {
		t.Row(cmp.Or(wire.Clip(name, 80), "-"), countText(counts[name]))
	}
	if len(names) > most {
		t.Row(term.Faint.Of(fmt.Sprintf("… and %s more, which --json lists", countText(len(names)-most))))
	}
	return t.Flush()
}
