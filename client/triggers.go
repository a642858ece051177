package client

import (
	"context"
	"encoding/json"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Triggers returns every trigger that passes a filter, which may be nil. They are all of one
// revision: if the set changes between two pages, it is read again. Secrets in their params are masked.
func (c *Client) Triggers(ctx context.Context, filter json.RawMessage) (wire.TriggerList, error) {
	return c.allTriggers(ctx, wire.TriggerListRequest{Filter: filter})
}

// ExportTriggers is Triggers for all of them, with their real params.
func (c *Client) ExportTriggers(ctx context.Context) (wire.TriggerList, error) {
	return c.allTriggers(ctx, wire.TriggerListRequest{Reveal: true})
}

func (c *Client) allTriggers(ctx context.Context, req wire.TriggerListRequest) (wire.TriggerList, error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	var all wire.TriggerList
	for {
		req.Paging = wire.Paging{Offset: len(all.Items), Limit: new(wire.MaxLimit)}
		page, err := Ask(ctx, c, wire.ListTriggers, req)
		switch {
		case err != nil:
			return wire.TriggerList{}, err
		case req.Offset == 0:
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
