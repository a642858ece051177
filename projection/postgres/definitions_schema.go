package postgres

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A property is the part of JSON Schema that a column needs.
type property struct {
	Type         types     `json:"type,omitempty"`
	Description  string    `json:"description,omitempty"`
	Enum         []*string `json:"enum,omitempty"`
	Items        *property `json:"items,omitempty"`
	Localized    bool      `json:"x-localized,omitempty"`
	References   string    `json:"x-references,omitempty"`
	ResolveLabel bool      `json:"x-resolve-label,omitempty"`
}

type types []string

func (t types) MarshalJSON() ([]byte, error) {
	if len(t) == 1 {
		return json.Marshal(t[0])
	}
	return json.Marshal([]string(t))
}

// schemaOf requires only the key and the label, so that dropping another column stops no row.
func (w *drafter) schemaOf(d *draft) (json.RawMessage, error) {
	var fields, required []string
	properties := []byte("{")
	only := d.definition.Source.Columns
	for _, c := range d.columns {
		field := d.fieldOf(c)
		if slices.Contains(fields, field) || len(only) > 0 && !slices.Contains(only, c.Name) {
			continue
		}
		encoded, err := wire.Encode(w.propertyOf(d, c))
		if err != nil {
			return nil, err
		}
		if len(fields) > 0 {
			properties = append(properties, ',')
		}
		fields = append(fields, field)
		properties = fmt.Appendf(wire.AppendJSONString(properties, field), ":%s", encoded)
		if d.isKey(c) || field == d.definition.LabelField {
			required = append(required, field)
		}
	}
	return wire.Encode(struct {
		Type       string          `json:"type"`
		Required   []string        `json:"required"`
		Properties json.RawMessage `json:"properties"`
	}{"object", required, append(properties, '}')})
}

func (w *drafter) propertyOf(d *draft, c tableColumn) property {
	if d.localized[c.Name] != "" {
		return property{Type: types{"string", "null"}, Localized: true}
	}
	// Any element of an array may be null.
	p := valueProperty(c, c.IsArray || !c.NotNull)
	if c.IsArray {
		p = property{Type: types{"array"}, Items: new(p)}
		if !c.NotNull {
			p.Type = append(p.Type, "null")
		}
		if c.IsNested {
			p.Items = nil
		}
	}
	p.Description = c.Comment
	if target := w.find(c.References); target != nil && d.definition.Projection {
		p.References, p.ResolveLabel = target.definition.Name, true
		if !slices.Equal(target.definition.Source.Key, []string{c.ReferencedColumn}) {
			p.References += "." + c.ReferencedColumn
		}
	}
	return p
}

func valueProperty(c tableColumn, nullable bool) (p property) {
	if c.jsonType() == "" {
		return p
	}
	p.Type = types{c.jsonType()}
	for _, label := range c.Enum {
		p.Enum = append(p.Enum, &label)
	}
	if nullable {
		p.Type = append(p.Type, "null")
	}
	if nullable && len(p.Enum) > 0 {
		p.Enum = append(p.Enum, nil)
	}
	return p
}
