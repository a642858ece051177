package wire

import "encoding/json"

// Runs and rows are JSON already, and encoding/json would scan each of them again.

func encodeTree(t *Tree) ([]byte, error) {
	return splice(struct {
		*Tree
		Rows []Row `json:"rows,omitempty"`
	}{Tree: t}, "rows", t.Rows)
}

func encodeRuns(p *Page[Run]) ([]byte, error) {
	return splice(struct {
		*Page[Run]
		Items []Run `json:"items,omitempty"`
	}{Page: p}, "items", p.Items)
}

// splice encodes an object that is not empty, and adds the items to it as an array.
func splice[T json.Marshaler](object any, name string, items []T) ([]byte, error) {
	encoded, err := Encode(object)
	if err != nil {
		return nil, err
	}
	encoded = append(encoded[:len(encoded)-1], `,"`+name+`":[`...)
	for i := range items {
		item, err := items[i].MarshalJSON()
		if err != nil {
			return nil, err
		}
		if i > 0 {
			encoded = append(encoded, ',')
		}
		encoded = append(encoded, item...)
	}
	return append(encoded, "]}"...), nil
}
