package cli

import (
	"context"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

func newDictCommand(a *app) *cobra.Command {
	d := &dictApp{app: a}
	cmd := group("dict", "Dictionaries and their projections",
		d.defineCommand(), d.importCommand(), d.exportCommand(), d.listCommand(), d.getCommand(), d.missesCommand(),
		d.misfitsCommand(), d.historyCommand(), d.revertCommand(), d.initCommand(), d.syncCommand(),
		d.backfillCommand(), d.verifyCommand(), d.statusCommand(), d.takeOverCommand(), d.dropCommand())
	cmd.Long = `Dictionaries are reference data that the worker writes to Valkey, once per locale, with the labels
of their foreign keys. Name one as bundle/name, or by its name alone if only one bundle has it.`
	cmd.Example = `  rp-dag dict define -f space.yaml
  rp-dag dict import space/spacecraft spacecraft.csv
  rp-dag dict get spacecraft ISS --locale en`
	cmd.PersistentFlags().StringVarP(&d.bundle, "bundle", "b", "", "the bundle, if it is not given as bundle/name")
	return cmd
}

// dictApp is what the dict commands share.
type dictApp struct {
	*app
	bundle string
}

// A dictTarget is the dictionary that a command's first argument names.
type dictTarget struct {
	wire.Dictionary
	id     wire.DictionaryID
	client *client.Client
}

// onDictionary makes cmd look up its first argument, and run with the others.
func (d *dictApp) onDictionary(cmd *cobra.Command, run func(cmd *cobra.Command, t dictTarget, args []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := d.find(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return run(cmd, t, args[1:])
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if len(args) > 0 || flagsFromEnvironment(cmd) != nil {
			return nil, cobra.ShellCompDirectiveDefault
		}
		all, _ := d.dictionaries(cmd.Context(), listWindow{}, d.bundle, "")
		return dictNames(all.Items), cobra.ShellCompDirectiveNoFileComp
	}
	return cmd
}

func (d *dictApp) find(ctx context.Context, arg string) (dictTarget, error) {
	bundle, name, qualified := strings.Cut(arg, "/")
	if !qualified {
		bundle, name = d.bundle, arg
	}
	if !wire.IsName(name) || qualified && !wire.IsName(bundle) {
		return dictTarget{}, usageErrorf("%q is not a dictionary's name; write bundle/name", arg)
	}
	if d.bundle != "" && d.bundle != bundle {
		return dictTarget{}, usageErrorf("%s is not in --bundle %s", arg, d.bundle)
	}
	page, err := d.dictionaries(ctx, listWindow{}, bundle, name)
	found := page.Items
	switch {
	case err != nil:
		return dictTarget{}, err
	case len(found) == 0:
		return dictTarget{}, wire.Errorf(wire.NotFound, "no dictionary %s; 'rp-dag dict list' shows those that are defined", strings.TrimPrefix(bundle+"/"+name, "/"))
	case len(found) > 1:
		return dictTarget{}, usageErrorf("several bundles have %s; write %s", name, english.WordSeries(dictNames(found), "or"))
	}
	c, err := d.connect()
	return dictTarget{found[0], found[0].ID(), c}, err
}

func (d *dictApp) dictionaries(ctx context.Context, window listWindow, bundle, name string) (wire.Page[wire.Dictionary], error) {
	id := func(dictionary wire.Dictionary) string { return dictionary.ID().String() }
	return fetchWindow(window, id, func(paging wire.Paging) (wire.Page[wire.Dictionary], error) {
		return ask(ctx, d.app, wire.ListDictionaries, wire.ListDictionariesRequest{Paging: paging, Bundle: bundle, Dictionary: name})
	})
}

func dictNames(dictionaries []wire.Dictionary) (names []string) {
	for _, dictionary := range dictionaries {
		names = append(names, dictionary.ID().String())
	}
	return names
}
