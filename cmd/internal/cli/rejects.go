package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func newRejectsCommand(a *app) *cobra.Command {
	var window listWindow
	var search string
	cmd := &cobra.Command{
		Use:   "rejects",
		Short: "List the messages that the worker refused, and why",
		Example: `  rp-dag rejects
  rp-dag rejects --limit 0 --json`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			identity := func(r wire.Reject) string { return fmt.Sprint(r.Stream, " ", r.Sequence, r.Time) }
			page, err := fetchWindow(window, identity, func(paging wire.Paging) (wire.Page[wire.Reject], error) {
				return ask(cmd.Context(), a, wire.SearchRejects, wire.RejectsRequest{Paging: paging, Search: search})
			})
			if err != nil {
				return err
			}
			none := "No message has been refused."
			if search != "" {
				none = "No reject matches."
			}
			return showWindow(a, cmd, page, "reject", none, printRejects)
		},
	}
	window.addFlags(cmd, 20)
	cmd.Flags().StringVar(&search, "search", "", "only those that hold each of these `words`")
	return cmd
}

func printRejects(out io.Writer, rejects []wire.Reject) error {
	const keysShown = 5
	t := term.NewTable(out, "TIME", "STREAM", "SEQUENCE", "SUBJECT", "REASON")
	for _, r := range rejects {
		t.Row(momentText(r.Time), r.Stream, r.Sequence, strings.TrimSpace(r.Subject+" "+r.About), r.Reason)
		for _, failure := range r.Keys[:min(keysShown, len(r.Keys))] {
			t.Row(term.Faint.Of("  " + wire.Clip(failure.Key, 200) + ": " + failure.Reason))
		}
		if more := max(r.KeyCount, len(r.Keys)) - keysShown; more > 0 {
			t.Row(term.Faint.Of(fmt.Sprintf("  … and %d more; --json lists the first %d", more, len(r.Keys))))
		}
	}
	return t.Flush()
}
