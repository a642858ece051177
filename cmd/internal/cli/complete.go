package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/present"
	"github.com/rp-dag/rp-dag/internal/query/filter"
)

// A completer returns the words that may follow what is typed, each with its description.
type completer func(ctx context.Context, c *client.Client, typed string) ([][2]string, error)

// completeFromWorker offers nothing when no worker answers quickly, and no word that a shell would
// take for more than text.
func (a *app) completeFromWorker(complete completer) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
		const directive = cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
		_ = flagsFromEnvironment(cmd)
		c, err := a.connect()
		if err != nil {
			return nil, directive
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), min(a.timeout, 5*time.Second))
		defer cancel()
		words, _ := complete(ctx, c, typed)
		for _, w := range words {
			if bare := strings.ReplaceAll(w[0], "=", ""); strings.HasPrefix(w[0], typed) && shellWord(bare) == bare {
				offers = append(offers, cobra.CompletionWithDesc(w[0], term.Printable(w[1])))
			}
		}
		return offers, directive
	}
}

// completeRunIDs completes the first n arguments.
func (a *app) completeRunIDs(n int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) >= n {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.completeFromWorker(runIDCompletions)(cmd, args, typed)
	}
}

func runIDCompletions(ctx context.Context, c *client.Client, typed string) (words [][2]string, err error) {
	page, err := c.Runs(ctx, wire.ListExecutionsRequest{Filter: filter.Where("id", "startsWith", typed)})
	for _, run := range page.Items {
		words = append(words, [2]string{run.ID, wire.Clip(present.RunState(&run)+" "+run.Workflow+" "+pairsText(run.Labels), 80)})
	}
	return words, err
}

func workflowCompletions(ctx context.Context, c *client.Client, _ string) (words [][2]string, err error) {
	stats, err := c.Stats(ctx)
	for _, workflow := range slices.Sorted(maps.Keys(stats.ByWorkflow)) {
		words = append(words, [2]string{workflow, countOf(stats.ByWorkflow[workflow], "run")})
	}
	return words, err
}

// labelCompletions offers the labels of the newest runs.
func labelCompletions(ctx context.Context, c *client.Client, _ string) (words [][2]string, err error) {
	page, err := c.Runs(ctx, wire.ListExecutionsRequest{})
	labels := map[string]bool{}
	for _, run := range page.Items {
		for name, value := range run.Labels {
			labels[name+"="+value] = true
		}
	}
	for _, label := range slices.Sorted(maps.Keys(labels)) {
		words = append(words, [2]string{label})
	}
	return words, err
}
