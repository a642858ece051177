package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
)

func (d *dictApp) dropCommand() *cobra.Command {
	var yes, leftovers bool
	cmd := &cobra.Command{
		Use:     "drop DICTIONARY",
		Short:   "Remove a dictionary, its records and its keys in Valkey",
		Long:    "Remove a dictionary, its records and its keys in Valkey. Records that refer to it lose their labels.",
		Example: "  rp-dag dict drop space/spacecraft --yes",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask, even if it has records")
	cmd.Flags().BoolVar(&leftovers, "leftovers", false, "remove from Valkey the keys of a bundle/name that is not defined")
	dropDefined := d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		question := fmt.Sprintf("Drop %s with its %s?", t.id, countOf(t.Records, "record"))
		if !yes && t.Records > 0 && !confirm(cmd, question) {
			return usageErrorf("%s has %s and was not dropped; pass --yes to drop it", t.id, countOf(t.Records, "record"))
		}
		outcome, err := send(cmd.Context(), d.app, wire.DropDictionary, wire.DropRequest{Bundle: t.Bundle, Dictionary: t.Name})
		if err == nil && outcome.Job != nil {
			outcome.Job, err = d.awaitJob(cmd.Context(), *outcome.Job)
		}
		if err != nil {
			return err
		}
		return d.showLine(cmd, outcome, "%s: dropped with %s", t.id, countOf(t.Records, "record"))
	}).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if leftovers {
			return d.dropLeftovers(cmd, args[0])
		}
		return dropDefined(cmd, args)
	}
	return cmd
}

func (d *dictApp) dropLeftovers(cmd *cobra.Command, arg string) error {
	bundle, name, _ := strings.Cut(arg, "/")
	if !wire.IsName(bundle) || !wire.IsName(name) {
		return usageErrorf("--leftovers needs a name as bundle/name, not %q", arg)
	}
	_, err := d.find(cmd.Context(), arg)
	if err == nil {
		return usageErrorf("%s is defined; drop it without --leftovers", arg)
	}
	if !wire.HasCode(err, wire.NotFound) {
		return err
	}
	outcome, err := send(cmd.Context(), d.app, wire.DropDictionary, wire.DropRequest{Bundle: bundle, Dictionary: name, Leftovers: true})
	if err != nil {
		return err
	}
	if outcome.Job, err = d.awaitJob(cmd.Context(), *outcome.Job); err != nil {
		return err
	}
	return d.showLine(cmd, outcome, "%s: %d keys and set members removed; another deployment's are left alone", arg, outcome.Job.Removed)
}
