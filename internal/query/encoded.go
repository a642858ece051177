package query

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Encoded is a reply that is JSON already. It is decoded only if a caller needs more than its bytes.
type Encoded []byte

// Copy returns a Table with the queries as they are answered now. Its calls show in no metric.
func (t *Table) Copy() *Table {
	c := NewTable(t.log, nil)
	c.queries = slices.Clone(t.queries)
	return c
}

// Wrap makes fn the answer to a query whenever applies says so, and leaves it the table's own at other
// times. A query that the table lacks is always fn's. fn returns a *Reply or Encoded.
func Wrap[Req, Reply any](t *Table, q wire.Query[Req, Reply], applies func() bool, fn func(context.Context, Req) (any, error)) {
	inner, _ := t.find(q.Name)
	outer := &Entry{
		Name: q.Name, Doc: q.Doc, Request: reflect.TypeFor[Req](), Reply: reflect.TypeFor[Reply](),
		run: func(ctx context.Context, req any) (any, error) {
			if inner != nil && !applies() {
				return inner.run(ctx, req)
			}
			return fn(ctx, *req.(*Req))
		},
	}
	if inner == nil {
		t.queries = append(t.queries, outer)
	} else {
		t.queries[slices.Index(t.queries, inner)] = outer
	}
}

// typed returns a reply as a pointer to the entry's Reply.
func (e *Entry) typed(reply any) (any, error) {
	encoded, ok := reply.(Encoded)
	if !ok {
		return reply, nil
	}
	reply = reflect.New(e.Reply).Interface()
	return reply, json.Unmarshal(encoded, reply)
}
