package projection

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// A document is a stored record split into its top-level members. One is reused for many records.
type document struct {
	members []member
	values  []string
}

// A member is a name and its value. It spans data[start:end].
type member struct {
	name, value string
	start, end  int
}

// eachMember relies on the object having no white space.
func eachMember(object string, visit func(member)) {
	start := len("{")
	gjson.Parse(object).ForEach(func(name, value gjson.Result) bool {
		end := start + len(name.Raw) + len(":") + len(value.Raw)
		visit(member{name.Str, value.Raw, start, end})
		start = end + len(",")
		return true
	})
}

func (doc *document) parse(data string) {
	doc.members = doc.members[:0]
	eachMember(data, func(m member) { doc.members = append(doc.members, m) })
}

func (doc *document) get(name string) string {
	for i := range doc.members {
		if doc.members[i].name == name {
			return doc.members[i].value
		}
	}
	return ""
}

// memberOf returns the JSON of an object's member, or "".
func memberOf(object, name string) (found string) {
	if !strings.HasPrefix(object, "{") {
		return ""
	}
	gjson.Parse(object).ForEach(func(key, value gjson.Result) bool {
		if key.Str == name {
			found = value.Raw
		}
		return found == ""
	})
	return found
}

// referred returns the values of a reference, valid until the next call, and whether an array holds
// them. An element that refers to nothing is "".
func (doc *document) referred(ref *dictschema.Reference) (values []string, many bool) {
	doc.values = doc.values[:0]
	many = doc.collect(doc.get(ref.Steps[0]), ref.Steps[1:])
	return doc.values, many
}

func (doc *document) collect(value string, steps []string) (many bool) {
	switch {
	case strings.HasPrefix(value, "["):
		gjson.Parse(value).ForEach(func(_, item gjson.Result) bool {
			doc.collect(item.Raw, steps)
			return true
		})
		return true
	case len(steps) > 0:
		return doc.collect(memberOf(value, steps[0]), steps[1:])
	default:
		doc.values = append(doc.values, dictschema.KeyOf(gjson.Parse(value)))
		return false
	}
}

// entries returns the sorted index entries that a record of d should have.
func (d *dictionary) entries(doc *document, data string) []entry {
	if len(d.Links)+len(d.Lookups) == 0 {
		return nil
	}
	doc.parse(data)
	entries := make([]entry, 0, len(d.Links)+len(d.Lookups))
	for i, index := range d.Links {
		ref := d.schema.References[i]
		values, _ := doc.referred(ref)
		for _, value := range values {
			if value != "" {
				entries = append(entries, entry{index, ref.Dictionary, value})
			}
		}
	}
	for _, l := range d.Lookups {
		if value := dictschema.KeyOf(gjson.Parse(doc.get(l.Field))); value != "" {
			entries = append(entries, entry{index: l.Index, value: value})
		}
	}
	slices.SortFunc(entries, compareEntries)
	return slices.Compact(entries)
}
