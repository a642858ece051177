// Package triggerfile reads and writes triggers as a YAML or JSON file, and works out the commands
// that make the stored triggers equal to such a file.
package triggerfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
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
	// NamesEnabled and NamesDurable are false if the file leaves that field to whoever operates the trigger.
	NamesEnabled, NamesDurable bool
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
	ID, Name, Topic, Script, Params, Enabled       json.RawMessage
	Durable, When, Schedule, TimeZone, Concurrency json.RawMessage
	// What a listing adds is passed over, so that its items will do as a file.
	Revision, CreatedAt, UpdatedAt, UnknownScript    json.RawMessage
	ActiveSince, NextTimes, Waiting, Failed, Problem json.RawMessage
}

func declare(item yamlfile.Item) (d Declaration, faults []error) {
	d.Line = item.Line
	var written asWritten
	if err := item.Decode(&written); err != nil {
		return d, []error{err}
	}
	r := &fieldReader{item: item}
	required := func(field string) func(string) error {
		return func(text string) error { return triggers.CheckField(field, text) }
	}
	d.ID = r.optionalText("id", written.ID, required("id"))
	d.Name = r.text("name", written.Name, required("name"))
	d.Schedule = r.optionalText("schedule", written.Schedule, func(text string) error {
		return triggers.CheckDurability(wire.Durability{Schedule: text})
	})
	d.TimeZone = r.optionalText("timeZone", written.TimeZone, func(text string) error {
		if d.Schedule == "" {
			return triggers.ErrZoneWithoutSchedule
		}
		return triggers.CheckDurability(wire.Durability{TimeZone: text})
	})
	d.Topic = r.text("topic", written.Topic, func(text string) error {
		return cmp.Or(triggers.CheckEither(text, d.Schedule), triggers.CheckNoSchedule(text))
	})
	d.When = r.optionalText("when", written.When, func(text string) error {
		return triggers.CheckDurability(wire.Durability{When: text})
	})
	d.Script = r.text("script", written.Script, required("script"))
	r.optionalText("concurrency", written.Concurrency, func(text string) (err error) {
		if d.Concurrency, err = strconv.Atoi(text); err != nil {
			return errors.New(`field "concurrency" must be a whole number`)
		}
		return triggers.CheckDurability(wire.Durability{Concurrency: d.Concurrency})
	})
	if params := gjson.ParseBytes(written.Params); params.IsObject() {
		d.Params = written.Params
	} else if params.Type != gjson.Null {
		r.fault("params", errors.New(`field "params" must be an object`))
	}
	d.NamesEnabled, d.NamesDurable = written.Enabled != nil, written.Durable != nil || d.Implied()
	d.Enabled, d.Durable = r.truth("enabled", written.Enabled, true), r.truth("durable", written.Durable, d.Implied())
	if d.Implied() && !d.Durable {
		r.fault("durable", triggers.ErrAlwaysDurable)
	}
	return d, r.faults
}

// A fieldReader reads the fields of one trigger, and gathers their faults.
type fieldReader struct {
	item   yamlfile.Item
	faults []error
}

func (r *fieldReader) fault(field string, err error) {
	if err != nil {
		r.faults = append(r.faults, r.item.Errorf(field, "%v", err))
	}
}

func (r *fieldReader) text(field string, raw json.RawMessage, check func(string) error) string {
	value := gjson.ParseBytes(raw)
	// YAML makes a number of 42, and whoever wrote it meant the text.
	text := value.Str
	if value.Type != gjson.String && value.Type != gjson.Null {
		text = value.Raw
	}
	if value.Type == gjson.JSON {
		r.fault(field, fmt.Errorf("field %q must be text", field))
	} else {
		r.fault(field, check(text))
	}
	return text
}

func (r *fieldReader) optionalText(field string, raw json.RawMessage, check func(string) error) string {
	return r.text(field, raw, func(text string) error {
		if text == "" {
			return nil
		}
		return check(text)
	})
}

func (r *fieldReader) truth(field string, raw json.RawMessage, otherwise bool) bool {
	switch strings.ToLower(strings.Trim(string(raw), `"`)) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	if raw != nil {
		r.fault(field, fmt.Errorf("field %q must be true or false, not %s", field, wire.Clip(string(raw), 40)))
	}
	return otherwise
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
	ID          string          `json:"id"`
	Name        string          `json:"name"`
	Topic       string          `json:"topic,omitempty"`
	Schedule    string          `json:"schedule,omitempty"`
	TimeZone    string          `json:"timeZone,omitempty"`
	When        string          `json:"when,omitempty"`
	Script      string          `json:"script"`
	Params      json.RawMessage `json:"params,omitempty"`
	Concurrency int             `json:"concurrency,omitempty"`
	Durable     bool            `json:"durable"`
	Enabled     bool            `json:"enabled"`
}

// Export leaves out revisions and times and sorts by id, so that equal sets give equal files.
func Export(stored []wire.Trigger) File {
	file := File{Triggers: make([]exported, len(stored))}
	for i, t := range stored {
		file.Triggers[i] = exported{t.ID, t.Name, t.Topic, t.Schedule, t.TimeZone, t.When, t.Script, t.Params, t.Concurrency, t.Durable, t.Enabled}
	}
	slices.SortFunc(file.Triggers, func(a, b exported) int { return cmp.Compare(a.ID, b.ID) })
	return file
}
