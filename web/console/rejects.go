package console

import (
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

type rejectsPage struct {
	listPage[wire.Reject]
	Search string
}

func (c *Console) rejects(r *request) (page, error) {
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	search := strings.TrimSpace(r.get("q"))
	rejects, err := query.Ask(r.ctx, c.Table, wire.SearchRejects, wire.RejectsRequest{Paging: paging, Search: search})
	data := rejectsPage{listOf(r, paging, rejects), search}
	return page{template: "rejects", Title: "Rejects", Section: "overview", Data: data, LiveURL: r.with()}, err
}
