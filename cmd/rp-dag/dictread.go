package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
)

func addDictPagingFlags(cmd *cobra.Command) *wire.Paging {
	paging := &wire.Paging{Limit: new(int)}
	cmd.Flags().IntVar(&paging.Offset, "offset", 0, "rows to skip")
	cmd.Flags().IntVar(paging.Limit, "limit", wire.DefaultLimit, "rows to show, at most 1000")
	return paging
}

// showDictPage prints one page as a table, and says how to get the next.
func showDictPage[T any](d *dictApp, cmd *cobra.Command, page wire.Page[T], offset int, none string, header []any, cells func(T) []any) error {
	return d.show(cmd, page, func(out io.Writer) error {
		if page.TotalCount == 0 {
			_, err := fmt.Fprintln(out, none)
			return err
		}
		t := newTable(out, header...)
		for _, item := range page.Items {
			t.row(cells(item)...)
		}
		err := t.flush()
		if next := offset + len(page.Items); next < page.TotalCount {
			cmd.PrintErrf("%d of %d shown; --offset %d gives the next\n", len(page.Items), page.TotalCount, next)
		}
		return err
	})
}

func (d *dictApp) listCommand() *cobra.Command {
	var req wire.ListRecordsRequest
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
	paging := addDictPagingFlags(cmd)
	listRecords := d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		req.Paging, req.Bundle, req.Dictionary = *paging, t.Bundle, t.Name
		page, err := ask(cmd.Context(), d.app, wire.ListRecords, req)
		if err != nil {
			return err
		}
		return showDictPage(d, cmd, page, req.Offset, "No records.", []any{"KEY", "VERSION", "RECORD"}, dictRecordCells)
	}).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return listRecords(cmd, args)
		}
		if !cmd.Flags().Changed("limit") {
			paging.Limit = nil
		}
		page, err := ask(cmd.Context(), d.app, wire.ListDictionaries, wire.ListDictionariesRequest{Paging: *paging, Bundle: d.bundle})
		if err != nil {
			return err
		}
		return showDictPage(d, cmd, page, paging.Offset, "No dictionaries. Create one with 'rp-dag dict define -f FILE'.",
			[]any{"DICTIONARY", "RECORDS", "MISSES", "LOCALES", "IN VALKEY"}, dictionaryCells)
	}
	return cmd
}

func dictRecordCells(record wire.Record) []any {
	var version any = "-"
	if record.Version != nil {
		version = *record.Version
	}
	if record.Rendered != nil {
		record.Data = record.Rendered
	}
	return []any{record.Key, version, wire.Clip(string(record.Data), 160)}
}

func dictionaryCells(dictionary wire.Dictionary) []any {
	inValkey := humanize.IBytes(uint64(dictionary.Bytes))
	if !dictionary.Projection {
		inValkey = "no"
	} else if dictionary.BackfillNeeded {
		inValkey += ", needs a backfill"
	}
	return []any{dictID(dictionary.Definition), dictionary.Records, dictionary.Misses, strings.Join(dictionary.Locales, ","), inValkey}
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
			return printJSON(cmd.OutOrStdout(), t.Definition)
		}
		record, err := ask(cmd.Context(), d.app, wire.GetRecord, wire.RecordRequest{Bundle: t.Bundle, Dictionary: t.Name, Key: keys[0], Locale: locale})
		if err != nil {
			return err
		}
		if locale != "" {
			return printJSON(cmd.OutOrStdout(), record.Rendered)
		}
		return printJSON(cmd.OutOrStdout(), record)
	})
}

func (d *dictApp) missesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "misses DICTIONARY",
		Short:   "List the references that get no label, and why",
		Example: "  rp-dag dict misses space/spacecraft",
		Args:    cobra.ExactArgs(1),
	}
	paging := addDictPagingFlags(cmd)
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		page, err := ask(cmd.Context(), d.app, wire.ListMisses, wire.ListMissesRequest{Paging: *paging, Bundle: t.Bundle, Dictionary: t.Name})
		if err != nil {
			return err
		}
		return showDictPage(d, cmd, page, paging.Offset, "No misses.", []any{"KEY", "FIELD", "VALUE", "REASON"},
			func(miss wire.Miss) []any { return []any{miss.Key, miss.Field, miss.Value, miss.Reason} })
	})
}
