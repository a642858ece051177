package main

import (
	"context"
	"io"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
)

func newDictCommand(a *app) *cobra.Command {
	d := &dictApp{app: a}
	cmd := group("dict", "Dictionaries and their projections",
		d.defineCommand(), d.importCommand(), d.exportCommand(), d.listCommand(), d.getCommand(), d.missesCommand(),
		d.backfillCommand(), d.verifyCommand(), d.statusCommand(), d.dropCommand())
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
		all, _ := d.dictionaries(cmd.Context(), d.bundle, "")
		return dictNames(all), cobra.ShellCompDirectiveNoFileComp
	}
	return cmd
}

func (d *dictApp) find(ctx context.Context, arg string) (dictTarget, error) {
	bundle, name, qualified := strings.Cut(arg, "/")
	if !qualified {
		bundle, name = d.bundle, arg
	}
	if !wire.IsName(name) || qualified && !wire.IsName(bundle) {
		return dictTarget{}, wire.Errorf(wire.BadRequest, "%q is not a dictionary's name; write bundle/name", arg)
	}
	if d.bundle != "" && d.bundle != bundle {
		return dictTarget{}, wire.Errorf(wire.BadRequest, "%s is not in --bundle %s", arg, d.bundle)
	}
	found, err := d.dictionaries(ctx, bundle, name)
	switch {
	case err != nil:
		return dictTarget{}, err
	case len(found) == 0:
		return dictTarget{}, wire.Errorf(wire.NotFound, "no dictionary %s; 'rp-dag dict list' shows those that are defined", strings.TrimPrefix(bundle+"/"+name, "/"))
	case len(found) > 1:
		return dictTarget{}, wire.Errorf(wire.BadRequest, "several bundles have %s; write %s", name, english.WordSeries(dictNames(found), "or"))
	}
	c, err := d.connect()
	return dictTarget{found[0], dictID(found[0].Definition), c}, err
}

func (d *dictApp) dictionaries(ctx context.Context, bundle, name string) ([]wire.Dictionary, error) {
	for all := []wire.Dictionary{}; ; {
		page, err := ask(ctx, d.app, wire.ListDictionaries, wire.ListDictionariesRequest{
			Paging: wire.Paging{Offset: len(all)}, Bundle: bundle, Dictionary: name,
		})
		if all = append(all, page.Items...); err != nil || len(page.Items) == 0 || len(all) >= page.TotalCount {
			return all, err
		}
	}
}

func dictID(definition wire.Definition) wire.DictionaryID {
	return wire.DictionaryID{Bundle: definition.Bundle, Dictionary: definition.Name}
}

func dictNames(dictionaries []wire.Dictionary) (names []string) {
	for _, dictionary := range dictionaries {
		names = append(names, dictID(dictionary.Definition).String())
	}
	return names
}

// openDictFile opens a file, or standard input for "-".
func openDictFile(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, wire.Errorf(wire.BadRequest, "%v", err)
	}
	return file, nil
}

// progress draws a bar on standard error, if that is a terminal. A total of -1 is unknown.
func (d *dictApp) progress(label string, total int64, options ...progressbar.Option) *progressbar.ProgressBar {
	var out io.Writer = os.Stderr
	visible := !d.json && term.IsTerminal(int(os.Stderr.Fd()))
	if !visible {
		out = io.Discard
	}
	if total == 0 {
		total = -1
	}
	return progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(out), progressbar.OptionSetVisibility(visible), progressbar.OptionSetDescription(label),
		progressbar.OptionShowCount(), progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish())...)
}
