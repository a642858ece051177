package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

// A countSelection is the flags that choose which closed runs to count.
type countSelection struct {
	since, until   momentFlag
	step, workflow string
	limit          uint
}

func (s *countSelection) addFlags(a *app, cmd *cobra.Command, listed string) {
	flags := cmd.Flags()
	flags.Var(&s.since, "since", "ended at or after: 90m, 30d or 2026-08-29; 24 hours or 30 days unless set")
	flags.Var(&s.until, "until", "ended before, written as for --since")
	flags.StringVar(&s.step, "step", "", "hour or day (UTC); day for more than a week")
	flags.StringVarP(&s.workflow, "workflow", "w", "", "the workflow's full name")
	flags.UintVarP(&s.limit, "limit", "n", 20, "how many "+listed+" to show; 0 shows up to 1000")
	steps := []string{wire.StepHour, wire.StepDay}
	_ = cmd.RegisterFlagCompletionFunc("step", cobra.FixedCompletions(steps, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("workflow", a.completeFromWorker(workflowCompletions))
}

func (s *countSelection) timeRange() wire.TimeRange {
	r := wire.TimeRange{Step: s.step}
	if !s.since.IsZero() {
		r.Since = s.since.UnixMilli()
	}
	if !s.until.IsZero() {
		r.Until = s.until.UnixMilli()
	}
	return r
}

func (s *countSelection) requestLimit() *int {
	return new(int(min(cmp.Or(s.limit, wire.MaxLimit), wire.MaxLimit)))
}

func newTrendCommand(a *app) *cobra.Command {
	var selection countSelection
	cmd := &cobra.Command{
		Use:   "trend",
		Short: "Count and time closed runs by hour or day, whatever retention has removed",
		Example: `  rp-dag trend
  rp-dag trend --since 90d --workflow workflows/order.js`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			trend, err := ask(cmd.Context(), a, wire.GetTrend, wire.TrendRequest{
				TimeRange: selection.timeRange(), Workflow: selection.workflow, Limit: selection.requestLimit(),
			})
			if err != nil {
				return err
			}
			return a.show(cmd, trend, func(out io.Writer) error {
				if trend.Total.Total == 0 {
					cmd.PrintErrf("No run closed %s.\n", rangeText(trend.TimeRange))
					return nil
				}
				return cmp.Or(printPoints(out, trend), printWorkflowTrends(out, trend))
			})
		},
	}
	selection.addFlags(a, cmd, "workflows")
	return cmd
}

func stepText(r wire.TimeRange, step int) string {
	start := time.UnixMilli(r.Since + int64(step)*r.StepMs())
	if r.Step == wire.StepDay {
		return start.UTC().Format(time.DateOnly)
	}
	return start.Format("2006-01-02 15:04")
}

func rangeText(r wire.TimeRange) string {
	return fmt.Sprintf("in the %s from %s", countOf(r.Steps(), r.Step), stepText(r, 0))
}

func tallyHeader(first string, more ...any) []any {
	return append([]any{first, "RUNS", "FAILED", "RATE", "P50", "P95", "MAX"}, more...)
}

func tallyCells(first string, n wire.Tally, more ...any) []any {
	rate := "-"
	if n.Failed > 0 {
		rate = fmt.Sprintf("%.1f%%", 100*n.FailureRate())
	}
	cells := []any{first, countText(n.Total), countText(n.Failed), rate, spanText(n.P50Ms), spanText(n.P95Ms), spanText(n.MaxMs)}
	return append(cells, more...)
}

// printPoints leaves out the steps without runs.
func printPoints(out io.Writer, trend wire.Trend) error {
	t := term.NewTable(out)
	t.Row(term.Bold.Of(fmt.Sprintf("%s closed %s, and %s failed",
		countOf(trend.Total.Total, "run"), rangeText(trend.TimeRange), countText(trend.Total.Failed))))
	t.Row()
	title := "HOUR"
	if trend.Step == wire.StepDay {
		title = "DAY (UTC)"
	}
	t.Header(tallyHeader(title)...)
	for i, point := range trend.Points {
		if point.Total > 0 {
			t.Row(tallyCells(stepText(trend.TimeRange, i), point)...)
		}
	}
	return t.Flush()
}

func printWorkflowTrends(out io.Writer, trend wire.Trend) error {
	t := term.NewTable(out)
	t.Row()
	t.Header(tallyHeader("WORKFLOW", "FAILURES")...)
	for _, w := range trend.Workflows {
		t.Row(tallyCells(workflowText(w.Workflow), w.Tally, sparkline(w.FailedByStep))...)
	}
	if trend.Partial {
		t.Row(term.Faint.Of("… and others, which are beyond --limit or counted as " + wire.OtherWorkflows))
	}
	return t.Flush()
}

// sparkline draws counts in at most 30 cells, the latest last. Only zero is a dot.
func sparkline(counts []int) string {
	const maxCells = 30
	bars := []rune("·▁▂▃▄▅▆▇█")
	perCell := max(1, (len(counts)+maxCells-1)/maxCells)
	sums, most := make([]int, (len(counts)+perCell-1)/perCell), 1
	for i, n := range counts {
		// Cells are counted from the end, so that the latest is a whole one.
		cell := (len(counts) - 1 - i) / perCell
		sums[cell] += n
		most = max(most, sums[cell])
	}
	var line []rune
	for _, sum := range slices.Backward(sums) {
		line = append(line, bars[(sum*(len(bars)-1)+most-1)/most])
	}
	return string(line)
}
