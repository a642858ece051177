package client

import (
	"context"
	"iter"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Dictionary returns a dictionary's definition and counts, or not_found.
func (c *Client) Dictionary(ctx context.Context, id wire.DictionaryID) (wire.Dictionary, error) {
	page, err := Ask(ctx, c, wire.ListDictionaries, wire.ListDictionariesRequest{Bundle: id.Bundle, Dictionary: id.Dictionary})
	if err != nil {
		return wire.Dictionary{}, err
	}
	if len(page.Items) == 0 || page.Items[0].ID() != id {
		return wire.Dictionary{}, wire.Errorf(wire.NotFound, "no dictionary %s", id)
	}
	return page.Items[0], nil
}

// Records yields a dictionary's stored records in key order, and fetches each page while the caller
// reads the one before. It is no snapshot: a record changed meanwhile may come in either state.
// An error ends the sequence.
func (c *Client) Records(ctx context.Context, id wire.DictionaryID) iter.Seq2[wire.Record, error] {
	type fetched struct {
		records []wire.Record
		err     error
	}
	return func(yield func(wire.Record, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		next := make(chan fetched, 1)
		fetch := func(after string) {
			page, err := Ask(ctx, c, wire.ListRecords, wire.ListRecordsRequest{
				Paging: wire.Paging{Limit: new(wire.MaxLimit)}, Bundle: id.Bundle, Dictionary: id.Dictionary, After: after,
			})
			next <- fetched{page.Items, err}
		}
		fetch("")
		for page := range next {
			if page.err != nil {
				yield(wire.Record{}, page.err)
			}
			if page.err != nil || len(page.records) == 0 {
				return
			}
			go fetch(page.records[len(page.records)-1].Key)
			for _, record := range page.records {
				if !yield(record, nil) {
					return
				}
			}
		}
	}
}
