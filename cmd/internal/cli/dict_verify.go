package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
)

// dictFindingsShown is how many keys of each kind 'dict verify' shows to people.
const dictFindingsShown = 20

type dictVerified struct {
	wire.DictionaryID
	wire.Verification
	// AfterRepair is a second comparison, made if the first led to a repair.
	AfterRepair *wire.Verification `json:"afterRepair,omitempty"`
	// Error is why a dictionary, as one of several, could not be compared.
	Error string `json:"error,omitempty"`
}

func (d *dictApp) verifyCommand() *cobra.Command {
	var repair bool
	cmd := &cobra.Command{
		Use:   "verify [DICTIONARY]",
		Short: "Compare dictionaries' keys in Valkey with the store",
		Long: `Compare a dictionary's keys in Valkey with the store, and list those that are missing, stale or stray.
Without a name it compares every projected dictionary, or those of --bundle.
The exit code is 1 if any differs. --repair mends them and compares again; it touches no other keys.`,
		Example: `  rp-dag dict verify
  rp-dag dict verify space/spacecraft --repair`,
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().BoolVar(&repair, "repair", false, "rewrite what is missing or stale, and remove what is stray")
	verifyNamed := d.onDictionary(cmd, func(cmd *cobra.Command, t dictTarget, _ []string) error {
		result, err := d.verifyAndRepair(cmd.Context(), t, repair)
		if err == nil {
			err = d.show(cmd, result, result.print)
		}
		return cmp.Or(err, result.verdict())
	}).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return d.verifyAll(cmd, repair)
		}
		return verifyNamed(cmd, args)
	}
	return cmd
}

func (d *dictApp) verifyAll(cmd *cobra.Command, repair bool) error {
	all, err := d.dictionaries(cmd.Context(), listWindow{}, d.bundle, "")
	if err != nil {
		return err
	}
	if d.bundle != "" && len(all.Items) == 0 {
		return wire.Errorf(wire.NotFound, "no bundle %s; 'rp-dag dict list' shows those that are defined", d.bundle)
	}
	results, faults := []dictVerified{}, []error{}
	for _, dictionary := range all.Items {
		if !dictionary.Projection {
			continue
		}
		result, err := d.verifyAndRepair(cmd.Context(), dictTarget{Dictionary: dictionary, id: dictionary.ID()}, repair)
		switch {
		case wire.HasCode(err, wire.NotFound): // dropped meanwhile
			continue
		case wire.HasCode(err, wire.Conflict):
			result.Error = err.Error()
		case err != nil:
			return err
		}
		results = append(results, result)
		if fault := result.verdict(); fault != nil {
			faults = append(faults, fault)
		}
	}
	err = d.show(cmd, wire.Page[dictVerified]{Items: results, TotalCount: len(results)}, func(out io.Writer) (err error) {
		if len(results) == 0 {
			_, err = fmt.Fprintln(out, "No dictionary is projected.")
		}
		for _, result := range results {
			err = cmp.Or(err, result.print(out))
		}
		return err
	})
	switch {
	case err != nil || len(faults) == 0:
		return err
	case len(faults) == 1:
		return faults[0]
	}
	return fmt.Errorf("%w; and %d more of the %d dictionaries failed", faults[0], len(faults)-1, len(results))
}

func (d *dictApp) verifyAndRepair(ctx context.Context, t dictTarget, repair bool) (result dictVerified, err error) {
	result.DictionaryID = t.id
	result.Verification, err = d.verify(ctx, t)
	if err != nil || !repair || result.Clean() || result.NoRoom {
		return result, err
	}
	if _, err := d.backfill(ctx, wire.BackfillRequest{Bundle: t.Bundle, Dictionary: t.Name, Repair: true}); err != nil {
		return result, err
	}
	after, err := d.verify(ctx, t)
	result.AfterRepair = &after
	return result, err
}

// verdict says what is still wrong, and what to do about it.
func (v dictVerified) verdict() error {
	last, advice := &v.Verification, "; mend it with --repair"
	if v.AfterRepair != nil {
		last, advice = v.AfterRepair, " even after a repair; see 'rp-dag dict status'"
	}
	switch {
	case v.Error != "":
		return errors.New(v.Error)
	case last.Clean():
		return nil
	case last.Parked.Count > 0:
		return fmt.Errorf("%s has %s, which Valkey keeps as they were; 'rp-dag dict status' says why",
			v.DictionaryID, countOf(last.Parked.Count, "parked record"))
	case last.NoRoom:
		advice = ", and a repair would only evict other keys; give Valkey more memory, and the worker puts them back"
	case last.Dirty > 0:
		advice = ", but writes were still on their way; see 'rp-dag dict status'"
	}
	return fmt.Errorf("%s in Valkey differs from the store%s", v.DictionaryID, advice)
}

// verify compares again, once Valkey has caught up, if a finding may be a write on its way.
func (d *dictApp) verify(ctx context.Context, t dictTarget) (wire.Verification, error) {
	found, err := d.compare(ctx, t)
	if err != nil || found.Clean() || found.Dirty == 0 {
		return found, err
	}
	// A dictionary that is written without a pause never catches up.
	waiting, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	_, _ = d.awaitProjection(waiting)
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

func (v dictVerified) print(out io.Writer) error {
	t := term.NewTable(out)
	if v.Error != "" {
		t.Row(v.Error)
		return t.Flush()
	}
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
	summarize(v.String(), &v.Verification)
	if v.AfterRepair != nil {
		summarize("after the repair", v.AfterRepair)
	}
	return t.Flush()
}
