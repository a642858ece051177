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

// shownFindings is how many faults or losses of one store are printed. --json has all.
const shownFindings = 50

type checkedStore struct {
	File string `json:"file"`
	// OK says that the store is sound, or has been repaired.
	OK bool `json:"ok"`
	// Fault is why it is not.
	Fault  string   `json:"fault,omitempty"`
	Faults []string `json:"faults,omitempty"`
	Lost   []string `json:"lost,omitempty"`
	// Original is where a repair has left the damaged file.
	Original string `json:"original,omitempty"`
}

func newCheckCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [BACKUP]",
		Short: "Verify or repair a stopped worker's stores, or verify a backup",
		Long: `Verify a stopped worker's stores, or a backup: every page and checksum, and that summaries, counters and
indexes agree with the data. It changes nothing. To check a running worker, check a fresh backup of it.
With --repair, a damaged store is replaced by a copy of all that is sound in it, and the rest is listed.`,
		Example: `  rp-dag check --data /var/lib/rp-dag
  rp-dag check --data /var/lib/rp-dag --repair
  rp-dag backup now.tar.zst && rp-dag check now.tar.zst`,
		Args: cobra.MaximumNArgs(1),
	}
	dir := addDataFlag(cmd)
	repair := cmd.Flags().Bool("repair", false, "replace each damaged store by what is sound in it, and keep the damaged file beside it")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		progress := a.progress().Stages()
		defer progress.Clear()
		if len(args) > 0 && *repair {
			return usageErrorf("a backup cannot be repaired; restore it, and repair that folder")
		}
		if len(args) > 0 {
			if *dir, err = os.MkdirTemp("", "rp-dag-check-"); err != nil {
				return err
			}
			defer func() { _ = os.RemoveAll(*dir) }()
			if _, err := restoreBackup(cmd.Context(), args[0], *dir, false, progress.Show); err != nil {
				return err
			}
		}
		checked, err := checkFolder(cmd.Context(), *dir, *repair, progress.Show)
		progress.Clear()
		if err != nil {
			return err
		}
		if err := a.show(cmd, checked, func(out io.Writer) error { return printChecks(out, checked) }); err != nil {
			return err
		}
		return checkVerdict(checked, *repair || len(args) > 0)
	}
	return cmd
}

func checkVerdict(checked []checkedStore, beyondRepair bool) error {
	i := slices.IndexFunc(checked, func(c checkedStore) bool { return !c.OK })
	switch {
	case i < 0:
		return nil
	case beyondRepair || len(checked[i].Faults) == 0:
		return fmt.Errorf("%s did not pass the check", checked[i].File)
	}
	return fmt.Errorf("%s did not pass the check; --repair keeps all that is sound in it", checked[i].File)
}

func checkFolder(ctx context.Context, dir string, repair bool, progress store.Progress) (checked []checkedStore, err error) {
	err = withStores(dir, folderFormats, func(folder *store.Folder, formats []store.Format) error {
		for _, format := range formats {
			checked = append(checked, checkStore(ctx, folder, format, repair, progress))
		}
		return ctx.Err()
	})
	if errors.Is(err, store.ErrInUse) {
		return nil, fmt.Errorf("a worker is running in %s; stop it, or check a backup: rp-dag backup FILE && rp-dag check FILE", dir)
	}
	return checked, err
}

func checkStore(ctx context.Context, folder *store.Folder, format store.Format, repair bool, progress store.Progress) checkedStore {
	result := checkedStore{File: format.Path("")}
	faults, err := folder.Check(ctx, format, progress)
	result.Faults = faults
	if len(faults) > 0 && repair {
		var repaired store.Repaired
		repaired, err = folder.Repair(ctx, format, progress)
		result.Lost, result.Original = repaired.Lost, repaired.Original
	}
	switch {
	case err != nil:
		result.Fault = err.Error()
	case len(faults) > 0 && !repair:
		result.Fault = faults[0]
	}
	result.OK = result.Fault == ""
	return result
}

func printChecks(out io.Writer, checked []checkedStore) error {
	t := term.NewTable(out)
	for _, c := range checked {
		state := "ok"
		if c.Original != "" {
			state = "repaired; the damaged file is " + c.Original
		}
		t.Row(c.File, healthCell(c.OK, state, c.Fault))
		printFindings(t, "found: ", slices.DeleteFunc(slices.Clone(c.Faults), func(fault string) bool { return fault == c.Fault }))
		printFindings(t, "left out: ", c.Lost)
	}
	return t.Flush()
}

func printFindings(t *term.Table, label string, findings []string) {
	for _, finding := range findings[:min(len(findings), shownFindings)] {
		t.Row("", label+finding)
	}
	if more := len(findings) - shownFindings; more > 0 {
		t.Row("", fmt.Sprintf("%s%s more, which --json lists", label, countText(more)))
	}
}
