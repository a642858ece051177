package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/consumer"
)

func newSkipCommand(a *app) *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "skip STREAM SEQUENCE",
		Short: "Go on without a message that stops a feed",
		Long: `Go on without a message that stops a feed. It takes no effect, and is listed in 'rp-dag rejects'.

After a panic, 'rp-dag status' names the message. If the worker dies or hangs at each start, the last
"resuming" line of its log does: then give its data folder with --data, and start it again.`,
		Example: `  rp-dag skip DAG_DICT 4711
  rp-dag skip DAG_DICT 4711 --data /var/lib/rp-dag`,
		Args: cobra.ExactArgs(2), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			sequence, err := strconv.ParseUint(args[1], 10, 64)
			if err != nil {
				return usageErrorf("the sequence must be a whole number, not %q", args[1])
			}
			order := wire.SkipRequest{Stream: args[0], Sequence: sequence}
			done := fmt.Sprintf("%s goes on without message %d.", order.Stream, sequence)
			if dir == "" {
				err = a.skipInWorker(cmd.Context(), order)
			} else {
				err = skipInFolder(dir, order)
				done = fmt.Sprintf("Message %d will be skipped if %s resumes with it.", sequence, order.Stream)
			}
			if err != nil {
				return err
			}
			return a.showLine(cmd, wire.Accepted, "%s", done)
		},
	}
	cmd.Flags().StringVar(&dir, "data", "", "leave the order in this data folder, and ask no worker")
	return cmd
}

func (a *app) skipInWorker(ctx context.Context, order wire.SkipRequest) error {
	err := a.withWorker(ctx, func(ctx context.Context, c *client.Client) error { return c.Skip(ctx, order) })
	if exitCode(err) == exitUnavailable {
		return fmt.Errorf("%w; for a worker that dies, hangs or cannot be asked, name its folder with --data", err)
	}
	return err
}

func skipInFolder(dir string, order wire.SkipRequest) error {
	if err := requireStores(dir, backupFormats); err != nil {
		return err
	}
	return consumer.Skip(dir, order)
}
