package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// triggerFields are the controls of the trigger form, by the names that the wire gives them.
var triggerFields = []struct {
	name, label string
	show        func(wire.Trigger) string
	multiline   bool
}{
	{"name", "Name", func(t wire.Trigger) string { return t.Name }, false},
	{"topic", "Topic", func(t wire.Trigger) string { return t.Topic }, false},
	{"schedule", "Schedule", func(t wire.Trigger) string { return t.Schedule }, false},
	{"timeZone", "Time zone", func(t wire.Trigger) string { return t.TimeZone }, false},
	{"when", "Condition", func(t wire.Trigger) string { return t.When }, true},
	{"script", "Workflow", func(t wire.Trigger) string { return t.Script }, false},
	{"params", "Parameters", func(t wire.Trigger) string { return indented(t.Params) }, true},
	{"durable", "Durable", func(t wire.Trigger) string { return textIf(t.Durable, "on") }, false},
	{"concurrency", "Concurrency", func(t wire.Trigger) string { return textIf(t.Concurrency != 0, strconv.Itoa(t.Concurrency)) }, false},
}

func indented(params json.RawMessage) string {
	var out bytes.Buffer
	_ = json.Indent(&out, params, "", "  ") // Stored params are valid, or absent.
	return out.String()
}

// fieldTexts is the text of each of the triggerFields.
type fieldTexts map[string]string

// textsOf gives a trigger's fields as a browser sends them back if nobody touches them.
func textsOf(t wire.Trigger) fieldTexts {
	return collectTexts(func(i int) string { return triggerFields[i].show(t) })
}

func readTexts(r *request, prefix string) fieldTexts {
	return collectTexts(func(i int) string { return r.get(prefix + triggerFields[i].name) })
}

var (
	evenLineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x00", "\uFFFD")
	dropLineBreaks = strings.NewReplacer("\n", "")
)

func collectTexts(text func(field int) string) fieldTexts {
	texts := fieldTexts{}
	for i, field := range triggerFields {
		value := evenLineBreaks.Replace(text(i))
		if !field.multiline {
			value = dropLineBreaks.Replace(value)
		}
		texts[field.name] = strings.TrimSpace(value)
	}
	return texts
}

// same reports whether a field means the same in both. Parameters may be spaced and ordered anew.
func (t fieldTexts) same(other fieldTexts, name string) bool {
	a, b := []byte(t[name]), []byte(other[name])
	return bytes.Equal(a, b) || name == "params" && json.Valid(a) && json.Valid(b) && wire.SameJSON(a, b)
}

// trigger reads the texts. Its error is a bad_request for one that is not of its field's type.
func (t fieldTexts) trigger() (wire.Trigger, error) {
	read := wire.Trigger{
		Name: t["name"], Topic: t["topic"], Script: t["script"],
		Durability: wire.Durability{Durable: t["durable"] != "", When: t["when"], Schedule: t["schedule"], TimeZone: t["timeZone"]},
	}
	var err error
	if read.Concurrency, err = strconv.Atoi(cmp.Or(t["concurrency"], "0")); err != nil {
		return read, wire.Errorf(wire.BadRequest, "the concurrency must be a whole number, not %q", t["concurrency"])
	}
	if t["params"] == "" {
		return read, nil
	}
	if err := wire.Decode([]byte(t["params"]), &map[string]json.RawMessage{}); err != nil {
		return read, wire.Errorf(wire.BadRequest, `the parameters must be a JSON object, such as {"currency": "EUR"} (%v)`, err)
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, []byte(t["params"]))
	read.Params = compact.Bytes()
	return read, err
}
