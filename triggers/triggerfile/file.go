// Package triggerfile reads and writes triggers as a YAML or JSON file, and works out the commands
// that make the stored triggers equal to such a file.
package triggerfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/yamlfile"
	"github.com/rp-dag/rp-dag/triggers"
)

// A Declaration is one trigger of a file. One without an ID stands for the stored trigger of its name.
type Declaration struct {
	wire.Trigger
	Line int
}

// Read returns the triggers of a file: a list under "triggers", a bare list, or one to a document.
// The error joins every fault that it finds, each with its line.
func Read(r io.Reader) ([]Declaration, error) {
	documents, err := yamlfile.Read(r)
	if err != nil {
		return nil, err
	}
	// A file that a failed script left empty must not prune everything.
	if len(documents) == 0 {
		return nil, wire.Errorf(wire.BadRequest, "the file is empty; write 'triggers: []' to declare that there are none")
	}
	var declared []Declaration
	var faults []error
	for _, document := range documents {
		items, err := unwrap(document)
		faults = append(faults, err)
		for _, item := range items {
			d, itemFaults := declare(item)
			declared, faults = append(declared, d), append(faults, itemFaults...)
		}
	}
	return declared, errors.Join(append(faults, repeats(declared)...)...)
}

func unwrap(document yamlfile.Item) ([]yamlfile.Item, error) {
	for name := range gjson.ParseBytes(document.JSON).Map() {
		if strings.EqualFold(name, "triggers") {
			if err := document.Decode(&struct{ Triggers json.RawMessage }{}); err != nil {
				return nil, err
			}
			return document.List(name)
		}
	}
	return []yamlfile.Item{document}, nil
}

// asWritten is a trigger before its values are read.
type asWritten struct {
	ID, Name, Topic, Script, Params, Enabled json.RawMessage
	// What a listing adds is passed over, so that its items will do as a file.
	Revision, CreatedAt, UpdatedAt, UnknownScript json.RawMessage
}

func declare(item yamlfile.Item) (d Declaration, faults []error) {
	d.Line = item.Line
	var written asWritten
	if err := item.Decode(&written); err != nil {
		return d, []error{err}
	}
	text := func(field string, raw json.RawMessage) string {
		value := gjson.ParseBytes(raw)
		// YAML makes a number of 42, and whoever wrote it meant the text.
		text := value.Str
		if value.Type != gjson.String && value.Type != gjson.Null {
			text = value.Raw
		}
		if value.Type == gjson.JSON {
			faults = append(faults, item.Errorf(field, "field %q must be text", field))
		} else if err := triggers.CheckField(field, text); err != nil && (field != "id" || text != "") {
			faults = append(faults, item.Errorf(field, "%v", err))
		}
		return text
	}
	d.ID, d.Name = text("id", written.ID), text("name", written.Name)
	d.Topic, d.Script = text("topic", written.Topic), text("script", written.Script)

	if params := gjson.ParseBytes(written.Params); params.IsObject() {
		d.Params = written.Params
	} else if params.Type != gjson.Null {
		faults = append(faults, item.Errorf("params", `field "params" must be an object`))
	}
	switch strings.ToLower(strings.Trim(cmp.Or(string(written.Enabled), "true"), `"`)) {
	case "true", "yes", "on":
		d.Enabled = true
	case "false", "no", "off":
	default:
		faults = append(faults, item.Errorf("enabled", `field "enabled" must be true or false, not %s`, wire.Clip(string(written.Enabled), 40)))
	}
	return d, faults
}

// repeats finds the declarations that stand for the same trigger as an earlier one.
func repeats(declared []Declaration) (faults []error) {
	lines := map[[2]string]int{}
	for _, d := range declared {
		key := [2]string{"id", d.ID}
		if d.ID == "" {
			key = [2]string{"name", d.Name}
		}
		if first, seen := lines[key]; seen && key[1] != "" {
			faults = append(faults, wire.Errorf(wire.BadRequest, "line %d: the %s %q is already used on line %d; give each trigger its own id", d.Line, key[0], key[1], first))
		} else {
			lines[key] = d.Line
		}
	}
	return faults
}

// A File is triggers as they are exported.
type File struct {
	Triggers []exported `json:"triggers"`
}

type exported struct {
	ID      string          `json:"id"`
	Name    string          `json:"name"`
	Topic   string          `json:"topic"`
	Script  string          `json:"script"`
	Params  json.RawMessage `json:"params,omitempty"`
	Enabled bool            `json:"enabled"`
}

// Export leaves out revisions and times and sorts by id, so that equal sets give equal files.
func Export(stored []wire.Trigger) File {
	file := File{Triggers: make([]exported, len(stored))}
	for i, t := range stored {
		file.Triggers[i] = exported{t.ID, t.Name, t.Topic, t.Script, t.Params, t.Enabled}
	}
	slices.SortFunc(file.Triggers, func(a, b exported) int { return cmp.Compare(a.ID, b.ID) })
	return file
}
