package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/triggers"
)

// What became of an edit.
const (
	editApplied   = "applied"
	editUnchanged = "unchanged"
	editRefused   = "refused"
	editQueued    = "queued"
	// editUnconfirmed means that neither the stream nor a worker answered.
	editUnconfirmed = "unconfirmed"
)

// An editReport is what an edit prints.
type editReport struct {
	Status  string        `json:"status"`
	ID      string        `json:"id,omitempty"`
	Trigger *wire.Trigger `json:"trigger,omitempty"`
	Error   *wire.Error   `json:"error,omitempty"`

	err error
}

// editTrigger sends one command. It checks it first, so that a faulty one is never queued.
func (a *app) editTrigger(ctx context.Context, id, subject string, command client.Message) editReport {
	var outcome struct {
		Trigger   *wire.Trigger
		Unchanged bool
		Deleted   *bool
	}
	err := a.submitChecked(ctx, subject, command, &outcome)
	report := editReport{Status: editApplied, ID: id, Trigger: outcome.Trigger, err: err}
	switch {
	case errors.Is(err, client.ErrQueued):
		report.Status = editQueued
	case wire.HasCode(err, wire.Unavailable):
		report.Status, report.Error = editUnconfirmed, wire.AsError(err)
	case err != nil:
		report = refusedEdit(id, err)
	case outcome.Unchanged, outcome.Deleted != nil && !*outcome.Deleted:
		report.Status = editUnchanged
	}
	if outcome.Trigger != nil {
		report.ID = outcome.Trigger.ID
	}
	return report
}

func refusedEdit(id string, cause error) editReport {
	return editReport{Status: editRefused, ID: id, Error: wire.AsError(cause), err: fmt.Errorf("refused: %w", cause)}
}

func checkCommand(subject string, command client.Message) error {
	body, err := wire.Encode(command)
	if err != nil {
		return err
	}
	return triggers.Validate(subject, body)
}

func (a *app) submitChecked(ctx context.Context, subject string, command client.Message, outcome any) error {
	if err := checkCommand(subject, command); err != nil {
		return err
	}
	return a.withWorker(ctx, func(ctx context.Context, c *client.Client) error { return c.Submit(ctx, subject, command, outcome) })
}

// runEdit sends one command and reports it. An edit that did not go through is the command's error.
func (a *app) runEdit(cmd *cobra.Command, id, subject string, command client.Message) error {
	return a.showEdit(cmd, a.editTrigger(cmd.Context(), id, subject, command))
}

func (a *app) showEdit(cmd *cobra.Command, report editReport) error {
	return errors.Join(report.err, a.show(cmd, report, func(out io.Writer) error {
		var state string
		switch t := report.Trigger; {
		case report.err != nil:
			return nil
		case t != nil:
			state = fmt.Sprintf("is at revision %d: %s", t.Revision, triggerSummary(*t))
		case report.Status == editApplied:
			state = "is deleted"
		default:
			state = "does not exist"
		}
		_, err := fmt.Fprintf(out, "%s: %s %s\n", report.Status, report.ID, term.Printable(state))
		if t := report.Trigger; t != nil && t.Enabled {
			a.warnOfIdleTriggers(cmd, *t)
		}
		return err
	}))
}

// runEdits edits several triggers. A refusal does not keep it from the next; their errors are
// printed as they come, and the last is returned.
func (a *app) runEdits(cmd *cobra.Command, ids []string, subject string, command func(id string) client.Message) (last error) {
	for _, id := range ids {
		err := a.runEdit(cmd, id, subject, command(id))
		if err == nil {
			continue
		}
		if last != nil {
			cmd.PrintErrln("rp-dag:", term.Printable(last.Error()))
		}
		last = err
		if len(ids) > 1 {
			last = fmt.Errorf("%s: %w", id, err)
		}
	}
	return last
}

// warnOfIdleTriggers points out what is valid but will probably start no run.
func (a *app) warnOfIdleTriggers(cmd *cobra.Command, edited ...wire.Trigger) {
	catalogue, _ := ask(cmd.Context(), a, wire.ListAvailableWorkflows, wire.Empty{})
	var warnings []string
	for _, t := range edited {
		if len(catalogue.Items) > 0 && !slices.ContainsFunc(catalogue.Items, func(w wire.Workflow) bool { return w.Script == t.Script }) {
			warnings = append(warnings, wire.Clip(t.Script, 100)+" is not in the catalogue, which 'rp-dag workflows' shows")
		}
		if triggers.HasLiteralWildcard(t.Topic) {
			warnings = append(warnings, wire.Clip(t.Topic, 100)+" has a * or > inside a token, where it is a letter; a wildcard stands alone between dots")
		}
	}
	slices.Sort(warnings)
	for _, warning := range slices.Compact(warnings) {
		cmd.PrintErrln("warning:", term.Printable(warning))
	}
}

// editFlags are what every edit takes.
type editFlags struct {
	by       wire.Attribution
	revision uint64
}

func (f *editFlags) add(cmd *cobra.Command) {
	cmd.Flags().Uint64Var(&f.revision, "if-revision", 0, "refuse the edit unless the trigger is at this revision")
	addAttribution(cmd, &f.by)
}

func (f *editFlags) ifRevision(cmd *cobra.Command) *uint64 {
	return ifGiven(cmd, "if-revision", f.revision)
}

// ifGiven returns a flag's value, or nil if the command line leaves the flag out.
func ifGiven[T any](cmd *cobra.Command, flag string, value T) *T {
	if !cmd.Flags().Changed(flag) {
		return nil
	}
	return &value
}

// triggerFields are the flags that create and update share.
type triggerFields struct {
	name, topic, script, params string
	wire.Durability
}

func (f *triggerFields) add(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.name, "name", "", "what people call it")
	flags.StringVar(&f.topic, "topic", "", "NATS subject pattern; quote it, since a shell acts on * and >")
	flags.StringVar(&f.script, "script", "", "the workflow to start")
	flags.StringVar(&f.params, "params", "", "a JSON object for the workflow, or null for none")
	flags.StringVar(&f.When, "when", "", "fire only if this CEL condition holds, such as 'data.total > 100'")
	flags.StringVar(&f.Schedule, "schedule", "", "in place of --topic: five cron fields, @daily and its like, or '@every 90s'")
	flags.StringVar(&f.TimeZone, "time-zone", "", "the schedule's IANA zone, such as Europe/Lisbon; UTC unless set")
	flags.IntVar(&f.Concurrency, "concurrency", 0, "how many of its firings may be under way at once")
	flags.BoolVar(&f.Durable, "durable", false, "keep its events until a runtime has handled them; --durable=false is best effort")
	cmd.MarkFlagsMutuallyExclusive("topic", "schedule")
	_ = cmd.RegisterFlagCompletionFunc("script", a.completeFromWorker(scriptCompletions))
}

func (f *triggerFields) checkedParams() (json.RawMessage, error) {
	switch {
	case f.params == "":
		return nil, nil
	case !json.Valid([]byte(f.params)):
		return nil, usageErrorf(`--params must be JSON, such as '{"currency":"EUR"}'`)
	}
	return json.RawMessage(f.params), nil
}

func newTriggersCreateCommand(a *app) *cobra.Command {
	var (
		fields   triggerFields
		edit     editFlags
		id       string
		disabled bool
	)
	cmd := &cobra.Command{
		Use:   "create --name NAME {--topic TOPIC | --schedule SCHEDULE} --script SCRIPT",
		Short: "Add a trigger",
		Example: `  rp-dag triggers create --id invoice --name "Invoice paid orders" --topic 'order.paid.>' --script workflows/wf-invoice.js --params '{"currency":"EUR"}'
  rp-dag triggers create --id review --name "Review large orders" --topic 'order.paid.>' --when 'data.total > 1000' --script workflows/wf-review.js
  rp-dag triggers create --id nightly --name "Reconcile" --schedule '30 2 * * *' --time-zone Europe/Lisbon --script workflows/wf-reconcile.js`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			params, err := fields.checkedParams()
			if err != nil {
				return err
			}
			create := &wire.NewTrigger{
				ID: id, Name: fields.name, Topic: fields.topic, Script: fields.script, Params: params, Enabled: new(!disabled),
				Durability: fields.Durability, Attribution: edit.by,
			}
			return a.createTrigger(cmd, create)
		},
	}
	fields.add(a, cmd)
	cmd.Flags().StringVar(&id, "id", "", "what commands call it; the worker picks one unless set")
	cmd.Flags().BoolVar(&disabled, "disabled", false, "create it switched off")
	addAttribution(cmd, &edit.by)
	for _, flag := range []string{"name", "script"} {
		_ = cmd.MarkFlagRequired(flag)
	}
	cmd.MarkFlagsOneRequired("topic", "schedule")
	return cmd
}

// createTrigger makes the trigger durable by default, if runtimes are ready for that.
func (a *app) createTrigger(cmd *cobra.Command, create *wire.NewTrigger) error {
	chosen := cmd.Flags().Changed("durable")
	if chosen && !create.Durable && create.Implied() {
		return triggers.ErrAlwaysDurable
	}
	// A faulty command is refused below, with nothing else said.
	if checkCommand(wire.CreateTrigger.Subject, create) == nil {
		if !chosen && !create.Implied() {
			byDefault := a.askDurableDefault(cmd)
			byDefault.explain(cmd, "--durable=false")
			create.Durable = byDefault.durable
		}
		if create.Durable || create.Implied() {
			if err := a.checkCapture(cmd, create.Topic); err != nil {
				return a.showEdit(cmd, refusedEdit(create.ID, err))
			}
		}
	}
	return a.runEdit(cmd, create.ID, wire.CreateTrigger.Subject, create)
}

func newTriggersUpdateCommand(a *app) *cobra.Command {
	var fields triggerFields
	var edit editFlags
	cmd := &cobra.Command{
		Use:   "update ID",
		Short: "Change some fields of a trigger",
		Example: `  rp-dag triggers update invoice --topic 'order.settled.>' --reason "invoice after settlement"
  rp-dag triggers update invoice --params null --if-revision 2`,
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeFromWorker(triggerIDCompletions),
		RunE: func(cmd *cobra.Command, args []string) error {
			params, err := fields.checkedParams()
			if err != nil {
				return err
			}
			update := &wire.TriggerUpdate{
				ID: args[0], Name: ifGiven(cmd, "name", fields.name), Topic: ifGiven(cmd, "topic", fields.topic),
				Script: ifGiven(cmd, "script", fields.script), Params: params, IfRevision: edit.ifRevision(cmd), Attribution: edit.by,
				Durable: ifGiven(cmd, "durable", fields.Durable), When: ifGiven(cmd, "when", fields.When),
				Schedule: ifGiven(cmd, "schedule", fields.Schedule), TimeZone: ifGiven(cmd, "time-zone", fields.TimeZone),
				Concurrency: ifGiven(cmd, "concurrency", fields.Concurrency),
			}
			if err := a.checkUpdate(cmd, update); err != nil {
				return a.showEdit(cmd, refusedEdit(update.ID, err))
			}
			return a.runEdit(cmd, update.ID, wire.UpdateTrigger.Subject, update)
		},
	}
	fields.add(a, cmd)
	edit.add(cmd)
	cmd.MarkFlagsOneRequired("name", "topic", "script", "params", "durable", "when", "schedule", "time-zone", "concurrency")
	return cmd
}

func newTriggersSwitchCommand(a *app, on bool) *cobra.Command {
	verb, short := "enable", "Switch triggers on"
	if !on {
		verb, short = "disable", "Switch triggers off; runs that have started go on"
	}
	var edit editFlags
	cmd := &cobra.Command{
		Use: verb + " ID...", Short: short,
		Example: "  rp-dag triggers " + verb + ` invoice --reason "incident 17"`,
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: a.completeFromWorker(triggerIDCompletions),
		RunE: func(cmd *cobra.Command, ids []string) error {
			return a.runEdits(cmd, ids, wire.UpdateTrigger.Subject, func(id string) client.Message {
				return &wire.TriggerUpdate{ID: id, Enabled: &on, IfRevision: edit.ifRevision(cmd), Attribution: edit.by}
			})
		},
	}
	edit.add(cmd)
	return cmd
}

func newTriggersDeleteCommand(a *app) *cobra.Command {
	var edit editFlags
	cmd := &cobra.Command{
		Use: "delete ID...", Aliases: []string{"rm"},
		Short:   "Remove triggers; their history stays",
		Example: `  rp-dag triggers delete invoice --reason "replaced by invoice-v2"`,
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: a.completeFromWorker(triggerIDCompletions),
		RunE: func(cmd *cobra.Command, ids []string) error {
			return a.runEdits(cmd, ids, wire.DeleteTrigger.Subject, func(id string) client.Message {
				return &wire.TriggerDeletion{ID: id, IfRevision: edit.ifRevision(cmd), Attribution: edit.by}
			})
		},
	}
	edit.add(cmd)
	return cmd
}
