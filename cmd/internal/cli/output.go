package cli

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

// show prints v as JSON with --json, and otherwise calls forPeople.
func (a *app) show(cmd *cobra.Command, v any, forPeople func(out io.Writer) error) error {
	if a.json {
		return term.PrintJSON(cmd.OutOrStdout(), v)
	}
	return forPeople(cmd.OutOrStdout())
}

// showLine is show with one line of text for people.
func (a *app) showLine(cmd *cobra.Command, v any, format string, args ...any) error {
	return a.show(cmd, v, func(out io.Writer) error {
		_, err := fmt.Fprintln(out, term.Printable(fmt.Sprintf(format, args...)))
		return err
	})
}

// progress draws bars for a person who is watching standard error, and none under --json.
func (a *app) progress() term.Progress {
	return term.Progress{Bars: !a.json && term.IsTerminal(os.Stderr)}
}
