package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/query/filter"
)

func newTriggersCommand(a *app) *cobra.Command {
	triggers := group("triggers", "Say which events start which workflows",
		newTriggersListCommand(a), newTriggersMatchCommand(a), newTriggersHistoryCommand(a),
		newTriggersCreateCommand(a), newTriggersUpdateCommand(a), newTriggersSwitchCommand(a, true),
		newTriggersSwitchCommand(a, false), newTriggersDeleteCommand(a),
		newTriggersFireCommand(a), newTriggersConvertCommand(a), newTriggersReleaseCommand(a),
		newTriggersExportCommand(a), newTriggersApplyCommand(a))
	triggers.Aliases = []string{"trigger"}
	triggers.Example = `  rp-dag triggers create --id invoice --name "Invoice paid orders" --topic 'order.paid.>' --script workflows/wf-invoice.js
  rp-dag triggers match order.paid.42
  rp-dag triggers disable invoice --reason "billing is down"`
	return triggers
}

func newTriggersListCommand(a *app) *cobra.Command {
	var enabled, disabled, onlyIDs bool
	var script, rawFilter string
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List triggers, oldest first",
		Example: `  rp-dag triggers list --disabled
  rp-dag triggers list --filter '{"topic":{"startsWith":"order."}}' --json`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var conditions []json.RawMessage
			if enabled || disabled {
				conditions = append(conditions, filter.Where("enabled", "eq", enabled))
			}
			if script != "" {
				conditions = append(conditions, filter.Where("script", "eq", script))
			}
			wanted, err := filterOf(conditions, rawFilter)
			if err != nil {
				return err
			}
			list, err := a.allTriggers(cmd.Context(), wanted)
			if err != nil {
				return err
			}
			for _, id := range list.Damaged {
				cmd.PrintErrf("warning: the trigger %s is damaged and left out; delete it and make it again\n", term.Printable(id))
			}
			return a.show(cmd, list, func(out io.Writer) error {
				switch {
				case onlyIDs:
					return printIDs(out, list.Items, func(t wire.Trigger) string { return t.ID })
				case len(list.Items) > 0:
					return printTriggers(out, list.Items)
				case wanted != nil:
					cmd.PrintErrln("No triggers match.")
				default:
					cmd.PrintErrln("There are no triggers yet. 'rp-dag triggers create' adds one.")
				}
				return nil
			})
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&enabled, "enabled", false, "only those that are on")
	flags.BoolVar(&disabled, "disabled", false, "only those that are off")
	flags.StringVar(&script, "script", "", "only those that start this script")
	flags.StringVar(&rawFilter, "filter", "", "conditions on id, name, topic, script, enabled, durable and schedule, as JSON")
	flags.BoolVarP(&onlyIDs, "quiet", "q", false, "print only the ids")
	cmd.MarkFlagsMutuallyExclusive("enabled", "disabled")
	return cmd
}

func (a *app) allTriggers(ctx context.Context, filter json.RawMessage) (list wire.TriggerList, err error) {
	err = a.withWorker(ctx, func(ctx context.Context, c *client.Client) (err error) {
		list, err = c.Triggers(ctx, filter)
		return err
	})
	return list, err
}

func printTriggers(out io.Writer, triggers []wire.Trigger) error {
	return printJudgedTriggers(out, triggers, wire.Matches{})
}

// printJudgedTriggers puts under each trigger its verdict, if it has one.
func printJudgedTriggers(out io.Writer, triggers []wire.Trigger, matches wire.Matches) error {
	t := term.NewTable(out, "ID", "STATE", "TOPIC", "NAME", "DELIVERY", "REV", "UPDATED", "SCRIPT")
	for _, trigger := range triggers {
		state, script := term.Green.Of("on"), term.Styled{Text: wire.Clip(trigger.Script, 100)}
		if !trigger.Enabled {
			state = term.Yellow.Of("off")
		}
		if trigger.UnknownScript {
			script = term.Yellow.Of(script.Text + " (not in the catalogue)")
		}
		t.Row(trigger.ID, state, wire.Clip(causeText(trigger), 60), wire.Clip(trigger.Name, 60), deliveryCell(trigger),
			trigger.Revision, momentText(trigger.UpdatedAt), script)
		if trigger.When != "" {
			t.Row(term.Faint.Of("  when " + wire.Clip(trigger.When, 200)))
		}
		var next []string
		for _, at := range trigger.NextTimes {
			next = append(next, at.Format("2006-01-02 15:04:05 -07:00"))
		}
		if len(next) > 0 {
			t.Row(term.Faint.Of("  next " + strings.Join(next, ", ")))
		}
		if trigger.Problem != "" {
			t.Row(term.Red.Of("  " + trigger.Problem))
		}
		if verdict := matches.ReasonFor(trigger.ID); verdict != "" {
			t.Row("  → " + verdict)
		}
	}
	return t.Flush()
}

// causeText is a trigger's topic or its schedule.
func causeText(t wire.Trigger) string {
	return cmp.Or(t.Topic, strings.TrimSpace(t.Schedule+" "+t.TimeZone))
}

func deliveryCell(t wire.Trigger) term.Styled {
	cell := term.Styled{Text: "durable"}
	if !t.Durable {
		cell = term.Yellow.Of("best effort")
	}
	if t.Waiting > 0 {
		cell.Text += ", " + countText(t.Waiting) + " waiting"
	}
	if t.Failed > 0 {
		cell = term.Red.Of(cell.Text + ", " + countText(t.Failed) + " failed")
	}
	return cell
}

func newTriggersMatchCommand(a *app) *cobra.Command {
	var data string
	var headers []string
	cmd := &cobra.Command{
		Use:   "match TOPIC",
		Short: "Show which triggers an event would fire, and why not the others, without publishing it",
		Example: `  rp-dag triggers match order.paid.42
  rp-dag triggers match order.paid.42 --data '{"total":120}' --header 'Tenant: eu'`,
		Args: cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			req := wire.MatchRequest{Topic: args[0], Headers: map[string]string{}}
			if req.Data, err = eventData(cmd, data); err != nil {
				return err
			}
			for _, header := range headers {
				name, value, found := strings.Cut(header, ":")
				if !found {
					return usageErrorf("--header must be a name, a colon and a value, such as 'Tenant: eu'")
				}
				req.Headers[name] = strings.TrimSpace(value)
			}
			matches, err := ask(cmd.Context(), a, wire.MatchTriggers, req)
			if err != nil {
				return err
			}
			return a.show(cmd, matches, func(out io.Writer) error { return printMatches(out, args[0], matches) })
		},
	}
	cmd.Flags().StringVar(&data, "data", "", eventDataUsage)
	cmd.Flags().StringArrayVarP(&headers, "header", "H", nil, "a header of the event, as 'Name: value'")
	return cmd
}

func printMatches(out io.Writer, subject string, matches wire.Matches) error {
	summary := fmt.Sprintf("An event on %s would fire %s", term.Printable(subject), countOf(len(matches.Items), "trigger"))
	if len(matches.Skipped) > 0 {
		summary += fmt.Sprintf(", and be skipped by %d", len(matches.Skipped))
	}
	if len(matches.Disabled) > 0 {
		summary += fmt.Sprintf(", and matches %d switched off", len(matches.Disabled))
	}
	all := slices.Concat(matches.Items, matches.Skipped, matches.Disabled)
	if _, err := fmt.Fprintln(out, summary+"."); err != nil || len(all) == 0 {
		return err
	}
	return printJudgedTriggers(out, all, matches)
}

func newTriggersHistoryCommand(a *app) *cobra.Command {
	var window listWindow
	cmd := &cobra.Command{
		Use:   "history [ID]",
		Short: "Show who changed which trigger and why, newest first",
		Example: `  rp-dag triggers history
  rp-dag triggers history invoice --limit 0 --json`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeFromWorker(triggerIDCompletions),
		RunE: func(cmd *cobra.Command, args []string) error {
			id := strings.Join(args, "")
			revision := func(change wire.TriggerChange) string { return fmt.Sprint(change.Revision) }
			page, err := fetchWindow(window, revision, func(paging wire.Paging) (wire.Page[wire.TriggerChange], error) {
				return ask(cmd.Context(), a, wire.TriggerHistory, wire.HistoryRequest{Paging: paging, ID: id})
			})
			if err != nil {
				return err
			}
			if page.TotalCount == 0 && id != "" {
				return wire.Errorf(wire.NotFound, "there has never been a trigger with the id %q", id)
			}
			return showWindow(a, cmd, page, "change", "No trigger has been created yet.", printTriggerHistory)
		},
	}
	window.addFlags(cmd, 20)
	return cmd
}

func printTriggerHistory(out io.Writer, history []wire.TriggerChange) error {
	t := term.NewTable(out, "WHEN", "ID", "REV", "ACTION", "BY", "CHANGE")
	for _, change := range history {
		what := triggerSummary(change.Trigger)
		if change.Damaged {
			what = "damaged, and not shown"
		}
		if change.Action == wire.ActionUpdate {
			what = strings.Join(fieldChangeTexts(change.Changes), "; ")
		}
		if change.Reason != "" {
			what += "  # " + wire.Clip(change.Reason, 200)
		}
		t.Row(momentText(change.Time), change.ID, change.Trigger.Revision, change.Action, actorText(change.Attribution), what)
	}
	return t.Flush()
}

func triggerSummary(t wire.Trigger) string {
	summary := wire.Clip(causeText(t), 100) + " runs " + wire.Clip(t.Script, 100)
	if t.When != "" {
		summary += " when " + wire.Clip(t.When, 100)
	}
	if t.Durable {
		summary += " (durable)"
	}
	if !t.Enabled {
		summary += " (off)"
	}
	return summary
}

func fieldChangeTexts(changes []wire.FieldChange) (texts []string) {
	for _, c := range changes {
		texts = append(texts, fmt.Sprintf("%s: %s → %s", c.Field, cmp.Or(c.From, "none"), cmp.Or(c.To, "none")))
	}
	return texts
}

func triggerIDCompletions(ctx context.Context, c *client.Client, _ string) (words [][2]string, err error) {
	list, err := c.Triggers(ctx, nil)
	for _, t := range list.Items {
		words = append(words, [2]string{t.ID, triggerSummary(t)})
	}
	return words, err
}
