package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func newWorkflowsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "workflows",
		Short:   "List the workflows that the worker's catalogue offers",
		Example: "  rp-dag workflows --json",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			catalogue, err := ask(cmd.Context(), a, wire.ListAvailableWorkflows, wire.Empty{})
			if err != nil {
				return err
			}
			return a.show(cmd, catalogue.WithoutSources(), func(out io.Writer) error {
				if len(catalogue.Items) == 0 {
					cmd.PrintErrln("The catalogue is empty. The worker reads it from the variable WORKFLOWS.")
					return nil
				}
				t := term.NewTable(out, "ID", "NAME", "SCRIPT", "BRIEF")
				for _, w := range catalogue.Items {
					t.Row(w.ID, w.Name, w.Script, wire.Clip(w.Brief, 100))
				}
				return t.Flush()
			})
		},
	}
}

func scriptCompletions(ctx context.Context, c *client.Client, _ string) (words [][2]string, err error) {
	catalogue, err := client.Ask(ctx, c, wire.ListAvailableWorkflows, wire.Empty{})
	for _, w := range catalogue.Items {
		words = append(words, [2]string{w.Script, w.Name})
	}
	return words, err
}
