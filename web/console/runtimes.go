package console

import (
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
)

type runtimesPage struct {
	listPage[wire.Runtime]
	Revision uint64
}

func (c *Console) runtimes(r *request) (page, error) {
	paging, err := r.paging(wire.DefaultLimit)
	if err != nil {
		return page{}, err
	}
	list, err := query.Ask(r.ctx, c.Table, wire.ListRuntimes, paging)
	data := runtimesPage{listOf(r, paging, list.Page), list.Revision}
	return page{template: "runtimes", Title: "Runtimes", Section: "triggers", Data: data, LiveURL: r.with()}, err
}
