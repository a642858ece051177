package cli

import (
	"fmt"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/valkeyconn"
	"github.com/rp-dag/rp-dag/worker/recovery"
)

func newRecoverCommand(a *app) *cobra.Command {
	var flags recoveryFlags
	var credentials valkeyconn.Credentials
	url := defaultConfig().Valkey
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Announce the log entries in Valkey that were never stored",
		Long: `Announce the log entries in Valkey that were never stored, each to the partition that holds its tree.
The workers must be running. Runs that retention has removed are passed over.`,
		Example: `  rp-dag recover --dry-run
  rp-dag recover --since 30m --valkey valkey://valkey:6379`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if url == valkeyconn.Embedded {
				return usageErrorf("give --valkey the address that the worker printed for its stand-in")
			}
			valkey, err := valkeyconn.New(url, credentials, zerolog.Nop())
			if err != nil {
				return usageErrorf("%v", err)
			}
			defer valkey.Close()
			progress := a.progress().Stages()
			config, err := flags.config(a, progress)
			if err != nil {
				return err
			}
			client, err := valkey.Client()
			if err != nil {
				return wire.Errorf(wire.Unavailable, "%v; name the worker's Valkey with --valkey", err)
			}
			result, err := recovery.Recover(cmd.Context(), config, client)
			progress.Clear()
			if err != nil {
				return err
			}
			found := fmt.Sprintf("Found unstored entries of %s; passed over %s stored and %s unusable.",
				countOf(result.Runs, "run"), countText(result.Stored), countText(result.Unusable))
			return a.showAnnounced(cmd, result, found, result.Announced)
		},
	}
	cmd.Flags().StringVar(&url, "valkey", url, "Valkey or Redis URL")
	addValkeyCredentialFlags(cmd.Flags(), &credentials)
	alsoFromEnvironment(cmd.Flags())
	flags.add(cmd, "only entries written since, such as 30m ago, judged by their 24-hour expiry")
	return cmd
}
