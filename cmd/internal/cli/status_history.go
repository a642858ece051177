package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

// printHistory says how far back the log reaches for each workflow.
func printHistory(out io.Writer, history []wire.History) error {
	if len(history) == 0 {
		return nil
	}
	t := term.NewTable(out)
	t.Row()
	t.Header("HISTORY OF", "RUNS", "OLDEST DONE", "OLDEST NOT DONE")
	for _, h := range history {
		t.Row(cmp.Or(h.Workflow, "(no workflow)"), countText(h.Runs), startText(h.DoneSince), startText(h.OtherSince))
	}
	if err := t.Flush(); err != nil || len(history) < wire.MaxHistory {
		return err
	}
	_, err := fmt.Fprintf(out, "These are the %d workflows with the most runs.\n", wire.MaxHistory)
	return err
}
