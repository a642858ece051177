package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/yamlfile"
	"github.com/rp-dag/rp-dag/triggers/triggerfile"
)

// What became of a step that was not sent.
const (
	stepPlanned = "planned"
	stepSkipped = "skipped"
)

// maxFileFaults is how many faults of a file are printed.
const maxFileFaults = 20

func newTriggersExportCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "export",
		Short:   "Print all triggers, secrets included, as a file for 'apply': YAML, or JSON with --json",
		Example: "  rp-dag triggers export > triggers.yaml",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := a.exportTriggers(cmd.Context())
			if err != nil {
				return err
			}
			file := triggerfile.Export(list.Items)
			return a.show(cmd, file, func(out io.Writer) error {
				text, err := yamlfile.Marshal(file)
				if err != nil {
					return err
				}
				// What a terminal would obey stands in double quotes, where YAML reads these escapes.
				lines := strings.Split(string(text), "\n")
				for i, line := range lines {
					lines[i] = term.Printable(line)
				}
				_, err = io.WriteString(out, strings.Join(lines, "\n"))
				return err
			})
		},
	}
}

// exportTriggers returns all triggers with their real params.
func (a *app) exportTriggers(ctx context.Context) (list wire.TriggerList, err error) {
	err = a.withWorker(ctx, func(ctx context.Context, c *client.Client) (err error) {
		list, err = c.ExportTriggers(ctx)
		return err
	})
	return list, err
}

// An applyReport is what apply prints.
type applyReport struct {
	DryRun     bool         `json:"dryRun"`
	Steps      []stepReport `json:"steps"`
	Unchanged  int          `json:"unchanged"`
	Undeclared []string     `json:"undeclared"`
}

type stepReport struct {
	Action string `json:"action"`
	Name   string `json:"name"`
	editReport
	Changes []wire.FieldChange `json:"changes,omitempty"`
	// SwitchedOff is the change that the step undoes by switching the trigger on.
	SwitchedOff *switchOff `json:"switchedOff,omitempty"`
}

type switchOff struct {
	wire.Attribution
	Time time.Time `json:"time"`
}

func newTriggersApplyCommand(a *app) *cobra.Command {
	var (
		path                    string
		dryRun, prune, exitCode bool
		by                      wire.Attribution
	)
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Make the triggers equal to a YAML or JSON file",
		Long: `Make the triggers equal to a YAML or JSON file, such as 'export' prints.
The whole file is checked first, and nothing changes if any of it is wrong. A second run changes nothing.`,
		Example: `  rp-dag triggers apply -f triggers.yaml --dry-run
  rp-dag triggers apply -f triggers.yaml --prune --reason "release 42"`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			plan, err := a.planTriggerFile(cmd, path, prune)
			if err != nil {
				return err
			}
			report := applyReport{DryRun: dryRun, Steps: []stepReport{}, Unchanged: plan.Unchanged, Undeclared: append([]string{}, plan.Undeclared...)}
			var edited []wire.Trigger
			for _, step := range plan.Steps {
				planned := editReport{Status: stepPlanned, ID: step.Trigger.ID}
				report.Steps = append(report.Steps, stepReport{step.Action, step.Trigger.Name, planned, step.Changes, a.undoneSwitchOff(cmd, step)})
				if step.Action != wire.ActionDelete {
					edited = append(edited, step.Trigger)
				}
			}
			a.warnOfIdleTriggers(cmd, edited...)
			var failure error
			if !dryRun {
				failure = a.carryOut(cmd.Context(), plan, by, report.Steps)
			}
			if failure == nil && exitCode && len(plan.Steps) > 0 {
				failure = fmt.Errorf("the file and the stored triggers differed in %s", countOf(len(plan.Steps), "trigger"))
			}
			return cmp.Or(a.show(cmd, report, func(out io.Writer) error { return printApplyReport(out, plan, report) }), failure)
		},
	}
	cmd.Flags().StringVarP(&path, "file", "f", "", "the file, or - for standard input")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the difference and change nothing")
	cmd.Flags().BoolVar(&prune, "prune", false, "also delete the triggers that the file does not name")
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 1 if there is a difference; with --dry-run, a check for drift")
	addAttribution(cmd, &by)
	_ = cmd.MarkFlagRequired("file")
	_ = cmd.MarkFlagFilename("file", "yaml", "yml", "json")
	return cmd
}

func (a *app) planTriggerFile(cmd *cobra.Command, path string, prune bool) (plan triggerfile.Plan, err error) {
	file, err := openInput(cmd.Context(), path)
	if err != nil {
		return plan, err
	}
	defer func() { _ = file.Close() }()
	declared, err := triggerfile.Read(file)
	if err != nil {
		return plan, reportFileFaults(cmd, file.name, err)
	}
	stored, err := a.exportTriggers(cmd.Context())
	if err != nil {
		return plan, fmt.Errorf("the file is valid, but cannot be compared with the stored triggers: %w", err)
	}
	hider, err := mask.New(strings.Split(stored.Mask, ",")...)
	if err != nil {
		return plan, err
	}
	byDefault := a.askDurableDefault(cmd)
	options := triggerfile.Options{Prune: prune, DurableByDefault: byDefault.durable, Mask: hider}
	plan, err = triggerfile.NewPlan(declared, stored.Items, options)
	if err == nil && plan.UsesDefault {
		byDefault.explain(cmd, "'durable: false'")
	}
	if err == nil {
		err = a.checkCapture(cmd, plan.NewlyCaptured...)
	}
	if err != nil {
		return plan, reportFileFaults(cmd, file.name, err)
	}
	return plan, nil
}

// undoneSwitchOff returns who switched off the trigger that a step switches on, or nil if the recent history has no such change.
func (a *app) undoneSwitchOff(cmd *cobra.Command, step triggerfile.Step) *switchOff {
	switches := func(change wire.FieldChange) bool { return change.Field == "enabled" }
	if !step.Trigger.Enabled || !slices.ContainsFunc(step.Changes, switches) {
		return nil
	}
	history, _ := ask(cmd.Context(), a, wire.TriggerHistory, wire.HistoryRequest{ID: step.Trigger.ID, Paging: wire.Paging{Limit: new(wire.MaxLimit)}})
	for _, change := range history.Items {
		if change.Action == wire.ActionCreate || slices.ContainsFunc(change.Changes, switches) {
			return &switchOff{change.Attribution, change.Time}
		}
	}
	return nil
}

// reportFileFaults gives each of several faults its own line.
func reportFileFaults(cmd *cobra.Command, name string, err error) error {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || len(joined.Unwrap()) == 1 {
		return fmt.Errorf("%s: %w; nothing was changed", name, err)
	}
	faults := joined.Unwrap()
	for _, fault := range faults[:min(len(faults), maxFileFaults)] {
		cmd.PrintErrln(term.Printable(name + ": " + fault.Error()))
	}
	return usageErrorf("%s has %s; nothing was changed", name, countOf(len(faults), "fault"))
}

// carryOut sends the steps and fills in their reports. It goes on after a refusal, but not once the
// worker has fallen silent. A long plan has several steps under way at once, which share an fsync.
func (a *app) carryOut(ctx context.Context, plan triggerfile.Plan, by wire.Attribution, reports []stepReport) error {
	var silent atomic.Bool
	var sending errgroup.Group
	sending.SetLimit(1 + len(plan.Steps)/50)
	for i, step := range plan.Steps {
		if i == plan.FirstGrowing {
			_ = sending.Wait()
		}
		sending.Go(func() error {
			if silent.Load() {
				reports[i].Status = stepSkipped
				return nil
			}
			subject, command := step.Command(by)
			reports[i].editReport = a.editTrigger(ctx, step.Trigger.ID, subject, command)
			if status := reports[i].Status; status == editQueued || status == editUnconfirmed {
				silent.Store(true)
			}
			return reports[i].err
		})
	}
	if err := sending.Wait(); err != nil {
		return fmt.Errorf("not all of the file is applied; run apply again once the cause is gone: %w", err)
	}
	return nil
}

func printApplyReport(out io.Writer, plan triggerfile.Plan, report applyReport) error {
	signs := map[string]term.Styled{wire.ActionCreate: term.Green.Of("+"), wire.ActionUpdate: term.Yellow.Of("~"), wire.ActionDelete: term.Red.Of("-")}
	done, t := map[string]int{}, term.NewTable(out)
	for i, step := range report.Steps {
		details := fieldChangeTexts(step.Changes)
		if len(details) == 0 {
			details = []string{triggerSummary(plan.Steps[i].Trigger)}
		}
		if off := step.SwitchedOff; off != nil {
			details = append(details, fmt.Sprintf("it was switched off by %s at %s: %s",
				cmp.Or(wire.Clip(off.Actor, 40), "someone"), momentText(off.Time), cmp.Or(wire.Clip(off.Reason, 200), "no reason given")))
		}
		if step.Error != nil {
			details = append(details, step.Error.Message)
		}
		t.Row(signs[step.Action], cmp.Or(step.ID, wire.Clip(step.Name, 60)), step.Status, details[0])
		for _, detail := range details[1:] {
			t.Row("", "", "", detail)
		}
		if step.Status == editApplied || step.Status == stepPlanned {
			done[step.Action]++
		}
	}
	summary := "%d created, %d updated, %d deleted, %d unchanged."
	if report.DryRun {
		summary = "Dry run: %d to create, %d to update, %d to delete, %d unchanged."
	}
	t.Row(fmt.Sprintf(summary, done[wire.ActionCreate], done[wire.ActionUpdate], done[wire.ActionDelete], report.Unchanged))
	if len(report.Undeclared) > 0 {
		t.Row("Not in the file, and kept without --prune: " + wire.Clip(strings.Join(report.Undeclared, ", "), 400))
	}
	return t.Flush()
}
