package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"

	"github.com/rp-dag/rp-dag/client/wire"
)

// PreviewErasure returns what Erase would take, for any number of ids. It fails unless every partition answers.
func (c *Client) PreviewErasure(ctx context.Context, ids []string) (wire.ErasurePreview, error) {
	all := wire.ErasurePreview{Trees: []wire.TreeToErase{}, NotFound: []string{}, Partitions: []int{}}
	type root struct {
		partition int
		id        string
	}
	seen := map[root]bool{}
	for batch := range c.idBatches(ids) {
		part, err := Ask(ctx, c, wire.PreviewErasure, wire.PreviewErasureRequest{IDs: batch})
		if err != nil {
			return wire.ErasurePreview{}, err
		}
		for _, tree := range part.Trees {
			if r := (root{tree.Partition, tree.ID}); !seen[r] {
				seen[r], all.Trees = true, append(all.Trees, tree)
			}
		}
		all.NotFound, all.Partitions = append(all.NotFound, part.NotFound...), part.Partitions
	}
	return all, nil
}

// Erase erases the whole trees of any number of runs, on every partition. It sends nothing unless all
// partitions answer at the start. An id that the log does not hold is no error, and is refused from then on
// like the others.
//
// With an error, the outcome counts what is known to be erased, and calling Erase again is safe. With
// ErrQueued the streams have every command. A repeat with the same RequestID gives the first one's count.
func (c *Client) Erase(ctx context.Context, req wire.EraseRequest) (wire.EraseOutcome, error) {
	var total wire.EraseOutcome
	requestID := req.EnsureRequestID(rand.Text())
	if err := cmp.Or(req.Check(), wire.CheckRequestID(requestID)); err != nil {
		return total, err
	}
	log, err := Ask(ctx, c, wire.PreviewErasure, wire.PreviewErasureRequest{IDs: []string{}})
	if err != nil {
		return total, fmt.Errorf("nothing was erased: %w", err)
	}
	var queued error
	for _, partition := range log.Partitions {
		sent, answers := 0, true
		for batch := range c.idBatches(req.IDs) {
			part := wire.EraseRequest{IDs: batch, Attribution: req.Attribution}
			part.RequestID = fmt.Sprintf("erase-%x", sha256.Sum224(fmt.Appendf(nil, "%s/%d/%d", requestID, partition, sent)))
			outcome, err := c.eraseOn(ctx, partition, part, answers)
			total.Erased, total.Damaged, sent = total.Erased+outcome.Erased, total.Damaged+outcome.Damaged, sent+len(batch)
			if errors.Is(err, ErrQueued) {
				queued, answers = err, false
			} else if err != nil {
				return total, fmt.Errorf("the erasure is not complete, so repeat it: partition %d: %w", partition, err)
			}
		}
	}
	total.OK = queued == nil
	return total, queued
}

// eraseOn sends one command. To a partition that has stopped answering it only publishes.
func (c *Client) eraseOn(
	ctx context.Context, partition int, req wire.EraseRequest, await bool,
) (outcome wire.EraseOutcome, err error) {
	if !await {
		// Strings always encode.
		body, _ := wire.Encode(req)
		return outcome, c.publish(ctx, wire.EraseSubject(partition), body)
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.queryTimeout, DefaultTimeout))
	defer cancel()
	err = c.Submit(ctx, wire.EraseSubject(partition), &req, &outcome)
	return outcome, err
}

// idBatches cuts ids into lists whose preview fits a message.
func (c *Client) idBatches(ids []string) iter.Seq[[]string] {
	const bytesOfATree = 2 << 10
	payload := int(c.nc.MaxPayload())
	return wire.IDBatches(ids, min(wire.MaxLimit, payload/bytesOfATree), min(wire.MaxErasureIDBytes, payload/4))
}

// Erasures returns one page of the record of erasures, newest first.
func (c *Client) Erasures(ctx context.Context, paging wire.Paging) (wire.Page[wire.Erasure], error) {
	return Ask(ctx, c, wire.ListErasures, paging)
}
