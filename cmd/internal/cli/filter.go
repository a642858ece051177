package cli

import (
	"encoding/json"

	"github.com/rp-dag/rp-dag/internal/query/filter"
)

// filterOf joins the conditions of flags with the text of --filter. It is nil if there is neither.
func filterOf(conditions []json.RawMessage, rawFilter string) (json.RawMessage, error) {
	if rawFilter == "" {
		return filter.And(conditions...), nil
	}
	if !json.Valid([]byte(rawFilter)) {
		return nil, usageErrorf(`--filter must be JSON, such as '{"id":{"startsWith":"order"}}'`)
	}
	return filter.And(append(conditions, json.RawMessage(rawFilter))...), nil
}
