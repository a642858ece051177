package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/cmd/internal/term"
	"github.com/rp-dag/rp-dag/internal/yamlfile"
	"github.com/rp-dag/rp-dag/projection/postgres"
)

// addPostgresFlag adds --postgres. Call it before adding other flags, or those could come from the environment too.
func addPostgresFlag(cmd *cobra.Command) *string {
	url := cmd.Flags().String("postgres", "", "PostgreSQL's `URL`; what it leaves out comes from PGHOST, PGPASSWORD and the like")
	alsoFromEnvironment(cmd.Flags())
	return url
}

func (d *dictApp) initCommand() *cobra.Command {
	var locales []string
	cmd := &cobra.Command{
		Use:   "init --bundle BUNDLE --locales LOCALE,… TABLE…",
		Short: "Print definitions for PostgreSQL tables",
		Long: `Print definitions for PostgreSQL tables, projected and with their foreign keys labelled, for
'rp-dag dict sync'. It changes nothing, and needs no worker.`,
		Example: "  rp-dag dict init --postgres postgres://app@db/shop --bundle shop --locales en,ru countries cities > shop.yaml",
		Args:    cobra.MinimumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	url := addPostgresFlag(cmd)
	cmd.Flags().StringSliceVar(&locales, "locales", []string{"en"}, "the locales to project; the first is the default")
	cmd.RunE = func(cmd *cobra.Command, tables []string) error {
		if d.bundle == "" {
			return usageErrorf("name the dictionaries' bundle with --bundle")
		}
		db, err := postgres.ParseURL(*url)
		if err != nil {
			return err
		}
		definitions, notes, err := postgres.Definitions(cmd.Context(), db, wire.Definition{Bundle: d.bundle, Locales: locales}, tables)
		if err != nil {
			return err
		}
		for _, note := range notes {
			cmd.PrintErrln("note:", term.Printable(note))
		}
		return d.show(cmd, definitions, func(out io.Writer) error { return printDefinitions(out, definitions) })
	}
	return cmd
}

// printDefinitions prints YAML documents, each with its own start, so that two outputs can be joined.
func printDefinitions(out io.Writer, definitions []wire.Definition) error {
	for _, definition := range definitions {
		text, err := yamlfile.Marshal(definition)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "---\n%s", text); err != nil {
			return err
		}
	}
	return nil
}

func (d *dictApp) syncCommand() *cobra.Command {
	var config postgres.Config
	var paths []string
	var remove bool
	cmd := &cobra.Command{
		Use:   "sync -f FILE",
		Short: "Keep dictionaries in step with PostgreSQL",
		Long: `Define the file's dictionaries, and keep those that have a source in step with PostgreSQL until stopped.
It takes a snapshot and then follows logical replication. A second copy waits until the first has gone.

The replication slot keeps WAL for as long as the sync is stopped. To stop for good, use --remove.`,
		Example: `  rp-dag dict sync --postgres postgres://app@db/shop -f shop.yaml
  rp-dag dict sync --postgres postgres://app@db/shop -f shop.yaml --poll 30s
  rp-dag dict sync --postgres postgres://app@db/shop -f shop.yaml --remove`,
		Args: cobra.NoArgs,
	}
	url, flags := addPostgresFlag(cmd), cmd.Flags()
	flags.StringArrayVarP(&paths, "file", "f", nil, "a file of definitions, as 'dict init' prints them; may be repeated")
	flags.Var((*durationFlag)(&config.Poll), "poll", "do without replication: compare the sources this often, and send the differences")
	flags.BoolVar(&config.Once, "once", false, "compare the sources once, without replication, and end")
	flags.BoolVar(&remove, "remove", false, "drop the replication slot and the publication; the dictionaries stay")
	flags.StringVar(&config.Slot, "slot", "", "the `name` of the slot and the publication (default rpdag_<database>_<bundle>)")
	flags.IntVar(&config.AllowDelete, "allow-delete", 0, "let a snapshot delete up to `N` records of a dictionary, past the prune guard")
	cmd.MarkFlagsMutuallyExclusive("poll", "once", "remove")
	cmd.MarkFlagsOneRequired("file", "slot")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if flags.Changed("poll") && config.Poll < 100*time.Millisecond {
			return usageErrorf("--poll must be 100ms or more, such as 30s")
		}
		if config.Database, err = postgres.ParseURL(*url); err != nil {
			return err
		}
		if config.Definitions, err = d.readDefinitions(cmd.Context(), paths); err != nil {
			return err
		}
		if remove {
			return d.removeSync(cmd, config)
		}
		return d.sync(cmd, config)
	}
	return cmd
}

func (d *dictApp) connectSync(config *postgres.Config) (err error) {
	config.Client, err = d.connect()
	config.Conn, config.Timeout = d.conn, d.timeout
	return err
}

func (d *dictApp) sync(cmd *cobra.Command, config postgres.Config) (err error) {
	if err := d.connectSync(&config); err != nil {
		return err
	}
	if config.Log, err = newLogger("info"); err != nil {
		return err
	}
	progress := d.progress().Stages()
	defer progress.Clear()
	config.Progress = func(id wire.DictionaryID, done, total int) {
		if d.progress().Bars {
			progress.Show(id.String(), done, total)
		}
	}
	passes := []postgres.Comparison{}
	compared := map[wire.DictionaryID]bool{}
	config.Compared = func(c postgres.Comparison) {
		progress.Clear()
		if config.Once {
			passes = append(passes, c)
		} else if !compared[c.DictionaryID] || c.Changed+c.Deleted > 0 {
			config.Log.Info().Stringer("dictionary", c.DictionaryID).Msg(comparisonText(c))
		}
		compared[c.DictionaryID] = true
	}
	if err := postgres.Sync(cmd.Context(), config); err != nil || !config.Once {
		return err
	}
	return d.concludeOnce(cmd, passes)
}

func comparisonText(c postgres.Comparison) string {
	text := fmt.Sprintf("%s: %s changed, %s deleted", countOf(c.Rows, "row"), countText(c.Changed), countText(c.Deleted))
	if c.RefusedCount > 0 {
		text += ", " + countText(c.RefusedCount) + " refused"
	}
	if c.WithheldDeletes > 0 {
		text += ", " + countOf(c.WithheldDeletes, "deletion") + " withheld"
	}
	return text
}

// concludeOnce returns when Valkey has the changes, and fails unless the dictionaries now equal their sources.
func (d *dictApp) concludeOnce(cmd *cobra.Command, passes []postgres.Comparison) error {
	err := d.show(cmd, passes, func(out io.Writer) error {
		t := term.NewTable(out)
		for _, c := range passes {
			t.Row(c.DictionaryID, comparisonText(c))
		}
		return t.Flush()
	})
	if err != nil {
		return err
	}
	if _, err := d.awaitProjection(cmd.Context()); err != nil {
		return err
	}
	for _, c := range passes {
		if c.WithheldDeletes > 0 {
			return fmt.Errorf("%s keeps %s that its source lacks; pass --allow-delete %d to delete them",
				c.DictionaryID, countOf(c.WithheldDeletes, "record"), c.WithheldDeletes)
		}
		if c.RefusedCount > 0 {
			return fmt.Errorf("%s refused %s", c.DictionaryID, countOf(c.RefusedCount, "row"))
		}
	}
	return nil
}

func (d *dictApp) removeSync(cmd *cobra.Command, config postgres.Config) error {
	removed, err := postgres.Remove(cmd.Context(), config)
	if err != nil {
		return err
	}
	if err := d.forgetSync(cmd.Context(), config, removed); err != nil {
		cmd.PrintErrln("rp-dag: the worker was not told, and will miss this sync until you run this again:", term.Printable(err.Error()))
	}
	found := map[bool]string{true: "dropped", false: "not there"}
	return d.showLine(cmd, removed, "%s: slot %s, publication %s", removed.Name, found[removed.Slot], found[removed.Publication])
}

func (d *dictApp) forgetSync(ctx context.Context, config postgres.Config, removed postgres.Removed) error {
	if err := d.connectSync(&config); err != nil {
		return err
	}
	return postgres.Forget(ctx, config, removed)
}
