package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/present"
)

func newRunsShowCommand(a *app) *cobra.Command {
	var follow, payloads, exitStatus bool
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show a run and its children as a tree, and where it failed",
		Long: `Show a run and its children as a tree, and where it failed.
With --follow, go on printing nodes as they change until the run ends; with --json as well, each
change is one line of JSON.`,
		Example: `  rp-dag runs show exec-1a04d1ad80a-1
  rp-dag runs show --payloads $(rp-dag runs list --status failed --roots -q -n 1)
  rp-dag runs show --follow --exit-status exec-1a04d1ad80a-1 && echo it went well`,
		Args: runIDArgs(0), ValidArgsFunction: a.completeRunIDs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.connect()
			if err != nil {
				return err
			}
			ctx, out, id := cmd.Context(), cmd.OutOrStdout(), args[0]
			var run wire.Run
			switch {
			case follow && a.json:
				run, err = followRun(cmd, c, id, jsonChanges{out})
			case follow:
				run, err = followRun(cmd, c, id, newLiveTree(out, payloads))
			case a.json:
				run, err = printTreeJSON(ctx, out, c, id)
			default:
				run, err = printTree(ctx, out, c, id, payloads)
			}
			if err == nil && exitStatus && run.Status != wire.Done {
				return fmt.Errorf("the status of %s is %s", id, present.RunState(&run))
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the run ends")
	cmd.Flags().BoolVarP(&payloads, "payloads", "p", false, "show each node's input and result")
	cmd.Flags().BoolVar(&exitStatus, "exit-status", false, "exit with 1 unless the run is done")
	return cmd
}

func printTreeJSON(ctx context.Context, out io.Writer, c *client.Client, id string) (root wire.Run, err error) {
	source := logSource(c)
	source.Tree = func(ctx context.Context, req wire.TreeRequest) (wire.Tree, error) {
		page, err := c.Tree(ctx, req)
		root = page.Execution
		return page, err
	}
	err = source.ExportJSON(ctx, &term.SafeJSONLines{Out: out}, id)
	return root, err
}

// printTree holds one page at a time, however large the run.
func printTree(ctx context.Context, out io.Writer, c *client.Client, id string, payloads bool) (wire.Run, error) {
	view := &treeView{Table: term.NewTable(out), payloads: payloads}
	for page, err := range c.TreePages(ctx, wire.TreeRequest{ID: id}) {
		if err == nil {
			err = view.page(page, page.Rows)
		}
		if err != nil {
			return wire.Run{}, err
		}
	}
	return view.latest.Execution, view.conclude()
}
