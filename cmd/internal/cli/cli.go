// Package cli is the command line: a file for each subcommand, or for a few that belong together.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/version"
)

// Exit codes, which scripts rely on.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitNotFound    = 3
	exitUnavailable = 4
	exitQueued      = 5
	exitInterrupted = 130
)

// Main runs the command that os.Args names, and returns its exit code.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal kills at once.
	context.AfterFunc(ctx, stop)

	a := &app{}
	defer a.disconnect()
	cmd, err := newRootCommand(a).ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "rp-dag: interrupted")
		return exitInterrupted
	}
	message, code := err.Error(), exitCode(err)
	if !a.flagsRead {
		// The parser puts its suggestions on lines of their own.
		message = fmt.Sprintf("%s; see '%s --help'", strings.Join(strings.Fields(message), " "), cmd.CommandPath())
		code = exitUsage
	}
	fmt.Fprintln(os.Stderr, "rp-dag:", term.Printable(message))
	return code
}

func exitCode(err error) int {
	switch {
	case errors.Is(err, client.ErrQueued):
		return exitQueued
	case wire.HasCode(err, wire.BadRequest):
		return exitUsage
	case wire.HasCode(err, wire.NotFound):
		return exitNotFound
	case wire.HasCode(err, wire.Unavailable), errors.Is(err, context.DeadlineExceeded):
		return exitUnavailable
	}
	return exitFailure
}

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "rp-dag",
		Short: "Execution log, triggers and dictionary projections for a workflow runtime",
		Long: `rp-dag keeps a workflow runtime's execution log, its triggers and its reference data.
'serve' runs the worker. The other commands talk to a running worker, and need no flags for a local one.

Exit codes: 0 done, 1 failed or refused, 2 bad usage or input, 3 not found,
4 no worker or no NATS, 5 queued (stored by the stream, not yet answered).`,
		Example: `  rp-dag demo
  rp-dag runs list --status failed
  rp-dag serve --valkey valkey://127.0.0.1:6379`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(flagsFromEnvironment(cmd), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			if err == nil && a.timeout <= 0 {
				err = fmt.Errorf("--timeout must be above zero, such as 10s, not %s", a.timeout)
			}
			a.flagsRead = err == nil
			return err
		},
	}
	a.addFlags(root)
	root.AddCommand(
		newServeCommand(a), newDemoCommand(), newVersionCommand(a),
		newRunsCommand(a), newStatsCommand(a), newStatusCommand(a), newRejectsCommand(a), newSkipCommand(a),
		newFailuresCommand(a), newTrendCommand(a),
		newTriggersCommand(a), newFiringsCommand(a), newRuntimesCommand(a), newWorkflowsCommand(a), newDictCommand(a),
		newBackupCommand(a), newRestoreCommand(a), newCompactCommand(a), newCheckCommand(a), newReplayCommand(a), newRecoverCommand(a),
	)
	return root
}

// group is a command that only holds others. A mistyped subcommand is an error, not a help page.
func group(use, short string, subcommands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, SuggestionsMinimumDistance: 2,
		Args: func(cmd *cobra.Command, args []string) error {
			err := cobra.NoArgs(cmd, args)
			if err != nil {
				if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
					return fmt.Errorf("%w (did you mean %s?)", err, strings.Join(similar, " or "))
				}
			}
			return err
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(subcommands...)
	return cmd
}
