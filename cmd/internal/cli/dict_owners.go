package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
)

func (d *dictApp) takeOverCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "take-over DICTIONARY",
		Short: "Take a dictionary's keys in Valkey from another deployment",
		Long: `Take a dictionary's keys in Valkey from the deployment that owns them. They are rewritten from this store, and
those that it lacks are removed. The other deployment stops writing them, and reports that.`,
		Example: "  rp-dag dict take-over space/spacecraft --yes",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		before, err := d.otherOwner(cmd, t.id)
		if err != nil {
			return err
		}
		if before == "" {
			return d.showLine(cmd, wire.Empty{}, "%s: no other deployment owns its keys", t.id)
		}
		question := fmt.Sprintf("%s. Replace them with the %s here?", before, countOf(t.Records, "record"))
		if !yes && !confirm(cmd, question) {
			return usageErrorf("%s; pass --yes to replace them", before)
		}
		job, err := d.backfill(cmd.Context(), wire.BackfillRequest{Bundle: t.Bundle, Dictionary: t.Name, TakeOver: true})
		if err != nil {
			return err
		}
		after, err := d.otherOwner(cmd, t.id)
		if err != nil {
			return err
		}
		if after != "" {
			return fmt.Errorf("nothing was taken over, since there is a newer claim: %s", after)
		}
		return d.showLine(cmd, job, "%s: taken over, and %s rewritten", t.id, countOf(job.Processed, "record"))
	})
}

// otherOwner says whose a dictionary's keys are, or returns "" if they are no other deployment's.
func (d *dictApp) otherOwner(cmd *cobra.Command, id wire.DictionaryID) (string, error) {
	_, err := ask(cmd.Context(), d.app, wire.VerifyDictionary, wire.VerifyRequest{Bundle: id.Bundle, Dictionary: id.Dictionary})
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == wire.Conflict {
		return refusal.Message, nil
	}
	return "", err
}
