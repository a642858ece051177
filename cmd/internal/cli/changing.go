package cli

import (
	"bufio"
	"os"
	"os/user"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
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

// confirm asks the person at the terminal. Without a terminal the answer is no.
func confirm(cmd *cobra.Command, question string) bool {
	if !term.IsTerminal(os.Stdin) {
		return false
	}
	keyboard, err := openInput(cmd.Context(), "-")
	if err != nil {
		return false
	}
	defer func() { _ = keyboard.Close() }()
	cmd.PrintErrf("%s [y/N] ", question)
	line, err := bufio.NewReader(keyboard).ReadString('\n')
	if err != nil {
		cmd.PrintErrln()
		return false
	}
	answer := strings.ToLower(strings.TrimSpace(line))
	return answer == "y" || answer == "yes"
}
