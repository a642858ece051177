package projection

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/projection/dictschema"
)

// maxShownData lets a revision, with the data before and after, fit one reply.
const maxShownData = 256 << 10

// History answers wire.DictionaryHistory.
func (e *Engine) History(_ context.Context, req wire.DictHistoryRequest) (page wire.Page[wire.DictChange], err error) {
	skip, limit, err := req.Window()
	if err != nil {
		return page, err
	}
	page.Items = []wire.DictChange{}
	err = e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		h := s.history(d)
		page.TotalCount = int(h.latest - h.forgotten)
		for number := h.latest - int64(skip); number > h.forgotten && len(page.Items) < limit; number-- {
			page.Items = append(page.Items, h.change(number).DictChange)
		}
		return nil
	})
	return page, err
}

// A revisionPage gathers revisions, copied out of their transaction.
type revisionPage struct {
	wire.Page[wire.Revision]
	limit, bytes int
}

func (p *revisionPage) full() bool { return len(p.Items) >= p.limit || p.bytes >= replyBytes }

func (p *revisionPage) add(c loggedChange, r revision, after string) {
	shown := wire.Revision{
		Key: strings.Clone(r.key), Action: wire.RevisionUpdated, Change: c.ID, Time: c.Time, Attribution: c.Attribution,
	}
	if r.deletes {
		shown.Action, after = wire.RevisionDeleted, ""
	} else if r.before == "" {
		shown.Action = wire.RevisionCreated
	}
	show := func(data string) json.RawMessage {
		if data == unknownData || len(data) > maxShownData {
			shown.Omitted = true
			return nil
		}
		p.bytes += len(data)
		return append(json.RawMessage(nil), data...)
	}
	shown.Before, shown.After = show(r.before), show(after)
	p.Items = append(p.Items, shown)
}

// RecordHistory answers wire.RecordHistory.
func (e *Engine) RecordHistory(ctx context.Context, req wire.RecordHistoryRequest) (wire.Page[wire.Revision], error) {
	skip, limit, err := req.Window()
	if err != nil {
		return wire.Page[wire.Revision]{}, err
	}
	if req.Choices() != 1 {
		return wire.Page[wire.Revision]{}, wire.Errorf(wire.BadRequest, `give one of "key", "definition" and "change"`)
	}
	page := revisionPage{limit: limit}
	page.Items = []wire.Revision{}
	err = e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		if req.Change != "" {
			return s.history(d).listChange(ctx, req.Change, skip, &page)
		}
		return s.history(d).listKey(req.Key, skip, &page)
	})
	return page.Page, err
}

func (h *history) listKey(key string, skip int, page *revisionPage) error {
	after, latest := h.current(key)
	if after == unknownData {
		return wire.Errorf(wire.Internal, "%s, record %q: %s", h.d.id, key, damagedReason)
	}
	for r := range h.back(latest) {
		if page.TotalCount >= skip && !page.full() {
			page.add(h.change(r.id.Change), r, after)
		}
		page.TotalCount++
		after = r.before
	}
	return nil
}

func (h *history) listChange(ctx context.Context, id string, skip int, page *revisionPage) error {
	c, err := h.find(id)
	if err != nil {
		return err
	}
	page.TotalCount = int(c.revisions)
	dataAfter := map[revisionID]string{}
	for r := range h.forward(revisionID{c.number, min(int64(skip), c.revisions)}, c.number) {
		if page.full() || ctx.Err() != nil {
			break
		}
		if _, known := dataAfter[r.id]; !known {
			h.findDataAfter(r, page.limit, dataAfter)
		}
		page.add(c, r, dataAfter[r.id])
	}
	return ctx.Err()
}

// findDataAfter notes the data that a revision left. On its way back from the key's latest revision it does the
// same for those that can be on the same page, so a key that one change wrote many times is walked only once.
func (h *history) findDataAfter(first revision, pageSize int, found map[revisionID]string) {
	found[first.id] = unknownData
	after, latest := h.current(first.key)
	for r := range h.back(latest) {
		if r.id.Change == first.id.Change && r.id.Index < first.id.Index+int64(pageSize) {
			found[r.id] = after
		}
		if r.id == first.id {
			return
		}
		after = r.before
	}
}

// PreviewRevert answers wire.PreviewRevert.
func (e *Engine) PreviewRevert(ctx context.Context, req wire.PreviewRevertRequest) (p wire.RevertPreview, err error) {
	err = e.viewDictionary(req.Bundle, req.Dictionary, func(s snapshot, d *dictionary) error {
		h := s.history(d)
		chosen, err := h.choose(req)
		if err != nil {
			return err
		}
		p.Oldest, p.Changes, p.Keys = h.change(chosen.First).DictChange, int(chosen.Last-chosen.First+1), []string{}
		p.Change = p.Oldest.ID
		if p.Changes > 1 {
			p.Through = h.change(chosen.Last).ID
		}
		// A definition that is newer than the changes may not allow the old records.
		var newer *dictschema.Schema
		if h.definition.Change > chosen.Last {
			newer = d.schema
		}
		p.RevertEffect, err = h.survey(ctx, chosen, func(u undo) { addToPreview(&p, u, newer) })
		return err
	})
	return p, err
}

func addToPreview(p *wire.RevertPreview, u undo, newer *dictschema.Schema) {
	if u.key == definitionKey {
		// An undo has no conflict only if this compiles.
		schema, _ := compileStored(u.before)
		p.NewDefinition = &schema.Definition
		return
	}
	if len(p.Keys) < wire.MaxOutcomeList {
		p.Keys = append(p.Keys, strings.Clone(u.key))
	}
	if newer != nil && u.before != "" {
		addMisfit(&p.MisfitList, u.key, schemaFault(newer, u.before))
	}
}

// choose returns the changes that a request selects.
func (h *history) choose(req wire.PreviewRevertRequest) (span, error) {
	switch {
	case req.Choices() != 1:
		return span{}, wire.Errorf(wire.BadRequest, `give one of "change", "last" and "to"`)
	case req.Change != "":
		return h.span(wire.ChangeRange{Change: req.Change})
	case h.latest == h.forgotten:
		return span{}, wire.Errorf(wire.NotFound, "the history of %s has no changes", h.d.id)
	case req.Last:
		return span{h.latest, h.latest}, nil
	}
	if since := time.Unix(0, h.since); req.To.Before(since) {
		return span{}, wire.Errorf(wire.NotFound, "the history of %s reaches back only to %s", h.d.id,
			since.Add(time.Second).In(req.To.Location()).Format(time.RFC3339))
	}
	for number := h.forgotten + 1; number <= h.latest; number++ {
		if h.change(number).EndedAt.After(req.To) {
			return span{number, h.latest}, nil
		}
	}
	return span{}, wire.Errorf(wire.NotFound, "%s has not changed since %s", h.d.id, req.To.Format(time.RFC3339))
}
