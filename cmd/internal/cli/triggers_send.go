package cli

import (
	"context"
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
