package client

import (
	"context"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Trend counts and times the closed runs by hour or day and by workflow, whatever retention has removed.
func (c *Client) Trend(ctx context.Context, req wire.TrendRequest) (wire.Trend, error) {
	return Ask(ctx, c, wire.GetTrend, req)
}

// Failures groups the failed runs by workflow, failing node and error.
func (c *Client) Failures(ctx context.Context, req wire.FailuresRequest) (wire.Failures, error) {
	return Ask(ctx, c, wire.ListFailures, req)
}
