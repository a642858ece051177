package projection

import (
	"context"
	"strings"

	"github.com/rp-dag/rp-dag/client/locale"
	"github.com/rp-dag/rp-dag/client/wire"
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
			all = append(all, wire.Dictionary{
				Definition: d.Definition, Records: int(t.records), Misses: int(t.misses), Bytes: t.bytes, BackfillNeeded: d.BackfillNeeded,
			})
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

func (p presenter) present(key string, raw []byte) wire.Record {
	stored := decodeRecord(raw, nil)
	shown := wire.Record{Key: strings.Clone(key), Version: stored.version, Data: []byte(stored.data)}
	if p.renderer != nil {
		p.renderer.load(key, stored.data)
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
		raw := s.rows().get(d.Table, req.Key)
		if raw == nil {
			return wire.Errorf(wire.NotFound, "%s has no record %q", d.id, req.Key)
		}
		found = p.present(req.Key, raw)
		return nil
	})
	return found, err
}

// Records answers wire.ListRecords.
func (e *Engine) Records(_ context.Context, req wire.ListRecordsRequest) (page wire.Page[wire.Record], err error) {
	skip, limit, err := req.Window()
	if err != nil {
		return page, err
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
		k, at := records.keys.Seek(d.Table.key(max(req.Prefix, req.After+"\x00")))
		for ; strings.HasPrefix(text(k), wanted) && len(page.Items) < limit && bytes < replyBytes; k, at = records.keys.Next() {
			skip--
			if skip < 0 {
				item := p.present(text(k[ordinalSize:]), find(records.bodies, at))
				page.Items, bytes = append(page.Items, item), bytes+len(item.Data)+len(item.Rendered)
			}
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
	for range scan(s.tx.Bucket(keysBucket), []byte(counted.prefix), "") {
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
		for key, raw := range scan(s.tx.Bucket(missesBucket), d.Table.prefix(), "") {
			for in := reader(raw); len(in) > 0; skip-- {
				if len(page.Items) == limit {
					return nil
				}
				if miss := in.miss(key); skip <= 0 {
					page.Items = append(page.Items, cloneMiss(miss))
				}
			}
		}
		return nil
	})
	return page, err
}
