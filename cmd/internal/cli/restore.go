package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
)

type restoreResult struct {
	Data  string   `json:"data"`
	Files []string `json:"files"`
}

func newRestoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Put the stores of a backup in a data folder",
		Long: `Put the stores of a backup in a data folder, all of them or none.
Then start the worker with --adopt: it catches up from the streams.
For a test copy on a NATS of its own, leave --adopt out: the original then keeps its keys in Valkey.`,
		Example: `  rp-dag restore nightly.tar.zst --data /var/lib/rp-dag
  rp-dag serve --data /var/lib/rp-dag --adopt`,
		Args: cobra.ExactArgs(1),
	}
	dir := addDataFlag(cmd)
	force := cmd.Flags().Bool("force", false, "replace the stores that the folder has")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		progress := a.progress().Stages()
		restored, err := restoreBackup(cmd.Context(), args[0], *dir, *force, progress.Show)
		progress.Clear()
		if err != nil {
			return err
		}
		result := restoreResult{Data: *dir}
		for _, format := range restored {
			result.Files = append(result.Files, format.Path(""))
		}
		return a.showLine(cmd, result, "Restored %s. Start the worker with your usual flags and --data %s --adopt "+
			"(without --adopt if it is a test copy)",
			strings.Join(result.Files, ", "), shellWord(*dir))
	}
	return cmd
}

func restoreBackup(ctx context.Context, path, dir string, force bool, progress store.Progress) ([]store.Format, error) {
	archive, err := os.Open(path)
	if err != nil {
		return nil, wire.Errorf(wire.NotFound, "cannot read the backup: %v", err)
	}
	defer func() { _ = archive.Close() }()
	defer context.AfterFunc(ctx, func() { _ = archive.Close() })()
	folder, err := store.Lock(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Unlock()
	if !force && len(store.Present(dir, backupFormats)) > 0 {
		return nil, fmt.Errorf("%s has stores already; add --force to replace them, or choose another folder with --data", dir)
	}
	restored, err := folder.Restore(ctx, archive, backupFormats, progress)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, cmp.Or(ctx.Err(), err))
	}
	return restored, nil
}
