package cli

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/query/filter"
)

func newFiringsCommand(a *app) *cobra.Command {
	firings := group("firings", "See what became of the events of durable triggers",
		newFiringsListCommand(a), newFiringsShowCommand(a),
		newFailedFiringsCommand(a, wire.RetryFirings, "retry", "Retried"),
		newFailedFiringsCommand(a, wire.DiscardFirings, "discard", "Discarded"), newFiringsEraseCommand(a))
	firings.Aliases = []string{"firing"}
	firings.Example = `  rp-dag firings list --trigger invoice --state skipped
  rp-dag firings retry --trigger invoice`
	return firings
}

func newFiringsListCommand(a *app) *cobra.Command {
	var (
		req     wire.FiringListRequest
		window  listWindow
		onlyIDs bool
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List firings and skipped events, newest first",
		Example: `  rp-dag firings list --trigger invoice
  rp-dag firings list --state failed --limit 0 --json`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all := wire.Page[wire.Firing]{Items: []wire.Firing{}}
			for more := true; more; more = req.Cursor != "" && !window.isFull(len(all.Items)) {
				req.Limit = new(window.pageLimit(len(all.Items)))
				page, err := ask(cmd.Context(), a, wire.ListFirings, req)
				if err != nil {
					return err
				}
				all.Items, all.TotalCount, req.Cursor = append(all.Items, page.Items...), page.TotalCount, page.NextCursor
			}
			return a.show(cmd, wire.FiringList{Page: all, NextCursor: req.Cursor}, func(out io.Writer) error {
				switch {
				case onlyIDs:
					return printIDs(out, all.Items, func(f wire.Firing) string { return f.ID })
				case len(all.Items) == 0:
					cmd.PrintErrln("No firings match. Only durable triggers have any; 'rp-dag triggers match SUBJECT' tries an event.")
					return nil
				case req.Cursor != "":
					defer cmd.PrintErrf("%s of %s; --limit shows more.\n", countText(len(all.Items)), countOf(all.TotalCount, "firing"))
				}
				return printFirings(out, all.Items)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Trigger, "trigger", "", "only those of the trigger with this id")
	flags.StringVar(&req.State, "state", "", "only those that are "+strings.Join(wire.FiringStates, ", "))
	flags.UintVarP(&window.limit, "limit", "n", 20, "how many to show; 0 shows all")
	flags.StringVar(&req.Cursor, "cursor", "", "go on after this firing")
	flags.BoolVarP(&onlyIDs, "quiet", "q", false, "print only the ids")
	_ = cmd.RegisterFlagCompletionFunc("trigger", a.completeFromWorker(triggerIDCompletions))
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(wire.FiringStates, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func printFirings(out io.Writer, firings []wire.Firing) error {
	t := term.NewTable(out, "ID", "TIME", "TRIGGER", "SUBJECT", "STATE", "REASON")
	for _, f := range firings {
		t.Row(f.ID, momentText(f.Time), wire.Clip(f.Trigger, 60), cmp.Or(wire.Clip(f.Subject, 60), "-"), firingStateCell(f.State), f.Reason)
	}
	return t.Flush()
}

func firingStateCell(state string) term.Styled {
	if state == wire.FiringSkipped {
		return term.Faint.Of("– skipped")
	}
	return stateCell(state)
}

// A firingReport is what 'firings show' prints.
type firingReport struct {
	wire.FiringDetail
	Runs []string `json:"runs"`
}

func newFiringsShowCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "show ID",
		Short:   "Show a firing, its event and the runs that it started",
		Example: "  rp-dag firings show $(rp-dag firings list --state failed -q -n 1)",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			detail, err := ask(cmd.Context(), a, wire.GetFiring, wire.FiringRequest{ID: args[0]})
			if err != nil {
				return err
			}
			runs, err := ask(cmd.Context(), a, wire.ListExecutions, wire.ListExecutionsRequest{Filter: filter.StartedBy(detail.ID)})
			if err != nil {
				cmd.PrintErrln("warning: its runs cannot be listed:", term.Printable(err.Error()))
			}
			report := firingReport{detail, []string{}}
			for _, run := range runs.Items {
				report.Runs = append(report.Runs, run.ID)
			}
			return a.show(cmd, report, func(out io.Writer) error { return printFiring(out, detail, runs.Items) })
		},
	}
}

func printFiring(out io.Writer, f wire.FiringDetail, runs []wire.Run) error {
	t := term.NewTable(out)
	optional := func(label, value string) {
		if value != "" {
			t.Row(label, value)
		}
	}
	t.Row("Firing", f.ID)
	t.Row("State", firingStateCell(f.State))
	optional("Reason", f.Reason)
	t.Row("Trigger", f.Trigger)
	t.Row("Time", exactMomentText(f.Time))
	optional("Origin", f.Origin)
	for _, run := range runs {
		t.Row("Run", run.ID+"  "+runSummary(run).Text)
	}
	optional("Subject", f.Subject)
	for _, name := range slices.Sorted(maps.Keys(f.Headers)) {
		t.Row("Header", name+": "+strings.Join(f.Headers[name], ", "))
	}
	const shownBytes = 4096
	body := string(f.Data) + string(f.Bytes)
	optional("Body", wire.Clip(body, shownBytes))
	if len(body) > shownBytes || f.Data == nil && f.Size > len(body) {
		t.Row("Size", humanize.IBytes(uint64(f.Size))+"; --json prints all that is kept")
	}
	return t.Flush()
}

// newFailedFiringsCommand makes retry or discard.
func newFailedFiringsCommand(a *app, command wire.Command[wire.FailedFirings, wire.FailedFiringsOutcome], verb, done string) *cobra.Command {
	var req wire.FailedFirings
	cmd := &cobra.Command{
		Use: verb + " {ID... | --trigger ID}", Short: strings.TrimSuffix(command.Doc, "."),
		Example:           "  rp-dag firings " + verb + " --trigger invoice",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, ids []string) error {
			if req.IDs = ids; (len(ids) == 0) == (req.Trigger == "") {
				return usageErrorf("name failed firings by their ids, or all of one trigger with --trigger")
			}
			total := wire.FailedFiringsOutcome{Result: wire.Accepted}
			for more := true; more; {
				outcome, err := send(cmd.Context(), a, command, req)
				if err != nil {
					return err
				}
				total.Count, more = total.Count+outcome.Count, outcome.More
			}
			return a.showLine(cmd, total, "%s %s.", done, countOf(total.Count, "firing"))
		},
	}
	cmd.Flags().StringVar(&req.Trigger, "trigger", "", "all failed firings of the trigger with this id")
	_ = cmd.RegisterFlagCompletionFunc("trigger", a.completeFromWorker(triggerIDCompletions))
	addAttribution(cmd, &req.Attribution)
	return cmd
}

func newFiringsEraseCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "erase ID...", Short: strings.TrimSuffix(wire.EraseFirings.Doc, "."),
		Example: "  rp-dag firings erase $(rp-dag firings list --trigger signup --state skipped -q -n 0)",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, ids []string) error {
			total := wire.FiringErasureOutcome{Result: wire.Accepted}
			for some := range slices.Chunk(ids, wire.MaxLimit) {
				outcome, err := send(cmd.Context(), a, wire.EraseFirings, wire.FiringErasure{IDs: some})
				if err != nil {
					return err
				}
				total.Erased += outcome.Erased
			}
			return a.showLine(cmd, total, "Erased the events of %s.", countOf(total.Erased, "firing"))
		},
	}
}

// fire sends a FireRequest and prints the new firing.
func (a *app) fire(cmd *cobra.Command, req wire.FireRequest) error {
	var outcome wire.FireOutcome
	if err := a.submitChecked(cmd.Context(), wire.FireTrigger.Subject, &req, &outcome); err != nil {
		return err
	}
	return a.showLine(cmd, outcome, "Fired %s as %s", outcome.Firing.Trigger, outcome.Firing.ID)
}

func newRunsRerunCommand(a *app) *cobra.Command {
	var req wire.FireRequest
	cmd := &cobra.Command{
		Use:     "rerun ID",
		Short:   "Fire the event that started a run again, as a new firing",
		Example: `  rp-dag runs rerun $(rp-dag runs list --status failed --roots -q -n 1) --reason "billing is back"`,
		Args:    runIDArgs(0), ValidArgsFunction: a.completeRunIDs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.connect()
			if err != nil {
				return err
			}
			if req.Rerun, err = logSource(c).FiringOf(cmd.Context(), args[0]); err != nil {
				return err
			}
			return a.fire(cmd, req)
		},
	}
	addAttribution(cmd, &req.Attribution)
	return cmd
}
