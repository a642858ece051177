package cli

import (
	"os/user"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rp-dag/rp-dag/client/wire"
)

// addAttribution gives a command that changes something --actor and --reason.
func addAttribution(cmd *cobra.Command, by *wire.Attribution) {
	if me, err := user.Current(); err == nil {
		by.Actor = me.Username
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&by.Actor, "actor", by.Actor, "who makes the change, for the history; also RPDAG_ACTOR")
	alsoFromEnvironment(flags)
	flags.StringVar(&by.Reason, "reason", "", "why, for the history")
	cmd.Flags().AddFlagSet(flags)
}
