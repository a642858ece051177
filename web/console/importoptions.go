package console

import (
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictfile"
)

// A readOption is a box of the import's form. It has the name of its flag, which the importer's messages use.
type readOption struct{ Flag, Label, Example, Value string }

var readOptions = []readOption{
	{Flag: "key", Label: "Key columns", Example: "country, code"},
	{Flag: "skip-column", Label: "Leave out", Example: "notes, author"},
	{Flag: "locale-column", Label: "Locale", Example: "locale"},
	{Flag: "version-column", Label: "Version", Example: "_version"},
	{Flag: "sheet", Label: "Sheet", Example: "Sheet1"},
	{Flag: "path", Label: "Array in JSON", Example: "data.countries"},
	{Flag: "encoding", Label: "Encoding", Example: "windows-1251"},
	{Flag: "separator", Label: "Separator", Example: "; or tab"},
	{Flag: "decimal", Label: "Decimal mark", Example: ". or ,"},
	{Flag: "date-format", Label: "Dates", Example: "DD.MM.YYYY"},
	{Flag: "time-zone", Label: "Time zone", Example: "Europe/Oslo"},
	{Flag: "null", Label: "Text for no value", Example: "#N/A"},
}

// An importForm is how a file is to be imported. It lives in the URL.
type importForm struct {
	Mode                  string
	Prune, IgnoreVersions bool
	Options               []readOption
	HasOptions            bool
}

func readImportForm(r *request) importForm {
	f := importForm{Mode: r.get("mode"), Prune: r.get("prune") != "", IgnoreVersions: r.get("ignore-versions") != ""}
	for _, option := range readOptions {
		option.Value = strings.TrimSpace(r.get(option.Flag))
		f.Options, f.HasOptions = append(f.Options, option), f.HasOptions || option.Value != ""
	}
	return f
}

var importModes = map[string]dictfile.Mode{"": dictfile.Guarded, "merge": dictfile.Merge, "replace": dictfile.Replace}

// importPatience bounds each wait of an import for the worker.
const importPatience = 30 * time.Second

func (f importForm) options() (o dictfile.ImportOptions, err error) {
	typed := map[string]string{}
	for _, option := range f.Options {
		typed[option.Flag] = option.Value
	}
	mode, known := importModes[f.Mode]
	o = dictfile.ImportOptions{Mode: mode, Prune: f.Prune, IgnoreVersions: f.IgnoreVersions, Timeout: importPatience}
	o.ReadOptions = dictfile.ReadOptions{
		Keys: commaList(typed["key"]), Skip: commaList(typed["skip-column"]), LocaleColumn: typed["locale-column"], Version: typed["version-column"],
		Sheet: typed["sheet"], Path: typed["path"], Encoding: typed["encoding"], DateFormat: typed["date-format"], Null: typed["null"],
	}
	if !known {
		return o, wire.Errorf(wire.BadRequest, "the mode is merge or replace, not %q", f.Mode)
	}
	if err := o.SetNotation(typed["separator"], typed["decimal"], typed["time-zone"]); err != nil {
		return o, wire.Errorf(wire.BadRequest, "%v", err)
	}
	return o, nil
}

func commaList(text string) (names []string) {
	for name := range strings.SplitSeq(text, ",") {
		if name = strings.TrimSpace(name); name != "" {
			names = append(names, name)
		}
	}
	return names
}
