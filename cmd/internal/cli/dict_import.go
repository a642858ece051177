package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/projection/dictfile"
)

// dictFailuresShown keeps a file that is wrong throughout from flooding the terminal.
const dictFailuresShown = 100

type dictImportFlags struct {
	dictfile.ImportOptions
	path, separator, decimal, timeZone string
	merge, replace, noWait, allErrors  bool
}

func (d *dictApp) importCommand() *cobra.Command {
	var f dictImportFlags
	cmd := &cobra.Command{
		Use:   "import DICTIONARY FILE",
		Short: "Load records from CSV, .xlsx, JSON or JSON Lines",
		Long: `Load records from CSV, .xlsx, JSON or JSON Lines; FILE may be - for standard input. Cells get the types
of the schema, and a column such as name.ru holds one locale. Only records that differ from the stored
ones are sent. A row that fails costs only itself, and makes the exit code 1. 'dict revert' undoes an import.`,
		Example: `  rp-dag dict import space/countries countries.xlsx --reason "2027 edition"
  rp-dag dict import space/spacecraft spacecraft.csv --prune --dry-run
  rp-dag dict import space/countries german.csv --merge
  rp-dag dict import geo/regions regions.csv --key country --key code --date-format DD.MM.YYYY`,
		Args: cobra.RangeArgs(1, 2),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.path, "file", "f", "", "the file, instead of the second argument")
	f.addChangeFlags(flags)
	addAttribution(cmd, &f.By)
	f.addReadFlags(flags)
	flags.BoolVar(&f.allErrors, "all-errors", false, "print every failed row, not only the first 100")
	flags.BoolVar(&f.noWait, "no-wait", false, "return once the records are stored, without waiting for Valkey")
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, args []string) error {
		if err := f.complete(args); err != nil {
			return err
		}
		return d.importFile(cmd, t, f)
	})
}

func (f *dictImportFlags) addChangeFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&f.DryRun, "dry-run", false, "check the file and show the differences, but send nothing")
	flags.BoolVar(&f.AllDifferences, "all-differences", false, "with --dry-run, show every record, not only the first 100")
	flags.BoolVar(&f.merge, "merge", false, "keep the stored fields and locales that a row does not give")
	flags.BoolVar(&f.replace, "replace", false, "make each row the whole record, even if the table lacks columns for stored values")
	flags.BoolVar(&f.Prune, "prune", false, "delete the records that the file lacks, if every row is taken")
	flags.IntVar(&f.AllowDelete, "allow-delete", 0, "let --prune delete up to `N` records, even if that is over 10 and over a tenth")
	flags.BoolVar(&f.IgnoreVersions, "ignore-versions", false, "replace stored records whatever their versions")
	flags.BoolVar(&f.AllowStale, "allow-stale", false, "pass over rows with old versions without failing")
}

func (f *dictImportFlags) addReadFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.Keys, "key", nil,
		"the column or field of the key; repeat it for a key of several (default: businessKey, key, code or id)")
	flags.StringVar(&f.Version, "version-column", "", "the column or field of each record's version (default: _version)")
	flags.StringVar(&f.LocaleColumn, "locale-column", "", "the column that makes each row one locale of a record (default: locale)")
	flags.StringArrayVar(&f.Skip, "skip-column", nil, "a column or field to leave out; may be repeated")
	flags.StringVar(&f.Sheet, "sheet", "", "the sheet of a workbook that has several")
	flags.StringVar(&f.Path, "path", "", "where a JSON file has its array of records, such as data.countries")
	flags.StringVar(&f.separator, "separator", "", "the character between cells, or tab (default: as the header shows)")
	flags.StringVar(&f.decimal, "decimal", "", "the decimal mark, . or , for numbers such as 1,234")
	flags.StringVar(&f.DateFormat, "date-format", "", "how to read dates that are not ISO, such as DD.MM.YYYY or MM/DD/YYYY")
	flags.StringVar(&f.timeZone, "time-zone", "", "the zone of times that have no offset, such as UTC or Europe/Oslo")
	flags.StringVar(&f.Null, "null", "", "a cell that means no value, besides the empty one")
	flags.StringVar(&f.Encoding, "encoding", "",
		"the character set, such as windows-1251 (default: UTF-8, or as the byte-order mark says)")
}

func (f *dictImportFlags) complete(args []string) error {
	if err := f.SetNotation(f.separator, f.decimal, f.timeZone); err != nil {
		return usageErrorf("%v", err)
	}
	switch {
	case (len(args) == 0) == (f.path == ""):
		return usageErrorf("name one file to import, or - for standard input")
	case f.merge && f.replace:
		return usageErrorf("pass --merge or --replace, not both")
	case f.AllowDelete < 0 || f.AllowDelete > 0 && !f.Prune:
		return usageErrorf("--allow-delete takes a number of records, and needs --prune")
	case f.merge:
		f.Mode = dictfile.Merge
	case f.replace:
		f.Mode = dictfile.Replace
	}
	if len(args) > 0 {
		f.path = args[0]
	}
	return f.By.Check()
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
	if report.ChangeID != "" && !d.json {
		cmd.PrintErrf("To undo it: rp-dag dict revert %s %s\n", t.id, report.ChangeID)
	}
	if _, onlyPruneRefused := errors.AsType[*dictfile.PruneRefusal](err); err != nil && !onlyPruneRefused {
		return err
	}
	if !f.DryRun && !f.noWait && report.Changed+report.Pruned > 0 {
		err = cmp.Or(err, d.awaitImported(cmd, t.id))
	}
	return cmp.Or(err, f.rowsNotTaken(report))
}

// rowsNotTaken returns why an import has to fail although it came to its end.
func (f *dictImportFlags) rowsNotTaken(report dictfile.Report) error {
	var parts []string
	if report.FailedCount > 0 {
		parts = append(parts, countOf(report.FailedCount, "row")+" failed")
	}
	if report.Outdated > 0 {
		parts = append(parts, countOf(report.Outdated, "stale row")+" not taken, as the worker has seen that version or a later one",
			"--ignore-versions writes such rows anyway, and --allow-stale passes over them")
	}
	if parts == nil {
		return nil
	}
	if f.Prune {
		parts = append(parts, "nothing was pruned")
	}
	if report.FailedCount+report.Outdated > dictFailuresShown && !f.allErrors {
		parts = append(parts, "--all-errors prints them all")
	}
	return fmt.Errorf("%s: %s", f.path, strings.Join(parts, "; "))
}

// awaitImported fails if Valkey cannot be given all of a dictionary, and warns of others in its bundle, whose
// labels may come from it.
func (d *dictApp) awaitImported(cmd *cobra.Command, id wire.DictionaryID) error {
	status, err := d.awaitProjection(cmd.Context())
	if err != nil {
		return fmt.Errorf("the records are stored, and the worker will bring Valkey up to date: %w", err)
	}
	warning := ""
	for _, parked := range status.Parked {
		what := parked.Bundle + "/" + parked.Dictionary
		if parked.Key != "" {
			what = fmt.Sprintf("%q of %s", parked.Key, what)
		}
		text := fmt.Sprintf("the records are stored, but %s cannot be written to Valkey: %s; see 'rp-dag dict status'", what, parked.Reason)
		if parked.Bundle == id.Bundle && parked.Dictionary == id.Dictionary {
			return errors.New(text)
		}
		if parked.Bundle == id.Bundle {
			warning = cmp.Or(warning, text)
		}
	}
	if warning != "" {
		cmd.PrintErrln(term.Printable(warning))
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
