package cli

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/triggers"
)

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
		by       wire.Attribution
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
				Durability: fields.Durability, Attribution: by,
			}
			return a.createTrigger(cmd, create)
		},
	}
	fields.add(a, cmd)
	cmd.Flags().StringVar(&id, "id", "", "what commands call it; the worker picks one unless set")
	cmd.Flags().BoolVar(&disabled, "disabled", false, "create it switched off")
	addAttribution(cmd, &by)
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
