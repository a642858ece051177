package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

func (d *dictApp) misfitsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "misfits DICTIONARY",
		Short:   "List the stored records that do not fit the schema",
		Long:    "List the first 100 stored records that do not fit the schema. The exit code is 1 if there are any.",
		Example: "  rp-dag dict misfits space/spacecraft",
		Args:    cobra.ExactArgs(1),
	}
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		found, err := t.client.Misfits(cmd.Context(), t.id, nil)
		if err != nil {
			return err
		}
		err = d.show(cmd, found, func(out io.Writer) error {
			if found.MisfitCount == 0 {
				cmd.PrintErrln("Every record fits.")
				return nil
			}
			table := term.NewTable(out, "KEY", "REASON")
			for _, misfit := range found.Misfits {
				table.Row(misfit.Key, misfit.Reason)
			}
			return table.Flush()
		})
		if err != nil || found.MisfitCount == 0 {
			return err
		}
		return fmt.Errorf("%s has %s; import them corrected, or change the definition", t.id, countOf(found.MisfitCount, "misfit"))
	})
}

// showBreakage lists on standard error the stored records that these definitions would break, and
// returns how many there are.
func (d *dictApp) showBreakage(cmd *cobra.Command, definitions []wire.Definition) (broken int, _ error) {
	c, err := d.connect()
	if err != nil {
		return 0, err
	}
	table := term.NewTable(cmd.ErrOrStderr())
	for _, definition := range definitions {
		found, err := c.Misfits(cmd.Context(), definition.ID(), &definition)
		if err != nil && !wire.HasCode(err, wire.NotFound) {
			return 0, err
		}
		title := fmt.Sprintf("%s: %s would no longer fit:", definition.ID(), countOf(found.MisfitCount, "stored record"))
		listFailures(table, title, found.Misfits, found.MisfitCount)
		broken += found.MisfitCount
	}
	return broken, table.Flush()
}

// confirmBreakage returns an error unless the definitions break nothing, or a person accepts that they do.
func (d *dictApp) confirmBreakage(cmd *cobra.Command, definitions []wire.Definition) error {
	broken, err := d.showBreakage(cmd, definitions)
	if err != nil || broken == 0 || confirm(cmd, "Change the definitions all the same?") {
		return err
	}
	return usageErrorf("nothing was changed, because %s would no longer fit; pass --yes to go on", countOf(broken, "record"))
}
