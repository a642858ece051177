package console

import (
	"slices"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/jsondiff"
	"github.com/rp-dag/rp-dag/internal/query"
)

// A dictionaryFrame is what the pages below a dictionary's own have in common.
type dictionaryFrame struct{ wire.Dictionary }

// URL is that of one of these pages, with further parameters as name, value, name, value.
func (d dictionaryFrame) URL(name string, parameters ...string) string {
	return link("/dictionary/"+name, append([]string{"bundle", d.Bundle, "name", d.Name}, parameters...)...)
}

// A recordDiff is what happens to one record, or to the definition, which has no key.
type recordDiff struct {
	Key, Action, Note string
	// URL is that of the record's history.
	URL        string
	Fields     []change
	MoreFields int
}

func (d dictionaryFrame) newRecordDiff(key, action string, fields []wire.FieldChange) recordDiff {
	diff := recordDiff{Key: key, Action: action, MoreFields: max(len(fields)-shownChanges, 0)}
	diff.URL = textIf(key != "", d.URL("history", "key", key))
	for _, field := range fields[:len(fields)-diff.MoreFields] {
		diff.Fields = append(diff.Fields, newChange(field))
	}
	return diff
}

func (d dictionaryFrame) revisionDiff(revision wire.Revision) recordDiff {
	if revision.Omitted {
		diff := d.newRecordDiff(revision.Key, revision.Action, nil)
		diff.Note = "A value is too large to show, or was damaged."
		return diff
	}
	return d.newRecordDiff(revision.Key, revision.Action, jsondiff.BetweenRecords(revision.Before, revision.After))
}

type changesPage struct {
	dictionaryFrame
	listPage[wire.DictChange]
}

type revisionsPage struct {
	dictionaryFrame
	// Key or Change selects the revisions.
	Key, Change string
	Rows        []revisionRow
	Pager       pager
}

type revisionRow struct {
	wire.Revision
	Diff recordDiff
}

// dictionaryHistory shows a dictionary's changes, or the values of one change or of one record.
func (c *Console) dictionaryHistory(r *request) (page, error) {
	d, _, err := c.findDictionary(r)
	if err != nil {
		return page{}, err
	}
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	p := page{template: "changes", Title: "History of " + d.ID().String(), Section: "dictionaries", LiveURL: r.with()}
	req := wire.RecordHistoryRequest{Paging: paging, Bundle: d.Bundle, Dictionary: d.Name, Key: r.get("key"), Change: r.get("change")}
	if req.Choices() == 0 {
		changes, err := query.Ask(r.ctx, c.Table, wire.DictionaryHistory, wire.DictHistoryRequest{Paging: paging, Bundle: d.Bundle, Dictionary: d.Name})
		p.Data = changesPage{dictionaryFrame{d}, listOf(r, paging, changes)}
		return p, err
	}
	revisions, err := query.Ask(r.ctx, c.Table, wire.RecordHistory, req)
	data := revisionsPage{dictionaryFrame: dictionaryFrame{d}, Key: req.Key, Change: req.Change, Pager: listOf(r, paging, revisions).Pager}
	for _, revision := range revisions.Items {
		data.Rows = append(data.Rows, revisionRow{revision, data.revisionDiff(revision)})
	}
	p.template, p.Data = "revisions", data
	return p, err
}

type revertPage struct {
	dictionaryFrame
	Preview wire.RevertPreview
	Diffs   []recordDiff
	// More counts the records that would be put back and are not listed.
	More     int
	IsNoOp   bool
	LaterURL string
	Form     confirmation
}

func (c *Console) previewRevert(r *request) (page, error) {
	d, _, err := c.findDictionary(r)
	if err != nil {
		return page{}, err
	}
	req := wire.PreviewRevertRequest{Bundle: d.Bundle, Dictionary: d.Name, Change: r.get("change")}
	if r.get("to") != "" {
		if req.To, err = time.Parse(time.RFC3339Nano, r.get("to")); err != nil {
			return page{}, wire.Errorf(wire.BadRequest, "The time to must be written as 2026-08-29T14:30:00Z, not %q.", r.get("to"))
		}
	}
	preview, err := query.Ask(r.ctx, c.Table, wire.PreviewRevert, req)
	if err == nil && preview.NewDefinition != nil && len(preview.Keys) == 0 {
		preview.MisfitList, err = c.Client.Misfits(r.ctx, d.ID(), preview.NewDefinition)
	}
	if err != nil {
		return page{}, err
	}
	data := &revertPage{
		dictionaryFrame: dictionaryFrame{d}, Preview: preview, Form: r.confirmation(r.with(), ""),
		More: preview.Created + preview.Updated + preview.Deleted - len(preview.Keys), IsNoOp: preview.ChangeCounts == wire.ChangeCounts{},
	}
	if req.Change != "" && preview.ConflictCount > 0 {
		// A revert to a time leaves what was stored at that very time. None reaches before a dictionary's first change.
		req.Change, req.To = "", preview.Oldest.Time.Add(-time.Nanosecond)
		later, err := query.Ask(r.ctx, c.Table, wire.PreviewRevert, req)
		data.LaterURL = textIf(err == nil && later.Changes > 1, data.URL("revert", "to", exact(req.To)))
	}
	return page{template: "revert", Title: "Revert " + d.ID().String(), Section: "dictionaries", Data: data}, c.addRevertDiffs(r, data)
}

// addRevertDiffs gives values where one change is undone, and only the keys where several are.
func (c *Console) addRevertDiffs(r *request, data *revertPage) (err error) {
	if next := data.Preview.NewDefinition; next != nil {
		// Both were decoded from JSON.
		before, _ := wire.Encode(data.Definition)
		after, _ := wire.Encode(next)
		data.Diffs = append(data.Diffs, data.newRecordDiff("", "", jsondiff.BetweenRecords(before, after)))
	}
	var undone wire.Page[wire.Revision]
	if data.Preview.Changes == 1 {
		undone, err = query.Ask(r.ctx, c.Table, wire.RecordHistory, wire.RecordHistoryRequest{
			Paging: wire.Paging{Limit: new(wire.MaxOutcomeList)}, Bundle: data.Bundle, Dictionary: data.Name, Change: data.Preview.Change,
		})
	}
	opposite := map[string]string{wire.RevisionCreated: "delete", wire.RevisionUpdated: "update", wire.RevisionDeleted: "add"}
	for _, key := range data.Preview.Keys {
		diff := data.newRecordDiff(key, "", nil)
		if i := slices.IndexFunc(undone.Items, func(revision wire.Revision) bool { return revision.Key == key }); i >= 0 {
			back := undone.Items[i]
			back.Action, back.Before, back.After = opposite[back.Action], back.After, back.Before
			diff = data.revisionDiff(back)
		}
		data.Diffs = append(data.Diffs, diff)
	}
	return err
}

// revert names the changes that the preview showed, so that any which came since stay.
func (c *Console) revert(r *request) (page, error) {
	req := wire.RevertRequest{
		Request: r.once(), Attribution: r.attribution(), Bundle: r.get("bundle"), Dictionary: r.get("name"),
		ChangeRange: wire.ChangeRange{Change: r.get("oldest"), Through: r.get("newest")}, SkipConflicts: r.get("skipConflicts") != "",
	}
	outcome, queued, err := send(c, r, wire.RevertDictionary, req)
	notice := "reverted"
	switch {
	case err != nil:
		return refused(r, c.previewRevert, err)
	case queued:
		notice = "queued"
	case outcome.ChangeID == "":
		notice = "reverted-none"
	case outcome.ConflictCount > 0:
		notice = "reverted-some"
	}
	return leadTo(link("/dictionary/history", "bundle", req.Bundle, "name", req.Dictionary), notice)
}
