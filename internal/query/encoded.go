package query

import (
	"context"
	"encoding/json"
	"reflect"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Encoded is a reply that is JSON already. It is decoded only if a caller needs more than its bytes.
type Encoded []byte

// HandleEncoded is Handle for a function that returns a *Reply or Encoded.
func HandleEncoded[Req, Reply any](
	t *Table, q wire.Query[Req, Reply], fn func(context.Context, Req) (any, error),
) Declared[Req] {
	e := &Entry{
		Name: q.Name, Doc: q.Doc, Request: reflect.TypeFor[Req](), Reply: reflect.TypeFor[Reply](),
		run:  func(ctx context.Context, req any) (any, error) { return fn(ctx, *req.(*Req)) },
		lane: func(any) Lane { return Ordinary },
	}
	t.queries = append(t.queries, e)
	return Declared[Req]{e}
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
