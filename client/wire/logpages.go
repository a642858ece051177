package wire

import (
	"context"
	"iter"
)

// TreePages yields a run's tree a page at a time, from where the request starts, and ends after the
// first error. fetch answers one ExecutionTree query.
func TreePages(
	ctx context.Context, fetch func(context.Context, TreeRequest) (Tree, error), first TreeRequest,
) iter.Seq2[Tree, error] {
	return func(yield func(Tree, error) bool) {
		req := first
		for {
			page, err := fetch(ctx, req)
			if !yield(page, err) || err != nil || page.NextCursor == "" {
				return
			}
			req.Cursor, req.Offset, req.At = page.NextCursor, 0, nil
		}
	}
}

// WholeEntry returns all the stored bytes of a key. If the entry is rewritten between two chunks, it
// starts again. fetch answers one GetEntry query.
func WholeEntry(
	ctx context.Context, fetch func(context.Context, EntryRequest) (EntryChunk, error), key string,
) ([]byte, error) {
	var data []byte
	var checksum string
	for {
		chunk, err := fetch(ctx, EntryRequest{Key: key, Offset: len(data)})
		// An offset past the end means that a shorter entry has replaced it.
		rewritten := HasCode(err, BadRequest) || err == nil && chunk.Checksum != checksum
		if rewritten && len(data) > 0 {
			data = data[:0]
			continue
		}
		if err != nil {
			return nil, err
		}
		data, checksum = append(data, chunk.Data...), chunk.Checksum
		if chunk.NextOffset == 0 {
			return data, nil
		}
	}
}
