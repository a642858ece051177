package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/store"
)

type checkedStore struct {
	File  string `json:"file"`
	OK    bool   `json:"ok"`
	Fault string `json:"fault,omitempty"`
}

func newCheckCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [BACKUP]",
		Short: "Verify a stopped worker's stores, or a backup",
		Long: `Verify a stopped worker's stores, or a backup: every page, and that summaries, counters and indexes
agree with the data. It changes nothing. To check a running worker, check a fresh backup of it.`,
		Example: `  rp-dag check --data /var/lib/rp-dag
  rp-dag backup now.tar.zst && rp-dag check now.tar.zst`,
		Args: cobra.MaximumNArgs(1),
	}
	dir := addDataFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		progress := a.progress().Stages()
		defer progress.Clear()
		if len(args) > 0 {
			if *dir, err = os.MkdirTemp("", "rp-dag-check-"); err != nil {
				return err
			}
			defer func() { _ = os.RemoveAll(*dir) }()
			if _, err := restoreBackup(cmd.Context(), args[0], *dir, false, progress.Show); err != nil {
				return err
			}
		}
		checked, err := checkFolder(cmd.Context(), *dir, progress.Show)
		progress.Clear()
		if err != nil {
			return err
		}
		if err := a.show(cmd, checked, func(out io.Writer) error { return printChecks(out, checked) }); err != nil {
			return err
		}
		if i := slices.IndexFunc(checked, func(c checkedStore) bool { return !c.OK }); i >= 0 {
			return fmt.Errorf("%s did not pass the check", checked[i].File)
		}
		return nil
	}
	return cmd
}

func checkFolder(ctx context.Context, dir string, progress store.Progress) (checked []checkedStore, err error) {
	err = withStores(dir, func(folder *store.Folder, formats []store.Format) error {
		for _, format := range formats {
			err := folder.Check(ctx, format, storeChecks[format.Name], progress)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			result := checkedStore{File: format.Path(""), OK: err == nil}
			if err != nil {
				result.Fault = err.Error()
			}
			checked = append(checked, result)
		}
		return nil
	})
	if errors.Is(err, store.ErrInUse) {
		return nil, fmt.Errorf("a worker is running in %s; stop it, or check a backup: rp-dag backup FILE && rp-dag check FILE", dir)
	}
	return checked, err
}

func printChecks(out io.Writer, checked []checkedStore) error {
	t := term.NewTable(out)
	for _, c := range checked {
		t.Row(c.File, healthCell(c.OK, "ok", c.Fault))
	}
	return t.Flush()
}
