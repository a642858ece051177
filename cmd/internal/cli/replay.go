package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/worker/recovery"
)

func newReplayCommand(a *app) *cobra.Command {
	var flags recoveryFlags
	cmd := &cobra.Command{
		Use:   "replay --since TIME",
		Short: "Commit the log's announcements again",
		Long: `Commit the log's announcements again, on every partition. Entries that are still in Valkey are
stored anew, also those of runs that retention has removed. Others fail as missing, unless they are stored.`,
		Example: `  rp-dag replay --since 2h --dry-run
  rp-dag replay --since 2026-08-29T14:00:00Z`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			progress := a.progress().Stages()
			config, err := flags.config(a, progress)
			if err != nil {
				return err
			}
			result, err := recovery.Replay(cmd.Context(), config)
			progress.Clear()
			if err != nil {
				return err
			}
			found := fmt.Sprintf("Found %s.", countOf(result.Announcements, "announcement"))
			return a.showAnnounced(cmd, result, found, result.Announced)
		},
	}
	flags.add(cmd, "start this long ago, such as 2h, or at this time")
	_ = cmd.MarkFlagRequired("since")
	return cmd
}

// recoveryFlags are those that replay and recover share.
type recoveryFlags struct {
	since  momentFlag
	dryRun bool
}

func (f *recoveryFlags) add(cmd *cobra.Command, sinceUsage string) {
	cmd.Flags().Var(&f.since, "since", sinceUsage)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "only count what would be announced")
}

func (f *recoveryFlags) config(a *app, progress *term.Stages) (recovery.Config, error) {
	_, err := a.connect()
	return recovery.Config{
		Conn: a.conn, Domain: a.nats.Domain, Since: f.since.Time, DryRun: f.dryRun, Timeout: a.timeout, Progress: progress.Show,
	}, err
}

func (a *app) showAnnounced(cmd *cobra.Command, result any, found string, keys recovery.Announced) error {
	err := a.show(cmd, result, func(out io.Writer) error {
		did := fmt.Sprintf("Announced %s: %s committed, %s failed.", countOf(keys.Keys, "key"), countText(keys.Committed), countText(keys.Failed))
		switch {
		case keys.DryRun:
			did = fmt.Sprintf("Would announce %s; nothing was changed.", countOf(keys.Keys, "key"))
		case keys.Keys == 0:
			did = "There is nothing to announce."
		case keys.Failed > 0:
			did += " 'rp-dag rejects' tells why."
		}
		_, err := fmt.Fprintf(out, "%s\n%s\n", found, did)
		return err
	})
	if err == nil && keys.Queued > 0 {
		return fmt.Errorf("%s %w", countOf(keys.Queued, "key"), client.ErrQueued)
	}
	return err
}
