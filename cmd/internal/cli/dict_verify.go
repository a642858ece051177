package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

// dictFindingsShown is how many keys of each kind 'dict verify' shows to people.
const dictFindingsShown = 20

type dictVerified struct {
	wire.Verification
	// AfterRepair is a second comparison, made if the first led to a repair.
	AfterRepair *wire.Verification `json:"afterRepair,omitempty"`
}

func (d *dictApp) verifyCommand() *cobra.Command {
	var repair bool
	cmd := &cobra.Command{
		Use:   "verify DICTIONARY",
		Short: "Compare a dictionary's keys in Valkey with the store",
		Long: `Compare a dictionary's keys in Valkey with the store, and list those that are missing, stale or stray.
The exit code is 1 if any differs. --repair mends them and compares again; it touches no other keys.`,
		Example: `  rp-dag dict verify space/spacecraft
  rp-dag dict verify space/spacecraft --repair`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&repair, "repair", false, "rewrite what is missing or stale, and remove what is stray")
	return d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) (err error) {
		var result dictVerified
		last, advice := &result.Verification, "; mend it with --repair"
		if *last, err = d.verify(cmd.Context(), t); err != nil {
			return err
		}
		if repair && !last.Clean() {
			result.AfterRepair = &wire.Verification{}
			last, advice = result.AfterRepair, " even after a repair; see 'rp-dag dict status'"
			if _, err = d.backfill(cmd.Context(), t.id, true); err == nil {
				*last, err = d.verify(cmd.Context(), t)
			}
		}
		if err == nil {
			err = d.show(cmd, result, func(out io.Writer) error { return result.print(out, t.id) })
		}
		if err != nil || last.Clean() {
			return err
		}
		if last.Parked.Count > 0 {
			return fmt.Errorf("%s has %s, which Valkey keeps as they were; 'rp-dag dict status' says why",
				t.id, countOf(last.Parked.Count, "parked record"))
		}
		if last.Dirty > 0 {
			advice = ", but writes were still on their way; see 'rp-dag dict status'"
		}
		return fmt.Errorf("%s in Valkey differs from the store%s", t.id, advice)
	})
}

// verify compares again, once Valkey has caught up, if a finding may be a write on its way.
func (d *dictApp) verify(ctx context.Context, t dictTarget) (wire.Verification, error) {
	found, err := d.compare(ctx, t)
	if err != nil || found.Clean() || found.Dirty == 0 {
		return found, err
	}
	// A dictionary that is written without a pause never catches up.
	patience, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	_, _ = d.awaitProjection(patience)
	return d.compare(ctx, t)
}

func (d *dictApp) compare(ctx context.Context, t dictTarget) (sum wire.Verification, _ error) {
	bar := d.progress().Bar("verify "+t.id.String(), int64(t.Records))
	defer func() { _ = bar.Finish() }()
	for {
		step, err := ask(ctx, d.app, wire.VerifyDictionary, wire.VerifyRequest{Bundle: t.Bundle, Dictionary: t.Name, Cursor: sum.NextCursor})
		if sum.Add(step); err != nil || sum.NextCursor == "" {
			return sum, err
		}
		_ = bar.Set(min(sum.Checked, t.Records-1))
	}
}

func (v dictVerified) print(out io.Writer, id wire.DictionaryID) error {
	t := term.NewTable(out)
	list := func(kind string, findings wire.Findings) {
		shown := findings.Samples[:min(len(findings.Samples), dictFindingsShown)]
		for _, key := range shown {
			t.Row(kind, key)
		}
		if more := findings.Count - len(shown); more > 0 {
			t.Row(kind, fmt.Sprintf("and %d more", more))
		}
	}
	summarize := func(lead string, v *wire.Verification) {
		found := "Valkey matches the store"
		if !v.Clean() {
			found = fmt.Sprintf("%d missing, %d stale, %d stray", v.Missing.Count, v.Stale.Count, v.Stray.Count)
		}
		if v.Parked.Count > 0 {
			found += fmt.Sprintf(", %d parked", v.Parked.Count)
		}
		t.Row(fmt.Sprintf("%s: %s checked; %s", lead, countOf(v.Checked, "record"), found))
	}
	list("missing", v.Missing)
	list("stale", v.Stale)
	list("stray", v.Stray)
	list("parked", v.Parked)
	summarize(id.String(), &v.Verification)
	if v.AfterRepair != nil {
		summarize("after the repair", v.AfterRepair)
	}
	return t.Flush()
}
