package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/projection/dictfile"
)

type dictDefined struct {
	wire.DictionaryID
	wire.DefineOutcome
}

func (d *dictApp) defineCommand() *cobra.Command {
	var paths []string
	var by wire.Attribution
	var backfill, dryRun, yes bool
	cmd := &cobra.Command{
		Use:   "define -f FILE",
		Short: "Create dictionaries, or replace their definitions",
		Long: `Create dictionaries, or replace their definitions, from YAML or JSON. A file may hold several.
All are checked before the first is sent, so a bad one changes nothing. If stored records would
no longer fit, the command lists them and asks before it goes on.`,
		Example: `  rp-dag dict define -f space.yaml
  rp-dag dict define -f space.yaml --backfill`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			definitions, err := d.readDefinitions(cmd.Context(), paths)
			if err != nil {
				return err
			}
			if dryRun {
				return d.checkDefinitions(cmd, definitions)
			}
			if !yes {
				if err := d.confirmBreakage(cmd, definitions); err != nil {
					return err
				}
			}
			return d.define(cmd, definitions, by, backfill)
		},
	}
	cmd.Flags().StringArrayVarP(&paths, "file", "f", nil, "a YAML or JSON file, or - for standard input; may be repeated")
	cmd.Flags().BoolVar(&backfill, "backfill", false, "run the backfills that become necessary, and wait until Valkey is rewritten")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only check the definitions and, if a worker runs, the stored records")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "go on even if stored records would no longer fit")
	addAttribution(cmd, &by)
	_ = cmd.MarkFlagRequired("file")
	return cmd
}

func (d *dictApp) readDefinitions(ctx context.Context, paths []string) (all []wire.Definition, _ error) {
	definedIn := map[wire.DictionaryID]string{}
	for _, path := range paths {
		file, err := openInput(ctx, path)
		if err != nil {
			return nil, err
		}
		definitions, err := dictfile.ReadDefinitions(file, d.bundle)
		_ = file.Close()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.name, err)
		}
		for _, definition := range definitions {
			if first, twice := definedIn[definition.ID()]; twice {
				return nil, usageErrorf("%s: %s is already defined in %s", file.name, definition.ID(), first)
			}
			definedIn[definition.ID()] = file.name
		}
		all = append(all, definitions...)
	}
	return all, nil
}

func (d *dictApp) checkDefinitions(cmd *cobra.Command, definitions []wire.Definition) error {
	_, err := d.showBreakage(cmd, definitions)
	if wire.HasCode(err, wire.Unavailable) {
		cmd.PrintErrln("No worker answers, so stored records were not checked.")
	} else if err != nil {
		return err
	}
	return d.showLine(cmd, definitions, "%s checked; nothing was sent", countOf(len(definitions), "definition"))
}

// define backfills only after the last definition, since a backfill may need the later ones' labels.
func (d *dictApp) define(cmd *cobra.Command, definitions []wire.Definition, by wire.Attribution, backfill bool) error {
	var results []dictDefined
	for _, definition := range definitions {
		outcome, err := send(cmd.Context(), d.app, wire.DefineDictionary, wire.DefineRequest{Definition: definition, Attribution: by})
		if err != nil {
			return fmt.Errorf("%s (%d of %d): %w", definition.ID(), len(results)+1, len(definitions), err)
		}
		results = append(results, dictDefined{definition.ID(), outcome})
	}
	for i := 0; backfill && i < len(results); i++ {
		var err error
		if r := &results[i]; r.BackfillNeeded {
			r.Job, err = d.backfill(cmd.Context(), wire.BackfillRequest{Bundle: r.Bundle, Dictionary: r.Dictionary})
			r.BackfillNeeded = false
		} else if r.Job != nil {
			r.Job, err = d.awaitJob(cmd.Context(), *r.Job)
		}
		if err != nil {
			return err
		}
	}
	return d.show(cmd, results, func(out io.Writer) error {
		t := term.NewTable(out)
		for _, r := range results {
			t.Row(r.DictionaryID, r.summary())
		}
		return t.Flush()
	})
}

func (r dictDefined) summary() string {
	text := "unchanged"
	if r.Created {
		text = "created"
	} else if r.Changed {
		text = "changed"
	}
	if r.MisfitsPartial {
		text += fmt.Sprintf("; 'rp-dag dict misfits %s' checks the stored records", r.DictionaryID)
	} else if r.MisfitCount > 0 {
		first := r.Misfits[0]
		text += fmt.Sprintf("; %s, such as %s (%s)", countOf(r.MisfitCount, "misfit"), first.Key, first.Reason)
	}
	switch {
	case r.BackfillNeeded:
		return fmt.Sprintf("%s; Valkey needs 'rp-dag dict backfill %s'", text, r.DictionaryID)
	case r.Job != nil && r.Job.State == wire.Running:
		return text + "; Valkey is being rewritten"
	case r.Job != nil:
		return text + "; " + countOf(r.Job.Processed, "record") + " rewritten"
	}
	return text
}
