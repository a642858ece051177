package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func (d *dictApp) listCommand() *cobra.Command {
	var req wire.ListRecordsRequest
	var window listWindow
	cmd := &cobra.Command{
		Use:     "list [DICTIONARY]",
		Aliases: []string{"ls"},
		Short:   "List the dictionaries, or the records of one",
		Example: `  rp-dag dict list
  rp-dag dict list space/spacecraft --locale en`,
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().StringVarP(&req.Locale, "locale", "l", "", "show records as readers get them in this locale")
	cmd.Flags().StringVar(&req.Prefix, "prefix", "", "only records whose key starts with this")
	cmd.Flags().StringVar(&req.Search, "search", "", "only records that have each of these `words` in their key or label")
	window.addFlags(cmd, wire.DefaultLimit)
	listRecords := d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		req.Bundle, req.Dictionary = t.Bundle, t.Name
		total := 0
		page, err := fetchWindow(window, nil, func(paging wire.Paging) (wire.Page[wire.Record], error) {
			// Unlike an offset, the last key costs the worker nothing.
			if req.Paging = paging; req.After != "" {
				req.Offset = 0
			}
			page, err := ask(cmd.Context(), d.app, wire.ListRecords, req)
			if page.Partial {
				cmd.PrintErrln("The search ran out of time, so more may match; --prefix makes it shorter.")
			}
			if n := len(page.Items); n > 0 {
				req.After = page.Items[n-1].Key
			}
			// Of a search, only the first page counts every match.
			total = max(total, page.TotalCount)
			page.TotalCount = total
			return page, err
		})
		if err != nil {
			return err
		}
		none := "No records."
		if req.Search != "" || req.Prefix != "" {
			none = "No record matches."
		}
		return showWindow(d.app, cmd, page, "record", none, printRecords)
	}).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return listRecords(cmd, args)
		}
		if req.Search != "" {
			return usageErrorf("--search finds records; name their dictionary")
		}
		if !cmd.Flags().Changed("limit") {
			window.limit = 0
		}
		page, err := d.dictionaries(cmd.Context(), window, d.bundle, "")
		if err != nil {
			return err
		}
		return showWindow(d.app, cmd, page, "dictionary", "No dictionaries. Create one with 'rp-dag dict define -f FILE'.", printDictionaries)
	}
	return cmd
}

func printRecords(out io.Writer, records []wire.Record) error {
	t := term.NewTable(out, "KEY", "VERSION", "RECORD")
	for _, record := range records {
		var version any = "-"
		if record.Version != nil {
			version = *record.Version
		}
		if record.Rendered != nil {
			record.Data = record.Rendered
		}
		t.Row(record.Key, version, cmp.Or(recordFault(record), wire.Clip(string(record.Data), 160)))
	}
	return t.Flush()
}

// recordFault says why a record cannot be shown, or returns "".
func recordFault(record wire.Record) string {
	switch {
	case record.Damaged:
		return "damaged in the store; import or write it again"
	case record.Parked != "":
		return "parked: " + record.Parked
	}
	return ""
}

func printDictionaries(out io.Writer, dictionaries []wire.Dictionary) error {
	t := term.NewTable(out, "DICTIONARY", "RECORDS", "MISSES", "LOCALES", "IN VALKEY")
	for _, d := range dictionaries {
		inValkey := humanize.IBytes(uint64(d.Bytes))
		if !d.Projection {
			inValkey = "no"
		} else if d.BackfillNeeded {
			inValkey += ", needs a backfill"
		}
		t.Row(d.ID(), d.Records, d.Misses, strings.Join(d.Locales, ","), inValkey)
	}
	return t.Flush()
}

func (d *dictApp) getCommand() *cobra.Command {
	var locale string
	cmd := &cobra.Command{
		Use:   "get DICTIONARY [KEY]",
		Short: "Print a record, or a dictionary's definition",
		Long: `Print a record as it is stored or, with --locale, as readers get it from Valkey.
Without a key, print the definition in the form that 'dict define' takes.`,
		Example: `  rp-dag dict get space/spacecraft ISS --locale en
  rp-dag dict get space/spacecraft`,
		Args: cobra.RangeArgs(1, 2),
	}
	cmd.Flags().StringVarP(&locale, "locale", "l", "", "render the record in this locale, with its labels")
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, keys []string) error {
		if len(keys) == 0 {
			return term.PrintJSON(cmd.OutOrStdout(), t.Definition)
		}
		record, err := ask(cmd.Context(), d.app, wire.GetRecord, wire.RecordRequest{Bundle: t.Bundle, Dictionary: t.Name, Key: keys[0], Locale: locale})
		if err != nil {
			return err
		}
		if fault := recordFault(record); fault != "" {
			return fmt.Errorf("record %q of %s is %s", record.Key, t.id, fault)
		}
		if locale != "" {
			return term.PrintJSON(cmd.OutOrStdout(), record.Rendered)
		}
		return term.PrintJSON(cmd.OutOrStdout(), record)
	})
}

func (d *dictApp) missesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "misses DICTIONARY",
		Short:   "List the references that get no label, and why",
		Example: "  rp-dag dict misses space/spacecraft",
		Args:    cobra.ExactArgs(1),
	}
	var window listWindow
	window.addFlags(cmd, wire.DefaultLimit)
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		req := wire.ListMissesRequest{Bundle: t.Bundle, Dictionary: t.Name}
		// passed counts the misses up to req.After, which the worker need not step over again.
		passed := 0
		page, err := fetchWindow(window, nil, func(paging wire.Paging) (wire.Page[wire.Miss], error) {
			req.Offset, req.Limit = paging.Offset-passed, paging.Limit
			page, err := ask(cmd.Context(), d.app, wire.ListMisses, req)
			for i := 1; i < len(page.Items); i++ {
				if page.Items[i].Key != page.Items[i-1].Key {
					req.After, passed = page.Items[i-1].Key, paging.Offset+i
				}
			}
			return page, err
		})
		if err != nil {
			return err
		}
		return showWindow(d.app, cmd, page, "miss", "No misses.", printMisses)
	})
}

func printMisses(out io.Writer, misses []wire.Miss) error {
	t := term.NewTable(out, "KEY", "FIELD", "VALUE", "REASON")
	for _, miss := range misses {
		t.Row(miss.Key, miss.Field, miss.Value, strings.TrimSpace(miss.Reason+" "+miss.Locale))
	}
	return t.Flush()
}
