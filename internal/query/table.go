// Package query is the table of queries and commands that NATS, HTTP and the console all serve from.
package query

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"

	"github.com/rp-dag/rp-dag/client/wire"
)

// timeout bounds one query.
const timeout = 25 * time.Second

// An Entry is one query and the function that answers it.
type Entry struct {
	Name, Doc      string
	Request, Reply reflect.Type
	// run takes a pointer to a Request and returns a pointer to a Reply, or Encoded.
	run func(ctx context.Context, req any) (any, error)
	// lane takes a pointer to a Request.
	lane func(req any) Lane
}

// A CommandEntry is one command. The table only describes it: it is carried out through its stream.
type CommandEntry struct {
	Name, Subject, Doc string
	Request, Outcome   reflect.Type
}

// A Table is filled while the worker starts, and only read after that.
type Table struct {
	log      zerolog.Logger
	duration *prometheus.HistogramVec
	gates    []gate
	queries  []*Entry
	commands []CommandEntry
}

// NewTable returns an empty Table.
func NewTable(log zerolog.Logger, metrics prometheus.Registerer) *Table {
	return &Table{log: log, gates: newGates(metrics), duration: promauto.With(metrics).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "rpdag_query_duration_seconds",
		Help:    "Time to answer a query, by its name and result.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
	}, []string{"query", "code"})}
}

// Handle makes fn the answer to a query.
func Handle[Req, Reply any](
	t *Table, q wire.Query[Req, Reply], fn func(context.Context, Req) (Reply, error),
) Declared[Req] {
	return HandleEncoded(t, q, func(ctx context.Context, req Req) (any, error) {
		reply, err := fn(ctx, req)
		return &reply, err
	})
}

// Describe adds a command to the table.
func Describe[Req, Outcome any](t *Table, c wire.Command[Req, Outcome]) {
	t.commands = append(t.commands, CommandEntry{c.Name, c.Subject, c.Doc, reflect.TypeFor[Req](), reflect.TypeFor[Outcome]()})
}

// Queries lists the queries in the order in which they were added.
func (t *Table) Queries() []*Entry { return t.queries }

// Commands lists the commands in the order in which they were added.
func (t *Table) Commands() []CommandEntry { return t.commands }

func (t *Table) find(name string) (*Entry, error) {
	for _, e := range t.queries {
		if e.Name == name {
			return e, nil
		}
	}
	return nil, wire.Errorf(wire.NotFound, "there is no query %q", name)
}

// Ask answers a query inside the process.
func Ask[Req, Reply any](ctx context.Context, t *Table, q wire.Query[Req, Reply], req Req) (reply Reply, err error) {
	e, err := t.find(q.Name)
	if err != nil {
		return reply, err
	}
	err = t.call(ctx, e, &req, 0, func(result any) error {
		typed, err := e.typed(result)
		if err == nil {
			reply = *typed.(*Reply)
		}
		return err
	})
	return reply, err
}

// Answer decodes a request strictly and returns the reply as JSON of at most maxReply bytes.
// A page that is too large ends early.
func (t *Table) Answer(ctx context.Context, name string, body []byte, maxReply int) ([]byte, error) {
	e, err := t.find(name)
	if err != nil {
		return nil, err
	}
	req := reflect.New(e.Request).Interface()
	if err := wire.Decode(body, req); err != nil {
		return nil, err
	}
	var encoded []byte
	err = t.call(ctx, e, req, len(body), func(reply any) (err error) {
		encoded, err = e.encode(reply, maxReply)
		return err
	})
	return encoded, err
}

func (e *Entry) encode(reply any, maxReply int) ([]byte, error) {
	if encoded, ok := reply.(Encoded); ok && len(encoded) <= maxReply {
		return encoded, nil
	}
	reply, err := e.typed(reply)
	if err != nil {
		return nil, err
	}
	for {
		encoded, err := wire.Encode(reply)
		if err != nil || len(encoded) <= maxReply {
			return encoded, err
		}
		page, ok := reply.(interface{ Shrink(share float64) bool })
		if !ok || !page.Shrink(0.95*float64(maxReply)/float64(len(encoded))) {
			return nil, wire.Errorf(wire.TooLarge, "the reply has %d bytes and a message may have %d", len(encoded), maxReply)
		}
	}
}

// call runs a query in its lane, and hands the reply to finish while it still counts as in flight.
// size is that of the request.
func (t *Table) call(ctx context.Context, e *Entry, req any, size int, finish func(reply any) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer func(start time.Time) {
		if r := recover(); r != nil {
			t.log.Error().Str("query", e.Name).Bytes("stack", debug.Stack()).Msgf("a query panicked: %v", r)
			err = fmt.Errorf("query %s failed; see the worker's log", e.Name)
		}
		code := "ok"
		if err != nil {
			code = string(wire.AsError(err).Code)
		}
		t.duration.WithLabelValues(e.Name, code).Observe(time.Since(start).Seconds())
	}(time.Now())
	return t.gates[e.lane(req)].run(ctx, size, func() error {
		reply, err := e.run(ctx, req)
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		return finish(reply)
	})
}
