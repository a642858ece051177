package yamlfile

import (
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"
)

// Errorf returns a bad_request that names the line of one of the item's fields.
func (item Item) Errorf(field, format string, args ...any) error {
	return errorAt(child(item.node, field), format, args...)
}

// List returns the objects that one of the item's fields lists.
func (item Item) List(field string) ([]Item, error) {
	list := resolved(child(item.node, field))
	if list.Kind != yaml.SequenceNode {
		return nil, item.Errorf(field, "field %q must be a list, such as []", field)
	}
	values := gjson.GetBytes(item.JSON, gjson.Escape(field)).Array()
	items := make([]Item, len(values))
	for i, node := range list.Content {
		if !values[i].IsObject() {
			return nil, errorAt(node, "each member of %q must be an object with fields", field)
		}
		items[i] = Item{JSON: []byte(values[i].Raw), Line: node.Line, node: node}
	}
	return items, nil
}
