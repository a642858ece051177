package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/projection/dictfile"
)

// dictFailuresShown keeps a file that is wrong throughout from flooding the terminal.
const dictFailuresShown = 100

type dictImportFlags struct {
	dictfile.ImportOptions
	path, separator, decimal string
	noWait, allErrors        bool
}

func (d *dictApp) importCommand() *cobra.Command {
	var f dictImportFlags
	cmd := &cobra.Command{
		Use:   "import DICTIONARY FILE",
		Short: "Load records from CSV, JSON or JSON Lines",
		Long: `Load records from CSV, JSON or JSON Lines; FILE may be - for standard input. Cells get the types of the
schema, and a column such as name.ru holds one locale. Only records that differ from the stored ones
are sent. A row that fails costs only itself, and makes the exit code 1.`,
		Example: `  rp-dag dict import space/countries countries.csv
  rp-dag dict import space/spacecraft spacecraft.csv --prune --dry-run
  psql -c '\copy countries to stdout csv header' | rp-dag dict import space/countries - --key code`,
		Args: cobra.RangeArgs(1, 2),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.path, "file", "f", "", "the file, instead of the second argument")
	flags.StringVar(&f.Key, "key", "", "the column or field of the key (default: businessKey, key, code or id)")
	flags.BoolVar(&f.DryRun, "dry-run", false, "check the file and count the changes, but send nothing")
	flags.BoolVar(&f.Prune, "prune", false, "delete the records that the file lacks, unless a row fails or there is none")
	flags.StringVar(&f.Version, "version-column", "", "the column or field of each record's version (default: _version)")
	flags.BoolVar(&f.IgnoreVersions, "ignore-versions", false, "replace stored records whatever their versions")
	flags.StringArrayVar(&f.Skip, "skip-column", nil, "a column or field to leave out; may be repeated")
	flags.StringVar(&f.separator, "separator", "", "the character between cells, or tab (default: as the header shows)")
	flags.StringVar(&f.decimal, "decimal", "", "the decimal mark, . or , for numbers such as 1,234")
	flags.StringVar(&f.Null, "null", "", "a cell that means no value, besides the empty one")
	flags.StringVar(&f.Encoding, "encoding", "", "the character set, such as windows-1251 (default: UTF-8, or as the byte-order mark says)")
	flags.BoolVar(&f.allErrors, "all-errors", false, "print every failed row, not only the first 100")
	flags.BoolVar(&f.noWait, "no-wait", false, "return once the records are stored, without waiting for Valkey")
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, args []string) error {
		if err := f.complete(args); err != nil {
			return err
		}
		return d.importFile(cmd, t, f)
	})
}

func (f *dictImportFlags) complete(args []string) error {
	if f.separator == "tab" || f.separator == `\t` {
		f.separator = "\t"
	}
	switch {
	case (len(args) == 0) == (f.path == ""):
		return usageErrorf("name one file to import, or - for standard input")
	case utf8.RuneCountInString(f.separator) > 1 || strings.ContainsAny(f.separator, "\"\r\n\ufffd"):
		return usageErrorf("--separator must be one character, or tab")
	case f.decimal != "" && f.decimal != "." && f.decimal != ",":
		return usageErrorf("--decimal must be . or ,")
	}
	if len(args) > 0 {
		f.path = args[0]
	}
	f.Separator, f.Decimal = []rune(f.separator + "\x00")[0], []rune(f.decimal + "\x00")[0]
	return nil
}

func (d *dictApp) importFile(cmd *cobra.Command, t dictTarget, f dictImportFlags) error {
	file, err := openInput(cmd.Context(), f.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	f.path = file.name
	report, err := d.sendFile(cmd, t, file, f)
	if err != nil {
		err = fmt.Errorf("%s: %w", f.path, err)
	}
	if report.Rows == 0 {
		return err
	}
	if err := d.show(cmd, report, func(out io.Writer) error { return printDictReport(out, t.id, report) }); err != nil {
		return err
	}
	if err == nil && !f.DryRun && !f.noWait && report.Changed+report.Pruned > 0 {
		err = d.awaitImported(cmd.Context())
	}
	if err != nil || report.FailedCount == 0 {
		return err
	}
	message := countOf(report.FailedCount, "row") + " failed"
	if f.Prune {
		message += ", so nothing was pruned"
	}
	if report.FailedCount > dictFailuresShown && !f.allErrors {
		message += "; --all-errors prints them all"
	}
	return fmt.Errorf("%s: %s", f.path, message)
}

func (d *dictApp) awaitImported(ctx context.Context) error {
	if _, err := d.awaitProjection(ctx); err != nil {
		return fmt.Errorf("the records are stored, and the worker will bring Valkey up to date: %w", err)
	}
	return nil
}

func (d *dictApp) sendFile(cmd *cobra.Command, t dictTarget, file input, f dictImportFlags) (dictfile.Report, error) {
	bar := d.progress().Bar("import "+t.id.String(), file.size, progressbar.OptionShowBytes(true))
	defer func() { _ = bar.Finish() }()
	failures := 0
	f.Timeout = d.timeout
	f.Note = func(text string) {
		_ = bar.Clear()
		cmd.PrintErrln(term.Printable(f.path + ": " + text))
	}
	f.Failed = func(failure dictfile.RowFailure) {
		failures++
		if f.allErrors || failures <= dictFailuresShown && !d.json {
			f.Note(failure.Error())
		}
	}
	return dictfile.Import(cmd.Context(), t.client, t.Dictionary, new(progressbar.NewReader(file, bar)), f.ImportOptions)
}

func printDictReport(out io.Writer, id wire.DictionaryID, report dictfile.Report) error {
	text := fmt.Sprintf("%s: %s: %s changed, %s unchanged", id, countOf(report.Rows, "row"), countText(report.Changed), countText(report.Unchanged))
	if report.Stale > 0 {
		text += fmt.Sprintf(", %s stale (the worker has seen that version or a later one)", countText(report.Stale))
	}
	if report.FailedCount > 0 {
		text += fmt.Sprintf(", %s failed", countText(report.FailedCount))
	}
	if report.Unconfirmed > 0 {
		text += fmt.Sprintf(", %s unconfirmed (import the file again)", countText(report.Unconfirmed))
	}
	if report.Pruned > 0 {
		keys := report.PrunedKeys
		if len(keys) > 10 {
			keys = append(keys[:10:10], "…")
		}
		text += fmt.Sprintf("; %s pruned (%s)", countOf(report.Pruned, "record"), strings.Join(keys, ", "))
	}
	if report.DryRun {
		text += "; dry run, nothing was sent"
	}
	_, err := fmt.Fprintln(out, term.Printable(text))
	return err
}
