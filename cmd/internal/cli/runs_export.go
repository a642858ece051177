package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func newRunsExportCommand(a *app) *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "export ID",
		Short: "Write a run's whole tree as JSON, or as OTLP/JSON for tracing tools",
		Long: `Write a run's whole tree to standard output, with every payload in full.
'json' has the shape of the executionTree reply, a row a line. 'otlp' is one trace with a span for
each run and node, as an OpenTelemetry collector takes it at /v1/traces.`,
		Example: `  rp-dag runs export exec-1a04d1ad80a-1 > run.json
  rp-dag runs export --format otlp exec-1a04d1ad80a-1 > trace.json`,
		Args: runIDArgs(0), ValidArgsFunction: a.completeRunIDs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			otlp := strings.EqualFold(format, "otlp")
			if !otlp && !strings.EqualFold(format, "json") {
				return usageErrorf("--format must be json or otlp, not %q", format)
			}
			c, err := a.connect()
			if err != nil {
				return err
			}
			out := &term.SafeJSONLines{Out: cmd.OutOrStdout()}
			if otlp {
				return logSource(c).ExportOTLP(cmd.Context(), out, args[0], time.Now())
			}
			return logSource(c).ExportJSON(cmd.Context(), out, args[0])
		},
	}
	cmd.Flags().StringVar(&format, "format", "json", "json or otlp")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions([]string{"json", "otlp"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}
