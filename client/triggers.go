package client

import (
	"context"
	"encoding/json"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Triggers returns every trigger that passes a filter, which may be nil. They are all of one
// revision: if the set changes between two pages, it is read again.
func (c *Client) Triggers(ctx context.Context, filter json.RawMessage) (wire.TriggerList, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	var all wire.TriggerList
	for {
		paging := wire.Paging{Offset: len(all.Items), Limit: new(wire.MaxLimit)}
		page, err := Ask(ctx, c, wire.ListTriggers, wire.TriggerListRequest{Paging: paging, Filter: filter})
		switch {
		case err != nil:
			return wire.TriggerList{}, err
		case paging.Offset == 0:
			all = page
		case page.Revision == all.Revision:
			all.Items = append(all.Items, page.Items...)
		default:
			all.Items = nil
			continue
		}
		if len(all.Items) >= page.TotalCount {
			return all, nil
		}
	}
}
