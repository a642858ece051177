package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/query/filter"
)

// treesShown keeps a large erasure from pushing its totals off the terminal.
const treesShown = 20

func newRunsEraseCommand(a *app) *cobra.Command {
	var (
		selection   runSelection
		by          wire.Attribution
		yes, dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "erase (ID... | SELECTORS)",
		Short: "Erase runs and their whole trees for good",
		Long: `Erase runs and their whole trees for good, on every partition. Name them by id, or select them as
'runs list' does. It shows what would go, and asks. For 7 days, entries of those runs are not stored again.
'runs erasures' lists who erased what. The bytes leave the worker's files with the next 'compact'.`,
		Example: `  rp-dag runs erase exec-1a04d1ad80a-1 --reason 'ticket 4711'
  rp-dag runs erase --label customer=42 --dry-run
  rp-dag runs erase --search ann@example.com --yes`,
		ValidArgsFunction: a.completeRunIDs(wire.MaxLimit),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	selection.addFlags(a, cmd)
	var selectors []*pflag.Flag
	flags.VisitAll(func(f *pflag.Flag) { selectors = append(selectors, f) })
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask")
	flags.BoolVar(&dryRun, "dry-run", false, "only show what would be erased")
	addAttribution(cmd, &by)
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		if err := cmp.Or(checkEraseTarget(ids, selectors), by.Check()); err != nil {
			return err
		}
		c, err := a.connect()
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			ids, err = selectAllRuns(cmd, c, &selection)
		}
		var preview wire.ErasurePreview
		if err == nil {
			preview, err = c.PreviewErasure(cmd.Context(), ids)
		}
		if err != nil {
			return fmt.Errorf("nothing was erased: %w", err)
		}
		explain := func(out io.Writer) error { return printErasurePreview(out, preview) }
		if dryRun {
			return a.show(cmd, preview, explain)
		}
		_ = explain(cmd.ErrOrStderr())
		if len(ids) > 0 && !yes && !confirm(cmd, "Erase? It cannot be undone.") {
			return usageErrorf("nothing was erased; pass --yes to go on")
		}
		return a.erase(cmd, c, wire.EraseRequest{IDs: ids, Attribution: by})
	}
	return cmd
}

// checkEraseTarget refuses an empty selector, such as an unset shell variable gives, since it would select the wrong runs.
func checkEraseTarget(ids []string, selectors []*pflag.Flag) error {
	var given []string
	for _, f := range selectors {
		if !f.Changed {
			continue
		}
		values := []string{f.Value.String()}
		if list, isList := f.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		isBlank := func(value string) bool {
			if _, labelValue, hasValue := strings.Cut(value, "="); hasValue && f.Name == "label" {
				value = labelValue
			}
			return strings.TrimSpace(value) == ""
		}
		if len(values) == 0 || slices.ContainsFunc(values, isBlank) || f.Name == "filter" && filter.IsEmpty([]byte(values[0])) {
			return usageErrorf("--%s is empty; nothing was erased", f.Name)
		}
		given = append(given, f.Name)
	}
	switch {
	case len(ids) > 0 && len(given) > 0:
		return usageErrorf("name runs by id or with --%s, not both", given[0])
	case len(ids) == 0 && (len(given) == 0 || slices.Equal(given, []string{"roots"})):
		return usageErrorf("name the runs to erase by id, or with a selector such as --label customer=42")
	}
	return wire.CheckRunIDs(ids)
}

// selectAllRuns returns the ids of all selected runs, or an error if the search could not be finished.
func selectAllRuns(cmd *cobra.Command, c *client.Client, selection *runSelection) (ids []string, err error) {
	req, err := selection.request()
	if err != nil {
		return nil, err
	}
	req.Limit = new(wire.MaxLimit)
	for page, err := range c.RunPages(cmd.Context(), req) {
		if err != nil {
			return nil, err
		}
		if page.Partial && page.NextCursor == "" {
			return nil, wire.Errorf(wire.Unavailable, "the search did not reach all runs")
		}
		if page.Damaged {
			return nil, wire.Errorf(wire.Conflict,
				"damage in the log may hide runs from a selector; name them by id, or stop the worker and run 'rp-dag check --repair'")
		}
		for _, run := range page.Items {
			ids = append(ids, run.ID)
		}
	}
	return ids, nil
}

func (a *app) erase(cmd *cobra.Command, c *client.Client, req wire.EraseRequest) (err error) {
	outcome := wire.EraseOutcome{Result: wire.Accepted}
	if len(req.IDs) > 0 {
		outcome, err = c.Erase(cmd.Context(), req)
	}
	if err != nil && outcome.Erased > 0 {
		return fmt.Errorf("%s erased so far: %w", countOf(outcome.Erased, "run"), err)
	}
	if err != nil {
		return err
	}
	err = a.showLine(cmd, outcome, "Erased %s.", countOf(outcome.Erased, "run"))
	if outcome.Damaged > 0 {
		return fmt.Errorf("%s could not be removed, being damaged; stop the worker and run 'rp-dag check --repair'",
			countOf(outcome.Damaged, "run"))
	}
	return err
}

func printErasurePreview(out io.Writer, p wire.ErasurePreview) error {
	t := term.NewTable(out)
	if len(p.Trees) > 0 {
		t = term.NewTable(out, "ROOT", "STATUS", "WORKFLOW", "STARTED", "RUNS", "NODES", "SIZE")
	}
	var size int64
	for i, tree := range p.Trees {
		size += tree.Bytes
		if i < treesShown {
			t.Row(tree.ID, stateCell(tree.Status), workflowText(tree.Workflow), startText(tree.StartedAt),
				countText(tree.Runs), countText(tree.Nodes), humanize.IBytes(uint64(tree.Bytes)))
		}
	}
	if more := len(p.Trees) - treesShown; more > 0 {
		t.Row(fmt.Sprintf("… and %s more, which --dry-run --json lists", countText(more)))
	}
	if len(p.Trees) > 0 {
		t.Row(fmt.Sprintf("%s in %s, %s.", countOf(p.Runs(), "run"), countOf(len(p.Trees), "tree"), humanize.IBytes(uint64(size))))
	} else if len(p.NotFound) == 0 {
		t.Row("No runs match.")
	}
	if len(p.NotFound) > 0 {
		t.Row("Not in the log, but kept out of it for 7 days: " + idsText(p.NotFound, 0))
	}
	return t.Flush()
}

// idsText lists the first few ids, and counts the rest together with so many more.
func idsText(ids []string, more int) string {
	const shown = 3
	text := strings.Join(ids[:min(len(ids), shown)], ", ")
	if more += max(0, len(ids)-shown); more > 0 {
		text += " and " + countText(more) + " more"
	}
	return text
}

func newRunsErasuresCommand(a *app) *cobra.Command {
	var window listWindow
	cmd := &cobra.Command{
		Use:   "erasures",
		Short: "List who erased which runs, and why",
		Example: `  rp-dag runs erasures
  rp-dag runs erasures --limit 0 --json`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			identity := func(e wire.Erasure) string { return fmt.Sprint(e.Partition, " ", e.Time) }
			page, err := fetchWindow(window, identity, func(paging wire.Paging) (wire.Page[wire.Erasure], error) {
				return ask(cmd.Context(), a, wire.ListErasures, paging)
			})
			if err != nil {
				return err
			}
			return showWindow(a, cmd, page, "erasure", "Nothing has been erased.", printErasures)
		},
	}
	window.addFlags(cmd, 20)
	return cmd
}

func printErasures(out io.Writer, erasures []wire.Erasure) error {
	t := term.NewTable(out, "TIME", "PARTITION", "BY", "ERASED", "NAMED", "REASON")
	for _, e := range erasures {
		t.Row(momentText(e.Time), e.Partition, actorText(e.Attribution), countOf(e.Erased, "run"),
			idsText(e.IDs, e.MoreIDs), wire.Clip(e.Reason, 200))
	}
	return t.Flush()
}
