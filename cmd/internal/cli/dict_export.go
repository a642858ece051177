package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/projection/dictfile"
)

func (d *dictApp) exportCommand() *cobra.Command {
	var path, format string
	cmd := &cobra.Command{
		Use:   "export DICTIONARY",
		Short: "Write a dictionary's records as JSON Lines, JSON, CSV or .xlsx",
		Long: `Write a dictionary's records, with their versions, in a form that 'dict import' reads back unchanged.
CSV holds no formulas, and as a file starts with the byte-order mark that Excel needs.`,
		Example: `  rp-dag dict export space/spacecraft > spacecraft.jsonl
  rp-dag dict export space/spacecraft -o spacecraft.xlsx`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().StringVarP(&path, "output", "o", "-", "the file to write; it is replaced only by a complete export")
	cmd.Flags().StringVar(&format, "format", "", "jsonl, json, csv or xlsx (default: as the file's name ends, else jsonl)")
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		fallback := "jsonl"
		if d.json {
			fallback = "json"
		}
		format = strings.ToLower(cmp.Or(format, strings.TrimPrefix(filepath.Ext(path), "."), fallback))
		records := t.client.Records(cmd.Context(), t.id)
		var write func(io.Writer) error
		switch format {
		case "jsonl", "ndjson":
			write = func(out io.Writer) error { return dictfile.WriteJSONLines(out, records) }
		case "json":
			write = func(out io.Writer) error { return dictfile.WriteJSON(out, records) }
		case "csv":
			write = func(out io.Writer) error { return dictfile.WriteCSV(out, t.Definition, records, path != "-") }
		case "xlsx":
			if path == "-" && term.IsTerminal(os.Stdout) {
				return usageErrorf("a workbook is not text; name a file with --output")
			}
			write = func(out io.Writer) error { return dictfile.WriteWorkbook(out, t.Definition, records) }
		default:
			return usageErrorf("cannot write %q; --format must be jsonl, json, csv or xlsx", format)
		}
		if path != "-" {
			return writeDictFile(path, write)
		}
		if term.IsTerminal(os.Stdout) {
			return write(&term.SafeJSONLines{Out: os.Stdout})
		}
		return write(os.Stdout)
	})
}

// writeDictFile leaves no partial file, which 'import --prune' would take for the whole dictionary.
func writeDictFile(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := os.FileMode(0o666)
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return usageErrorf("%s is not a regular file; leave out --output to write to standard output", path)
		}
		mode = info.Mode()
	}
	file, err := os.OpenFile(path+"."+rand.Text()+".tmp", os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
