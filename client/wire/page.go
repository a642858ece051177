package wire

import "slices"

// Page sizes of list queries.
const (
	DefaultLimit = 50
	MaxLimit     = 1000
)

// Paging selects a window of a list.
type Paging struct {
	Offset int  `json:"offset,omitempty" jsonschema:"items to skip"`
	Limit  *int `json:"limit,omitempty" jsonschema:"items to return: 50 unless set, at most 1000"`
}

// Window returns the offset and limit in force, or a bad_request.
func (p Paging) Window() (offset, limit int, err error) {
	limit = DefaultLimit
	if p.Limit != nil {
		limit = *p.Limit
	}
	if p.Offset < 0 {
		return 0, 0, Errorf(BadRequest, "offset must not be negative, got %d", p.Offset)
	}
	if limit < 0 || limit > MaxLimit {
		return 0, 0, Errorf(BadRequest, "limit must be between 0 and %d, got %d", MaxLimit, limit)
	}
	return p.Offset, limit, nil
}

// A Page is one window of a list. It may hold fewer items than were asked for, to fit a message:
// the next page starts at NextCursor if the query has cursors, else at the offset plus len(Items).
type Page[T any] struct {
	Items      []T    `json:"items"`
	TotalCount int    `json:"totalCount"`
	Partial    bool   `json:"partial,omitempty" jsonschema:"a search ran out of time; totalCount is a lower bound"`
	SearchedTo int64  `json:"searchedTo,omitempty" jsonschema:"the startedAt back to which a partial search has read, in Unix milliseconds"`
	Damaged    bool   `json:"damaged,omitempty" jsonschema:"the log has damage, so a filter or a search may have missed the runs that status names"`
	NextCursor string `json:"nextCursor,omitempty" jsonschema:"where the next page starts, if the query takes a cursor and the list goes on"`
}

// PageOf cuts the window that p asks for out of a whole list.
func PageOf[T any](all []T, p Paging) (Page[T], error) {
	offset, limit, err := p.Window()
	if err != nil {
		return Page[T]{}, err
	}
	rest := all[min(offset, len(all)):]
	return Page[T]{Items: append([]T{}, rest[:min(limit, len(rest))]...), TotalCount: len(all)}, nil
}

// MergePages returns a page of several sorted lists as one. Each must reach from its first item to the end of that page.
func MergePages[T any](lists []Page[T], p Paging, compare func(a, b T) int) (Page[T], error) {
	var all []T
	var total int
	for _, list := range lists {
		all, total = append(all, list.Items...), total+list.TotalCount
	}
	slices.SortStableFunc(all, compare)
	page, err := PageOf(all, p)
	page.TotalCount = total
	return page, err
}

// Shrink ends the page early, keeping about the given share of its items.
// It reports false when only one item is left to drop, or NextCursor would skip the dropped ones.
func (p *Page[T]) Shrink(share float64) bool {
	if len(p.Items) <= 1 || p.NextCursor != "" {
		return false
	}
	p.Items = p.Items[:max(1, min(len(p.Items)-1, int(float64(len(p.Items))*share)))]
	return true
}

// Empty is the request of a query that takes no arguments.
type Empty struct{}
