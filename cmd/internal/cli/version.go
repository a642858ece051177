package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/internal/version"
)

func newVersionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print this binary's version",
		Long:    "Print this binary's version. 'rp-dag status' has that of the running worker.",
		Example: "  rp-dag version --json",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			build := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version.String(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return a.showLine(cmd, build, "rp-dag %s (%s, %s)", build.Version, build.Go, build.Platform)
		},
	}
}
