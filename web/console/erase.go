package console

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

const shownTrees = 100

type erasePage struct {
	// Run or Label selects the runs.
	Run, Label       string
	Trees            []wire.TreeToErase
	TreeCount, Total int
	Form             confirmation
	ids              []string
}

func (c *Console) previewErasure(r *request) (page, error) {
	data, err := c.selectForErasure(r)
	p := page{template: "erase", Title: "Erase runs", Section: "runs", Data: data}
	if err != nil {
		p.failure = err
	}
	return p, nil
}

// selectForErasure returns what was asked for also with an error.
func (c *Console) selectForErasure(r *request) (data *erasePage, err error) {
	data = &erasePage{Run: r.get("run"), Label: strings.TrimSpace(r.get("label"))}
	switch {
	case data.Run != "" && data.Label != "":
		err = wire.Errorf(wire.BadRequest, "give a run or a label, not both")
	case data.Run != "":
		data.ids = []string{data.Run}
	case data.Label != "":
		data.ids, err = c.runsWithLabel(r, data.Label)
	}
	if err != nil || len(data.ids) == 0 {
		return data, err
	}
	preview, err := c.Client.PreviewErasure(r.ctx, data.ids)
	var roots []string
	for _, tree := range preview.Trees {
		roots = append(roots, tree.ID)
	}
	slices.Sort(roots)
	data.Trees, data.TreeCount, data.Total = preview.Trees[:min(len(roots), shownTrees)], len(roots), preview.Runs()
	data.Form = r.confirmation(r.with(), digest(roots))
	return data, err
}

// runsWithLabel returns all of them or an error, since an erasure of some would pass for one of all.
func (c *Console) runsWithLabel(r *request, label string) (ids []string, err error) {
	selection, err := runFilter{Label: label}.selection(r.now)
	if err != nil {
		return nil, err
	}
	for cursor := ""; ; {
		found, err := c.listRuns(r, runQuery{RunSelection: selection}, wire.Paging{Limit: new(wire.MaxLimit)}, cursor)
		if err != nil {
			return nil, err
		}
		for _, run := range found.Items {
			ids = append(ids, run.ID)
		}
		switch cursor = found.NextCursor; {
		case len(ids) > wire.MaxLimit:
			return nil, wire.Errorf(wire.TooLarge, "over %s runs have this label; erase them with rp-dag runs erase --label", count(wire.MaxLimit))
		case found.Damaged:
			return nil, wire.Errorf(wire.Conflict, "damage in the log may hide runs with this label; erase them by id, or run rp-dag check --repair")
		case cursor == "" && found.Partial:
			return nil, wire.Errorf(wire.Unavailable, "the search did not reach the oldest run")
		case cursor == "":
			return ids, nil
		}
	}
}

// erase takes only the trees that the preview showed.
func (c *Console) erase(r *request) (page, error) {
	data, err := c.selectForErasure(r)
	switch {
	case err != nil:
	case data.TreeCount == 0:
		return leadTo("/erasures", "erased-none")
	case r.get("seen") != data.Form.Seen:
		err = wire.Errorf(wire.Conflict, "these are no longer the runs that you were shown. Look at them again")
	default:
		// A browser that leaves must not stop it between two partitions.
		var outcome wire.EraseOutcome
		req := wire.EraseRequest{Request: r.once(), IDs: data.ids, Attribution: r.attribution()}
		outcome, err = c.Client.Erase(context.WithoutCancel(r.ctx), req)
		switch {
		case errors.Is(err, client.ErrQueued):
			return leadTo("/erasures", "erase-queued")
		case err == nil && outcome.Damaged > 0:
			return leadTo("/erasures", "erased-some")
		case err == nil:
			return leadTo("/erasures", "erased")
		}
	}
	return refused(r, c.previewErasure, err)
}

func (c *Console) erasures(r *request) (page, error) {
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	list, err := query.Ask(r.ctx, c.Table, wire.ListErasures, paging)
	return page{template: "erasures", Title: "Erasures", Section: "runs", Data: listOf(r, paging, list), LiveURL: r.with()}, err
}
