package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func newStatusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the worker's health, backlog and store size",
		Long: `Show the worker's problems, each with what to do about it, and its backlog and store size.
It exits with 0 if there is no problem, 1 if there is one, and 4 if no worker answers.`,
		Example: `  rp-dag status
  rp-dag status --json --nats nats://nats.internal:4222`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := ask(cmd.Context(), a, wire.GetStatus, wire.Empty{})
			if err != nil {
				return err
			}
			err = a.show(cmd, status, func(out io.Writer) error {
				return cmp.Or(
					printWorkerHealth(out, status), printStreams(out, status.Streams),
					printHistory(out, status.History), printProblems(out, status.Problems),
				)
			})
			return cmp.Or(err, statusFailure(status))
		},
	}
}

func statusFailure(s wire.Status) error {
	switch {
	case !s.Ready:
		return fmt.Errorf("the worker is not ready: %s", s.Cause)
	case len(s.Problems) > 0:
		return fmt.Errorf("the worker has %s: %s", countOf(len(s.Problems), "problem"), s.Problems[0].Cause)
	}
	return nil
}

func workerCell(s wire.Status) term.Styled {
	if s.Ready && len(s.Problems) > 0 {
		return term.Red.Of("✗ ready, but with " + countOf(len(s.Problems), "problem"))
	}
	return healthCell(s.Ready, "ready", "not ready")
}

func printProblems(out io.Writer, problems []wire.Problem) error {
	t := term.NewTable(out)
	for _, p := range problems {
		t.Row()
		t.Row(term.Faint.Of("Problem"), term.Red.Of(p.Cause))
		where := fmt.Sprintf("%s (%s)", p.Part, p.Code)
		if p.Partition != nil {
			where += fmt.Sprint(", partition ", *p.Partition)
		}
		t.Row(term.Faint.Of("  In"), where)
		t.Row(term.Faint.Of("  Since"), exactMomentText(p.Since))
		if p.Waiting > 0 {
			t.Row(term.Faint.Of("  Waiting"), countOf(int(p.Waiting), p.Unit))
		}
		t.Row(term.Faint.Of("  To do"), p.Remedy)
	}
	return t.Flush()
}

func healthCell(ok bool, fine, otherwise string) term.Styled {
	if ok {
		return term.Green.Of("✓ " + fine)
	}
	return term.Red.Of("✗ " + otherwise)
}

func printWorkerHealth(out io.Writer, s wire.Status) error {
	t := term.NewTable(out)
	t.Row(term.Faint.Of("Worker"), workerCell(s))
	for _, d := range s.Dependencies {
		t.Row(term.Faint.Of("  "+d.Name), healthCell(d.OK, "ok", "failing"))
	}
	t.Row(term.Faint.Of("Version"), s.Version)
	t.Row(term.Faint.Of("Started"), exactMomentText(s.StartedAt))
	var files []string
	for _, file := range s.Stores {
		files = append(files, file.Name+" "+humanize.IBytes(uint64(file.Bytes)))
	}
	t.Row(term.Faint.Of("Store"), fmt.Sprintf("%s (%s)", humanize.IBytes(uint64(s.StoreBytes)), strings.Join(files, ", ")))
	if d := s.Disk; d.TotalBytes > 0 {
		t.Row(term.Faint.Of("Disk"), fmt.Sprintf("%s free of %s; intake pauses below %s",
			humanize.IBytes(uint64(d.FreeBytes)), humanize.IBytes(uint64(d.TotalBytes)), humanize.IBytes(uint64(d.ReserveBytes))))
	}
	maps.DeleteFunc(s.FailedKeys, func(_ string, n uint64) bool { return n == 0 })
	if len(s.FailedKeys) == 0 {
		t.Row(term.Faint.Of("Failed keys"), "none")
	} else {
		t.Row(term.Faint.Of("Failed keys"), term.Yellow.Of(pairsText(s.FailedKeys)+"; see rp-dag rejects"))
	}
	return t.Flush()
}

func printStreams(out io.Writer, streams []wire.StreamStatus) error {
	t := term.NewTable(out)
	t.Row()
	t.Header("STREAM", "SEQUENCE", "BACKLOG", "OLDEST", "REJECTED", "SIZE", "")
	for _, s := range streams {
		oldest := "-"
		if s.Backlog > 0 {
			oldest = spanText(s.BacklogAgeMs)
		}
		size := humanize.IBytes(s.Bytes)
		if s.MaxBytes > 0 {
			size += " of " + humanize.IBytes(uint64(s.MaxBytes))
		}
		t.Row(s.Name, s.Sequence, countText(s.Backlog), oldest, countText(s.Rejected), size, term.Yellow.Of(streamTroubles(s)))
		if c := s.Checkpoint; c != nil && !c.Time.IsZero() {
			t.Row(term.Faint.Of("  checkpoint"), c.Sequence, "", "", "", humanize.IBytes(c.Bytes))
		}
	}
	return t.Flush()
}

func streamTroubles(s wire.StreamStatus) string {
	var troubles []string
	if s.Error != "" {
		troubles = append(troubles, s.Error)
	}
	if s.Checkpoint != nil && s.Checkpoint.Error != "" {
		troubles = append(troubles, "no new checkpoint: "+s.Checkpoint.Error)
	}
	if s.Trimmed > 0 {
		troubles = append(troubles, countOf(int(s.Trimmed), "message")+" trimmed unread")
	}
	if s.Rewound > 0 {
		troubles = append(troubles, "rewound "+countOf(int(s.Rewound), "time"))
	}
	if s.Recreated > 0 {
		troubles = append(troubles, "re-created "+countOf(int(s.Recreated), "time"))
	}
	return strings.Join(troubles, "; ")
}
