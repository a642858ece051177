package client

import (
	"context"
	"encoding/json"
	"errors"
	"iter"

	"github.com/nats-io/nats.go"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Runs returns one page of runs, newest first.
func (c *Client) Runs(ctx context.Context, req wire.ListExecutionsRequest) (wire.Page[wire.Run], error) {
	return Ask(ctx, c, wire.ListExecutions, req)
}

// RunPages yields a list of runs a page at a time, from where the request starts, and ends after the first
// error. No run comes twice or is skipped while others arrive or go. A search that is partial goes on in
// the next page, so a page may be empty.
func (c *Client) RunPages(ctx context.Context, first wire.ListExecutionsRequest) iter.Seq2[wire.Page[wire.Run], error] {
	return func(yield func(wire.Page[wire.Run], error) bool) {
		req := first
		for {
			page, err := c.Runs(ctx, req)
			if !yield(page, err) || err != nil || page.NextCursor == "" {
				return
			}
			req.Cursor, req.Offset = page.NextCursor, 0
		}
	}
}

// Tree returns one page of a run's tree.
func (c *Client) Tree(ctx context.Context, req wire.TreeRequest) (wire.Tree, error) {
	return Ask(ctx, c, wire.ExecutionTree, req)
}

// TreePages yields a run's tree a page at a time, from where the request starts, and ends after the first error.
func (c *Client) TreePages(ctx context.Context, first wire.TreeRequest) iter.Seq2[wire.Tree, error] {
	return wire.TreePages(ctx, c.Tree, first)
}

// Rows yields every node of a run and its descendants, depth-first, and ends after the first error.
func (c *Client) Rows(ctx context.Context, id string) iter.Seq2[wire.Row, error] {
	return func(yield func(wire.Row, error) bool) {
		for page, err := range c.TreePages(ctx, wire.TreeRequest{ID: id}) {
			if err != nil {
				yield(wire.Row{}, err)
				return
			}
			for _, row := range page.Rows {
				if !yield(row, nil) {
					return
				}
			}
		}
	}
}

// Entry returns all the bytes that are stored under a log key, however many messages they take.
func (c *Client) Entry(ctx context.Context, key string) ([]byte, error) {
	return wire.WholeEntry(ctx, c.EntryChunk, key)
}

// EntryChunk returns as much of an entry as fits one message.
func (c *Client) EntryChunk(ctx context.Context, req wire.EntryRequest) (wire.EntryChunk, error) {
	return Ask(ctx, c, wire.GetEntry, req)
}

// WorkflowStats returns the counts and durations of each workflow's runs.
func (c *Client) WorkflowStats(ctx context.Context, req wire.WorkflowStatsRequest) (wire.WorkflowStats, error) {
	return Ask(ctx, c, wire.GetWorkflowStats, req)
}

// Stats counts the retained runs by status, day and workflow.
func (c *Client) Stats(ctx context.Context) (wire.Stats, error) {
	return Ask(ctx, c, wire.GetStats, wire.Empty{})
}

// Status returns the worker's health and backlog.
func (c *Client) Status(ctx context.Context) (wire.Status, error) {
	return Ask(ctx, c, wire.GetStatus, wire.Empty{})
}

// Rejects returns one page of the messages that the worker refused, newest first.
func (c *Client) Rejects(ctx context.Context, paging wire.Paging) (wire.Page[wire.Reject], error) {
	return Ask(ctx, c, wire.ListRejects, paging)
}

// WatchRuns tells which runs have changed, from its return until ctx ends and the channel closes.
// A reader that falls behind gets an event with More set in place of those that it missed.
// Events are not stored, so those sent while the connection is down are lost: poll now and then too.
func (c *Client) WatchRuns(ctx context.Context) (<-chan wire.RunsChanged, error) {
	sub, err := c.nc.SubscribeSync(wire.SubjectRunEvents)
	if err != nil {
		return nil, err
	}
	confirm, cancel := bounded(ctx)
	defer cancel()
	if err := c.nc.FlushWithContext(confirm); err != nil {
		_ = sub.Unsubscribe()
		return nil, err
	}
	events := make(chan wire.RunsChanged, 64)
	go forwardRunEvents(ctx, sub, events)
	return events, nil
}

func forwardRunEvents(ctx context.Context, sub *nats.Subscription, events chan wire.RunsChanged) {
	defer close(events)
	defer func() { _ = sub.Unsubscribe() }()
	for {
		var event wire.RunsChanged
		msg, err := sub.NextMsgWithContext(ctx)
		if ctx.Err() != nil || !sub.IsValid() || errors.Is(err, nats.ErrPermissionViolation) {
			return
		}
		if err != nil || json.Unmarshal(msg.Data, &event) != nil {
			event.More = true
		}
		if len(events) == cap(events) {
			event.More = true
			select {
			case <-events:
			default:
			}
		}
		events <- event
	}
}
