package client

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Skip lets a feed that a panic has stopped go on without the message that caused it. The message is then
// listed among the rejects. The error is unavailable if no worker's feed has stopped on that stream.
func (c *Client) Skip(ctx context.Context, req wire.SkipRequest) error {
	if err := req.Check(); err != nil {
		return err
	}
	err := c.Request(ctx, wire.SkipPrefix+req.Stream, req, &wire.Result{})
	if wire.HasCode(err, wire.Unavailable) {
		return wire.Errorf(wire.Unavailable, "no running worker has stopped at a message of %s", req.Stream)
	}
	return err
}
