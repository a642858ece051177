package client

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Revert undoes the changes to a dictionary that which selects, as a new change. If a record has been
// changed again since, it undoes nothing and returns a conflict.
func (c *Client) Revert(ctx context.Context, which wire.PreviewRevertRequest, by wire.Attribution) (wire.RevertOutcome, error) {
	preview, err := Ask(ctx, c, wire.PreviewRevert, which)
	if err != nil {
		return wire.RevertOutcome{}, err
	}
	return Send(ctx, c, wire.RevertDictionary, wire.RevertRequest{
		Attribution: by, Bundle: which.Bundle, Dictionary: which.Dictionary, ChangeRange: preview.ChangeRange,
	})
}

// Misfits returns the stored records that do not fit a dictionary's definition or, if next is not nil,
// those that next would break. It changes nothing.
func (c *Client) Misfits(ctx context.Context, id wire.DictionaryID, next *wire.Definition) (all wire.MisfitList, _ error) {
	req := wire.MisfitsRequest{Bundle: id.Bundle, Dictionary: id.Dictionary, Definition: next}
	for {
		step, err := Ask(ctx, c, wire.FindMisfits, req)
		all.Add(step.MisfitList)
		if err != nil || step.NextAfter == "" {
			return all, err
		}
		req.After = step.NextAfter
	}
}
