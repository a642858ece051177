package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
)

// show prints v as JSON with --json, and otherwise calls forPeople.
func (a *app) show(cmd *cobra.Command, v any, forPeople func(out io.Writer) error) error {
	if a.json {
		return printJSON(cmd.OutOrStdout(), v)
	}
	return forPeople(cmd.OutOrStdout())
}

// printJSON prints indented JSON that keeps every digit and holds nothing that a terminal would obey.
func printJSON(out io.Writer, v any) error {
	compact, err := wire.Encode(v)
	if err != nil {
		return err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, compact, "", "  "); err != nil {
		return err
	}
	var safe strings.Builder
	for _, r := range indented.String() {
		if r == '\n' || !actsOnTerminal(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(out, safe.String())
	return err
}

// printable spells out the characters that a terminal would obey, so that users' text stays text.
func printable(s string) string {
	var safe strings.Builder
	for _, r := range s {
		if actsOnTerminal(r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

func actsOnTerminal(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// A table aligns columns for people. Every cell is made printable.
type table struct{ writer *tabwriter.Writer }

func newTable(out io.Writer, header ...any) *table {
	t := &table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	if len(header) > 0 {
		t.row(header...)
	}
	return t
}

func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	// The writer buffers; flush reports its error.
	_, _ = fmt.Fprintln(t.writer, strings.Join(texts, "\t"))
}

func (t *table) flush() error { return t.writer.Flush() }
