package projection

import (
	"context"
	"strings"

	"github.com/rp-dag/rp-dag/client/locale"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/store"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// replyBytes ends a page of records early, so that a thousand large ones are never held at once.
const replyBytes = 4 << 20

// Dictionaries answers wire.ListDictionaries.
func (e *Engine) Dictionaries(_ context.Context, req wire.ListDictionariesRequest) (page wire.Page[wire.Dictionary], err error) {
	var all []wire.Dictionary
	err = e.view(func(s snapshot) error {
		for _, d := range s.all {
			if d.dropped() || req.Bundle != "" && req.Bundle != d.id.Bundle || req.Dictionary != "" && req.Dictionary != d.id.Dictionary {
				continue
			}
			t := readTally(s.tx, d.Table)
			listed := wire.Dictionary{
				Definition: d.Definition, Records: int(t.records), Deleted: int(t.deleted), Misses: int(t.misses),
				Bytes: t.bytes, BackfillNeeded: d.BackfillNeeded,
			}
			if d.Definition.Source != nil {
				listed.Trace = s.history(d).trace()
			}
			all = append(all, listed)
		}
		return nil
	})
	if err != nil {
		return page, err
	}
	if req.Limit == nil {
		req.Limit = new(wire.MaxLimit)
	}
	return wire.PageOf(all, req.Paging)
}

func (e *Engine) viewDictionary(bundle, name string, fn func(snapshot, *dictionary) error) error {
	return e.view(func(s snapshot) error {
		d, err := s.live(bundle, name)
		if err != nil {
			return err
		}
		return fn(s, d)
	})
}

// A presenter copies records out of a snapshot, and renders them if a locale was asked for.
type presenter struct{ renderer *renderer }

func (s snapshot) newPresenter(d *dictionary, asked string) (presenter, error) {
	if asked == "" {
		return presenter{}, nil
	}
	tag, err := locale.Canonical(asked)
	return presenter{s.newRenderer(d, []string{tag})}, err
}

func (p presenter) present(key string, stored record) wire.Record {
	if stored.damaged {
		return wire.Record{Key: strings.Clone(key), Damaged: true}
	}
	shown := wire.Record{Key: strings.Clone(key), Version: stored.version, Data: []byte(stored.data)}
	if p.renderer == nil {
		return shown
	}
	p.renderer.load(key, stored)
	shown.Parked = p.renderer.parked
	if shown.Parked == "" {
		shown.Rendered = p.renderer.appendRecord(nil, 0)
	}
	return shown
}

// Record answers wire.GetRecord.
func (e *Engine) Record(_ context.Context, req wire.RecordRequest) (found wire.Record, err error) {
	err = e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		p, err := s.newPresenter(d, req.Locale)
		if err != nil {
			return err
		}
		if err := dictschema.CheckKey(req.Key); err != nil {
			return err
		}
		stored := s.rows().get(d.Table, req.Key, nil)
		if !stored.exists() {
			return wire.Errorf(wire.NotFound, "%s has no record %q", d.id, req.Key)
		}
		found = p.present(req.Key, stored)
		return nil
	})
	return found, err
}

// Records answers wire.ListRecords.
func (e *Engine) Records(ctx context.Context, req wire.ListRecordsRequest) (page wire.Page[wire.Record], err error) {
	skip, limit, err := req.Window()
	if err != nil {
		return page, err
	}
	if req.Search != "" {
		return e.searchRecords(ctx, req, skip, limit)
	}
	page.Items = []wire.Record{}
	err = e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		p, err := s.newPresenter(d, req.Locale)
		if err != nil {
			return err
		}
		page.TotalCount = e.countRecords(s, d, req.Prefix)
		records, bytes := s.rows(), 0
		wanted := text(d.Table.key(req.Prefix))
		keys := records.keys.TolerantCursor()
		k, at := keys.Seek(d.Table.key(max(req.Prefix, req.After+"\x00")))
		for ; strings.HasPrefix(text(k), wanted) && len(page.Items) < limit && bytes < replyBytes; k, at = keys.Next() {
			skip--
			if skip < 0 {
				item := p.present(text(k[ordinalSize:]), records.body(at, nil))
				page.Items, bytes = append(page.Items, item), bytes+len(item.Data)+len(item.Rendered)
			}
		}
		return nil
	})
	return page, err
}

// Deleted answers wire.ListDeletedRecords.
func (e *Engine) Deleted(_ context.Context, req wire.ListDeletedRequest) (page wire.Page[wire.DeletedRecord], err error) {
	skip, limit, err := req.Window()
	if err != nil {
		return page, err
	}
	page.Items = []wire.DeletedRecord{}
	err = e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		c, prefix := store.BucketOf(s.tx, tombstonesBucket).TolerantCursor(), text(d.Table.prefix())
		k, raw := c.Seek(d.Table.key(max(req.Key, req.After+"\x00")))
		for ; strings.HasPrefix(text(k), prefix) && len(page.Items) < limit; k, raw = c.Next() {
			key, left := text(k[ordinalSize:]), new(reader(raw)).stub()
			if req.Key != "" && key != req.Key {
				break
			}
			if left.version == nil {
				continue
			}
			skip--
			if skip < 0 {
				item := wire.DeletedRecord{Key: strings.Clone(key), Version: *left.version, Pruned: left.pruned}
				page.Items = append(page.Items, item)
			}
		}
		page.TotalCount = int(readTally(s.tx, d.Table).deleted)
		if req.Key != "" {
			page.TotalCount = len(page.Items)
		}
		return nil
	})
	return page, err
}

// A prefixCount is the last count of a prefix, which saves a reader who pages from counting again.
type prefixCount struct {
	txID   int
	prefix string
	count  int
}

func (e *Engine) countRecords(s snapshot, d *dictionary, prefix string) int {
	if prefix == "" {
		return int(readTally(s.tx, d.Table).records)
	}
	counted := prefixCount{txID: s.tx.ID(), prefix: string(d.Table.key(prefix))}
	last := e.lastCount.Load()
	if last != nil && last.txID == counted.txID && last.prefix == counted.prefix {
		return last.count
	}
	for range scanWith(store.BucketOf(s.tx, keysBucket).KeyCursor(), []byte(counted.prefix), "") {
		counted.count++
	}
	e.lastCount.Store(&counted)
	return counted.count
}

// Misses answers wire.ListMisses. They are those of the records as Valkey holds them.
func (e *Engine) Misses(_ context.Context, req wire.ListMissesRequest) (page wire.Page[wire.Miss], err error) {
	skip, limit, err := req.Window()
	if err != nil {
		return page, err
	}
	page.Items = []wire.Miss{}
	err = e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		page.TotalCount = int(readTally(s.tx, d.Table).misses)
		for key, raw := range scan(store.BucketOf(s.tx, missesBucket), d.Table.prefix(), req.After) {
			for in := reader(raw); len(in) > 0; skip-- {
				if len(page.Items) == limit {
					return nil
				}
				if miss := in.miss(key); skip <= 0 {
					page.Items = append(page.Items, s.explainMiss(d, cloneMiss(miss)))
				}
			}
		}
		return nil
	})
	return page, err
}

// explainMiss tells a target dictionary that is not defined from a record that is absent. Both are stored
// as absent, so that defining an empty dictionary rewrites nothing.
func (s snapshot) explainMiss(d *dictionary, miss wire.Miss) wire.Miss {
	for _, ref := range d.schema.References {
		target := s.byName[d.sibling(ref.Dictionary)]
		if ref.Path == miss.Field && (target == nil || target.dropped()) {
			miss.Reason, miss.Locale = wire.MissUndefined, ""
		}
	}
	return miss
}
