package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/retry"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func (d *dictApp) backfillCommand() *cobra.Command {
	var noWait bool
	cmd := &cobra.Command{
		Use:     "backfill DICTIONARY",
		Short:   "Rewrite a dictionary in Valkey",
		Long:    "Rewrite a dictionary in Valkey. The job runs in the worker, and goes on if this command is interrupted.",
		Example: "  rp-dag dict backfill space/spacecraft",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once the job has started")
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		req := wire.BackfillRequest{Bundle: t.Bundle, Dictionary: t.Name}
		if noWait {
			outcome, err := send(cmd.Context(), d.app, wire.Backfill, req)
			if err != nil {
				return err
			}
			return d.showBackfill(cmd, t.id, &outcome.Job)
		}
		job, err := d.backfill(cmd.Context(), req)
		if err != nil {
			return err
		}
		return d.showBackfill(cmd, t.id, job)
	})
}

func (d *dictApp) showBackfill(cmd *cobra.Command, id wire.DictionaryID, job *wire.Job) error {
	if job.State == wire.Running {
		return d.showLine(cmd, job, "%s: job %s started; 'rp-dag dict status' shows its progress", id, job.ID)
	}
	return d.showLine(cmd, job, "%s: %s rewritten", id, countOf(job.Processed, "record"))
}

// backfill starts a job and waits for its end.
func (d *dictApp) backfill(ctx context.Context, req wire.BackfillRequest) (*wire.Job, error) {
	outcome, err := send(ctx, d.app, wire.Backfill, req)
	if err != nil {
		return nil, err
	}
	return d.awaitJob(ctx, outcome.Job)
}

// awaitJob shows a job's progress until it is over.
func (d *dictApp) awaitJob(ctx context.Context, job wire.Job) (*wire.Job, error) {
	name := job.Kind + " of " + job.Bundle + "/" + job.Dictionary
	bar := d.progress().Bar(name, int64(job.Total))
	defer func() { _ = bar.Finish() }()
	_, err := d.watchStatus(ctx, func(status wire.ProjectionStatus) bool {
		i := slices.IndexFunc(status.Jobs, func(j wire.Job) bool { return j.ID == job.ID })
		if i < 0 {
			// Only finished jobs leave the list.
			job.State = wire.Done
			return true
		}
		job = status.Jobs[i]
		_ = bar.Set(min(job.Processed, bar.GetMax()-1))
		return job.State != wire.Running
	})
	if err != nil {
		return nil, fmt.Errorf("the %s goes on in the worker: %w", name, err)
	}
	if job.State == wire.JobCancelled {
		return nil, fmt.Errorf("the %s was cancelled", name)
	}
	return &job, nil
}

// awaitProjection waits until Valkey reflects all that it can.
func (d *dictApp) awaitProjection(ctx context.Context) (wire.ProjectionStatus, error) {
	bar := d.progress().Bar("waiting for Valkey", -1)
	defer func() { _ = bar.Finish() }()
	return d.watchStatus(ctx, func(status wire.ProjectionStatus) bool {
		_ = bar.Set(status.Dirty)
		return status.Dirty <= status.ParkedCount
	})
}

// watchStatus polls until done says so. It rides out a worker or a Valkey that is away for less
// than --timeout.
func (d *dictApp) watchStatus(ctx context.Context, done func(wire.ProjectionStatus) bool) (wire.ProjectionStatus, error) {
	healthy := time.Now()
	for pause := time.Millisecond; ; pause = min(pause*5/4, 100*time.Millisecond) {
		status, err := ask(ctx, d.app, wire.GetProjectionStatus, wire.Empty{})
		switch {
		case err == nil && done(status):
			return status, nil
		case err == nil && status.Error != "":
			err = wire.Errorf(wire.Unavailable, "it cannot write to Valkey: %s", status.Error)
		case err == nil:
			healthy = time.Now()
		}
		if err != nil && time.Since(healthy) >= d.timeout {
			return status, err
		}
		if err := retry.Pause(ctx, pause); err != nil {
			return status, err
		}
	}
}

// dictJobsShown is how many finished jobs 'dict status' shows to people.
const dictJobsShown = 10

func (d *dictApp) statusCommand() *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how far Valkey is behind, the jobs, and the keys that cannot be written",
		Example: `  rp-dag dict status
  rp-dag dict status --wait`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := ask(cmd.Context(), d.app, wire.GetProjectionStatus, wire.Empty{})
			if err == nil && wait {
				status, err = d.awaitProjection(cmd.Context())
			}
			if err == nil {
				err = d.show(cmd, status, func(out io.Writer) error { return printDictStatus(out, status) })
			}
			if err == nil && wait && status.ParkedCount > 0 {
				return fmt.Errorf("%s cannot be written to Valkey", countOf(status.ParkedCount, "key"))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "first wait until Valkey reflects every change")
	return cmd
}

func printDictStatus(out io.Writer, status wire.ProjectionStatus) error {
	t := term.NewTable(out)
	if status.Dirty == 0 {
		t.Row("Valkey is up to date.")
	} else {
		t.Row(fmt.Sprintf("Valkey is behind by %s; the oldest has waited %s.", countOf(status.Dirty, "change"), spanText(status.LagMs)))
	}
	if status.Error != "" {
		t.Row("Nothing is being written: " + status.Error)
	}
	for _, id := range status.BackfillNeeded {
		t.Row(fmt.Sprintf("%s needs 'rp-dag dict backfill %[1]s'.", id))
	}
	for i, job := range status.Jobs {
		if i == 0 {
			t.Row()
			t.Row("JOB", "KIND", "DICTIONARY", "STATE", "RECORDS", "STARTED")
		}
		if i < dictJobsShown || job.State == wire.Running {
			t.Row(job.ID, job.Kind, job.Bundle+"/"+job.Dictionary, job.State, fmt.Sprintf("%d/%d", job.Processed, job.Total), secondText(job.StartedAt))
		}
	}
	if status.ParkedCount > 0 {
		t.Row()
		t.Row(fmt.Sprintf("%s cannot be written:", countOf(status.ParkedCount, "key")))
		t.Row("DICTIONARY", "KEY", "VALKEY KEY", "REASON")
	}
	for _, parked := range status.Parked {
		t.Row(parked.Bundle+"/"+parked.Dictionary, cmp.Or(parked.Key, "-"), parked.ValkeyKey, parked.Reason)
	}
	addSourceRows(t, status.Sources)
	return t.Flush()
}
