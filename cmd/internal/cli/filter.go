package cli

import (
	"encoding/json"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A condition is {"field":{"op":value}}, or AND or OR over a list of conditions.
type condition map[string]any

func where(field, op string, value any) condition { return condition{field: map[string]any{op: value}} }

// filterOf joins the conditions of flags with the text of --filter. It is nil if there is neither.
func filterOf(all []any, rawFilter string) (json.RawMessage, error) {
	if rawFilter != "" {
		if !json.Valid([]byte(rawFilter)) {
			return nil, usageErrorf(`--filter must be JSON, such as '{"id":{"startsWith":"order"}}'`)
		}
		all = append(all, json.RawMessage(rawFilter))
	}
	switch len(all) {
	case 0:
		return nil, nil
	case 1:
		return wire.Encode(all[0])
	}
	return wire.Encode(condition{"AND": all})
}
