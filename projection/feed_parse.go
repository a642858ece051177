package projection

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A changeList is a dag.dict.records message. Its strings point into the message.
type changeList struct {
	bundle, dictionary string
	changeID           string
	by                 wire.Attribution
	changes            []change
	// refusal is why the whole message is refused.
	refusal error

	// The rest is the result of checking the changes against a dictionary.
	checkedFor *dictionary
	// accepted is sorted by key, and otherwise in the order of the message.
	accepted []acceptedChange
	failed   []wire.Failure
}

type change struct {
	key, data string
	ifStored  string
	version   *int64
	delete    bool
	fault     error
}

// An acceptedChange has no data if it deletes.
type acceptedChange struct {
	key string
	record
	ifStored string
}

// overtakenBy reports whether the change was made for other data than is stored now, and would alter that.
func (c acceptedChange) overtakenBy(stored record) bool {
	if c.ifStored == "" || stored.damaged || c.data == stored.data {
		return false
	}
	return c.ifStored != wire.Fingerprint([]byte(stored.data))
}

// parseChanges reads the message by hand, so that records are neither copied nor decoded twice, and
// a fault in one change is not a fault of the message.
func parseChanges(body []byte) *changeList {
	list := &changeList{}
	message := gjson.Parse(text(body))
	wellFormed, hasChanges := gjson.ValidBytes(body) && message.IsObject(), false
	if wellFormed {
		message.ForEach(func(name, value gjson.Result) bool {
			switch field := list.textField(name.Str); {
			case field != nil && (value.Type == gjson.String || value.Type == gjson.Null):
				*field = value.Str
			case name.Str == "changes" && value.IsArray() && !hasChanges:
				hasChanges = true
				value.ForEach(func(_, item gjson.Result) bool {
					list.changes = append(list.changes, parseChange(item))
					return true
				})
			case name.Str != "requestId":
				wellFormed = false
			}
			return wellFormed
		})
	}
	if !wellFormed || !hasChanges {
		return &changeList{refusal: explainEnvelope(body)}
	}
	if err := cmp.Or(list.by.Check(), checkChangeID(list.changeID)); err != nil {
		return &changeList{refusal: err}
	}
	return list
}

func checkChangeID(id string) error {
	if id != "" && wire.CheckRequestID(id) != nil {
		return wire.Errorf(wire.BadRequest, "changeId must be 1 to 128 characters of A-Za-z0-9_-")
	}
	return nil
}

// textField returns where a member of the message goes, or nil if it is not one of its texts.
func (list *changeList) textField(name string) *string {
	switch name {
	case "bundle":
		return &list.bundle
	case "dictionary":
		return &list.dictionary
	case "changeId":
		return &list.changeID
	case "actor":
		return &list.by.Actor
	case "reason":
		return &list.by.Reason
	}
	return nil
}

func explainEnvelope(body []byte) error {
	if err := wire.Decode(body, &wire.RecordChanges{}); err != nil {
		return err
	}
	return wire.Errorf(wire.BadRequest, `the message needs "bundle", "dictionary" and one array "changes", in these spellings`)
}

func parseChange(item gjson.Result) (c change) {
	if !item.IsObject() {
		return change{fault: errors.New("a change must be a JSON object")}
	}
	item.ForEach(func(name, value gjson.Result) bool {
		if err := c.set(name.Str, value); c.fault == nil {
			c.fault = err
		}
		return true
	})
	switch {
	case c.fault != nil:
	case c.delete && c.data != "":
		c.fault = errors.New(`a change has "data" or "delete", not both`)
	case !c.delete && c.data == "":
		c.fault = errors.New(`a change needs "data" or "delete":true`)
	default:
		c.fault = dictschema.CheckKey(c.key)
	}
	return c
}

func (c *change) set(name string, value gjson.Result) error {
	switch {
	case name != "key" && name != "data" && name != "delete" && name != "version" && name != "ifStored":
		return fmt.Errorf("unknown field %q", name)
	case value.Type == gjson.Null:
	case name == "data":
		c.data = value.Raw
	case name == "key":
		c.key = dictschema.KeyOf(value)
		if value.Type != gjson.String && value.Type != gjson.Number {
			return errors.New(`"key" must be a string`)
		}
	case name == "ifStored":
		c.ifStored = value.Str
		if c.ifStored == "" {
			return errors.New(`"ifStored" must be a record's fingerprint, or "none"`)
		}
	case name == "delete":
		c.delete = value.Type == gjson.True
		if !value.IsBool() {
			return errors.New(`"delete" must be true or false`)
		}
	default:
		version, err := strconv.ParseInt(value.Raw, 10, 64)
		c.version = &version
		if err != nil {
			return fmt.Errorf(`"version" must be a whole number of 64 bits, not %s`, value.Raw)
		}
	}
	return nil
}

// check validates each change and works out its index entries.
func (list *changeList) check(d *dictionary) {
	if list.checkedFor == d {
		return
	}
	list.checkedFor, list.accepted, list.failed = d, make([]acceptedChange, 0, len(list.changes)), []wire.Failure{}
	var doc document
	newestLink := d.newestLink()
	for _, c := range list.changes {
		r, fault := record{stub: stub{version: c.version}, newestLink: newestLink}, c.fault
		if fault == nil && !c.delete {
			r.data, fault = d.schema.Accept(c.data)
			if fault == nil {
				r.entries = d.entries(&doc, r.data)
			}
		}
		if fault == nil {
			list.accepted = append(list.accepted, acceptedChange{key: c.key, record: r, ifStored: c.ifStored})
		} else if len(list.failed) < wire.MaxOutcomeList {
			list.failed = append(list.failed, failure(c.key, fault.Error()))
		}
	}
	sortByKey(list.accepted)
}

// sortByKey keeps the order of the changes to one key.
func sortByKey(changes []acceptedChange) {
	byKey := func(a, b acceptedChange) int { return strings.Compare(a.key, b.key) }
	if !slices.IsSortedFunc(changes, byKey) {
		slices.SortStableFunc(changes, byKey)
	}
}

// failure returns a Failure of bounded size, which outlives the transaction.
func failure(key, reason string) wire.Failure {
	return wire.Failure{
		Key:    strings.Clone(wire.Clip(key, wire.MaxRecordKeyBytes)),
		Reason: strings.Clone(wire.Clip(reason, 300)),
	}
}

func (list *changeList) weight() int {
	weight := len(list.changes)
	for _, c := range list.accepted {
		weight += len(c.entries)
	}
	return weight
}
