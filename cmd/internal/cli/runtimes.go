package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func newRuntimesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "runtimes",
		Short:   "List the connected runtimes, the triggers' revision that each holds, and what it cannot hear",
		Example: "  rp-dag runtimes",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var list wire.RuntimeList
			list.Page, err = fetchWindow(listWindow{}, nil, func(paging wire.Paging) (wire.Page[wire.Runtime], error) {
				page, err := ask(cmd.Context(), a, wire.ListRuntimes, paging)
				list.Revision = page.Revision
				return page.Page, err
			})
			if err != nil {
				return err
			}
			return a.show(cmd, list, func(out io.Writer) error {
				if len(list.Items) == 0 {
					cmd.PrintErrln("No runtime is connected, or none says who it is when it fetches the triggers.")
					return nil
				}
				return printRuntimes(out, list)
			})
		},
	}
}

func printRuntimes(out io.Writer, list wire.RuntimeList) error {
	t := term.NewTable(out, "NAME", "INSTANCE", "SEEN", "FIRINGS", "REVISION")
	for _, runtime := range list.Items {
		firings, revision := "no", term.Green.Of(fmt.Sprint(runtime.Revision))
		if runtime.Firings {
			firings = "yes"
		}
		if runtime.Revision != list.Revision {
			revision = term.Yellow.Of(fmt.Sprintf("%d (the worker has %d)", runtime.Revision, list.Revision))
		}
		t.Row(runtime.Name, cmp.Or(runtime.Instance, "-"), momentText(runtime.SeenAt), firings, revision)
		for _, failure := range runtime.Failures {
			t.Row(term.Red.Of("  " + failure.Trigger + ": " + failure.Error))
		}
	}
	return t.Flush()
}
