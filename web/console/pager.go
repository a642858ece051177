package console

import (
	"strconv"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A pager leads through a list that is longer than its page.
type pager struct {
	From, To, Shown, Total      int
	First, Previous, Next, Last string
}

// PastEnd reports a page that is empty because the list ends before it, not because the list is empty.
func (p pager) PastEnd() bool { return p.First != "" && p.Shown == 0 && p.Total > 0 }

// newPager describes the shown items from an offset on. Parameters in drop name a position in the list,
// and so do not carry over to other pages.
func newPager(r *request, offset, shown, pageSize, total int, drop ...string) pager {
	at := func(offset int) string {
		changes := []string{"offset", ""}
		if offset > 0 {
			changes[1] = strconv.Itoa(offset)
		}
		for _, name := range drop {
			changes = append(changes, name, "")
		}
		return r.with(changes...)
	}
	p := pager{From: offset + min(shown, 1), To: offset + shown, Shown: shown, Total: total}
	if offset > 0 {
		p.First, p.Previous = at(0), at(min(offset, total)-pageSize)
	}
	if p.To < total {
		p.Next, p.Last = at(p.To), at(max(p.To, (total-1)/pageSize*pageSize))
	}
	return p
}

// paging asks for the page that the offset parameter names.
func (r *request) paging(pageSize int) (wire.Paging, error) {
	offset, err := r.number("offset")
	return wire.Paging{Offset: offset, Limit: &pageSize}, err
}

type listPage[T any] struct {
	Items []T
	Pager pager
}

func listOf[T any](r *request, asked wire.Paging, got wire.Page[T]) listPage[T] {
	return listPage[T]{got.Items, newPager(r, asked.Offset, len(got.Items), *asked.Limit, got.TotalCount)}
}

// A tabLink leads to another view of the same page.
type tabLink struct {
	Text, URL, Count string
	Current          bool
}

// tabs lead to this page with each value of a parameter.
func (r *request) tabs(name, current string, choices []choice) (tabs []tabLink) {
	for _, c := range choices {
		tabs = append(tabs, tabLink{Text: c.Text, URL: r.fromTheTop(name, c.Value), Current: c.Value == current})
	}
	return tabs
}

// fromTheTop is with, for a change after which the list starts anew.
func (r *request) fromTheTop(changes ...string) string {
	return r.with(append(changes, "offset", "", "cursor", "", "top", "")...)
}
