package projection

import (
	"context"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/textfold"
)

const (
	// A search has no index, and gives what it has after searchBudget.
	searchBudget = 3 * time.Second
	// It looks at the clock once in so many records.
	searchStride = 1024
)

// searchRecords answers a wire.ListRecords that has a search. Only the first page counts all matches,
// so that reading every page takes two passes over the records, and not one for each.
func (e *Engine) searchRecords(ctx context.Context, req wire.ListRecordsRequest, skip, limit int) (wire.Page[wire.Record], error) {
	ctx, cancel := context.WithTimeout(ctx, searchBudget)
	defer cancel()
	page, terms := wire.Page[wire.Record]{Items: []wire.Record{}}, textfold.TermsOf(req.Search)
	err := e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		p, err := s.newPresenter(d, req.Locale)
		if err != nil {
			return err
		}
		records, wanted, labelPath := s.rows(), text(d.Table.key(req.Prefix)), gjson.Escape(d.Definition.LabelField)
		var texts []string
		var bytes, seen int
		keys := records.keys.TolerantCursor()
		k, at := keys.Seek(d.Table.key(max(req.Prefix, req.After+"\x00")))
		for ; strings.HasPrefix(text(k), wanted); k, at = keys.Next() {
			full := len(page.Items) >= limit || bytes >= replyBytes
			if full && req.After != "" {
				break
			}
			seen++
			if seen%searchStride == 0 && ctx.Err() != nil {
				page.Partial = true
				break
			}
			key, stored := text(k[ordinalSize:]), records.body(at, nil)
			texts = append(texts[:0], key)
			// A label is one text, or one for each locale.
			for _, label := range gjson.Get(stored.data, labelPath).ForEach {
				texts = append(texts, label.String())
			}
			if !terms.AllIn(texts...) {
				continue
			}
			page.TotalCount++
			skip--
			if skip < 0 && !full {
				item := p.present(key, stored)
				page.Items, bytes = append(page.Items, item), bytes+len(item.Data)+len(item.Rendered)
			}
		}
		return nil
	})
	return page, err
}
