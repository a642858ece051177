// Package api serves the table of queries and commands as JSON over HTTP.
package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/worker/outbox"
)

// Prefix starts the path of every route.
const Prefix = "/api/v1/"

// maxReply is where a page ends early.
const maxReply = 8 << 20

// Config is what the API serves from.
type Config struct {
	Table  *query.Table
	Outbox *outbox.Outbox
	// Backup streams a copy of the stores.
	Backup http.Handler
	// Skip passes an order on to the feed that has stopped.
	Skip func(context.Context, wire.SkipRequest) error
	// Erase sends an erasure to every partition.
	Erase func(context.Context, wire.EraseRequest) (wire.EraseOutcome, error)
}

// An API is the handler of every path under Prefix.
type API struct {
	Config
	mux *http.ServeMux
	// commands holds the patterns whose refusals are outcomes.
	commands map[string]bool
}

// A handler leaves it to its caller to answer with the error that it returns.
type handler func(http.ResponseWriter, *http.Request) error

// New routes the table, which must be complete.
func New(config Config) *API {
	a := &API{Config: config, mux: http.NewServeMux(), commands: map[string]bool{}}
	for _, q := range a.Table.Queries() {
		a.route(q.Name, access.Reader, a.query(q), http.MethodGet, http.MethodPost)
	}
	for _, c := range a.Table.Commands() {
		handle := a.command(c)
		if c.Name == wire.EraseRuns.Name {
			handle = a.erase
		}
		a.routeCommand(c.Name, handle)
	}
	a.routeCommand("admin/projections/{dict}/backfill", a.backfill)
	a.routeCommand("admin/skip", a.skip)
	a.route("admin/backup", access.Writer, a.backup, http.MethodGet)
	a.route("export", access.Reader, a.export, http.MethodGet)
	a.route("outbox", access.Reader, a.listOutbox, http.MethodGet)
	a.routeDocuments()
	a.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		a.Refuse(w, r, wire.Errorf(wire.NotFound, "there is no route %s; %sopenapi.json lists them", r.URL.Path, Prefix))
	})
	return a
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) { a.mux.ServeHTTP(w, r) }

func (a *API) routeCommand(path string, handle handler) {
	a.commands[Prefix+path] = true
	a.route(path, access.Writer, handle, http.MethodPost)
}

func (a *API) route(path string, role access.Role, handle handler, methods ...string) {
	allowed := strings.Join(methods, ", ")
	a.mux.HandleFunc(Prefix+path, func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(methods, r.Method) {
			w.Header().Set("Allow", allowed)
			a.refuse(w, r, http.StatusMethodNotAllowed, wire.Errorf(wire.BadRequest, "%s takes %s, not %s", r.URL.Path, allowed, r.Method))
			return
		}
		err := access.Require(r.Context(), role)
		if err == nil {
			err = handle(w, r)
		}
		if err != nil {
			a.Refuse(w, r, err)
		}
	})
}

func (a *API) query(q *query.Entry) handler {
	fields := fieldKinds(q.Request)
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := readRequest(r, fields)
		if err != nil {
			return err
		}
		reply, err := a.answer(r.Context(), q.Name, body)
		if err == nil {
			writeBody(w, http.StatusOK, reply)
		}
		return err
	}
}

func (a *API) answer(ctx context.Context, name string, body []byte) ([]byte, error) {
	if name != wire.ListAvailableWorkflows.Name {
		return a.Table.Answer(ctx, name, body, maxReply)
	}
	if err := wire.Decode(body, &wire.Empty{}); err != nil {
		return nil, err
	}
	catalogue, err := query.Ask(ctx, a.Table, wire.ListAvailableWorkflows, wire.Empty{})
	if err != nil {
		return nil, err
	}
	return wire.Encode(catalogue.WithoutSources())
}

func (a *API) command(c query.CommandEntry) handler {
	fields := fieldKinds(c.Request)
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := readRequest(r, fields)
		if err != nil {
			return err
		}
		return a.submit(w, r, c.Subject, body)
	}
}

// backfill is the backfill command with the dictionary named in the path.
func (a *API) backfill(w http.ResponseWriter, r *http.Request) error {
	parameters, body, err := readParts(r, fieldKinds(reflect.TypeFor[wire.BackfillRequest]()))
	if err != nil {
		return err
	}
	var req wire.BackfillRequest
	if err := errors.Join(wire.Decode(body, &req), wire.Decode(parameters, &req)); err != nil {
		return err
	}
	req.Dictionary = r.PathValue("dict")
	if body, err = wire.Encode(req); err != nil {
		return err
	}
	return a.submit(w, r, wire.Backfill.Subject, body)
}

func (a *API) skip(w http.ResponseWriter, r *http.Request) error {
	body, err := readRequest(r, fieldKinds(reflect.TypeFor[wire.SkipRequest]()))
	if err != nil {
		return err
	}
	var req wire.SkipRequest
	if err := wire.Decode(body, &req); err != nil {
		return err
	}
	if err := a.Skip(r.Context(), req); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, wire.Accepted)
}

// Queued is the body of a 202: the command is safe on a disk, and has not taken effect yet.
type Queued struct {
	Status    string `json:"status" jsonschema:"always queued"`
	RequestID string `json:"requestId" jsonschema:"send the command again with this id to learn its outcome"`
	Message   string `json:"message"`
}

// submit passes the body on undecoded, so that it meets the same checks as one published over NATS.
func (a *API) submit(w http.ResponseWriter, r *http.Request, subject string, body []byte) error {
	outcome, err := a.Outbox.Submit(r.Context(), subject, body)
	if queued, ok := errors.AsType[*outbox.Queued](err); ok {
		return writeJSON(w, http.StatusAccepted, Queued{Status: "queued", RequestID: queued.RequestID, Message: queued.Error()})
	}
	if err == nil {
		writeBody(w, http.StatusOK, outcome)
	}
	return err
}

func (a *API) listOutbox(w http.ResponseWriter, _ *http.Request) error {
	contents, err := a.Outbox.Contents()
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, contents)
}

func (a *API) backup(w http.ResponseWriter, r *http.Request) error {
	// A copy of the stores takes as long as they are large.
	if err := http.NewResponseController(w).SetWriteDeadline(time.Time{}); err != nil {
		return err
	}
	a.Backup.ServeHTTP(w, r)
	return nil
}

var statuses = map[wire.Code]int{
	wire.BadRequest:     http.StatusBadRequest,
	access.Unauthorized: http.StatusUnauthorized,
	access.Forbidden:    http.StatusForbidden,
	access.TooManyTries: http.StatusTooManyRequests,
	wire.NotFound:       http.StatusNotFound,
	wire.Conflict:       http.StatusConflict,
	wire.TooLarge:       http.StatusRequestEntityTooLarge,
	wire.Unavailable:    http.StatusServiceUnavailable,
}

// StatusOf returns the HTTP status that fits an error's code.
func StatusOf(err error) int {
	return cmp.Or(statuses[wire.AsError(err).Code], http.StatusInternalServerError)
}

// Refuse answers with the body that a refused command or a failed query has over NATS, whichever
// the request is, and however early it was stopped.
func (a *API) Refuse(w http.ResponseWriter, r *http.Request, err error) {
	a.refuse(w, r, StatusOf(err), wire.AsError(err))
}

func (a *API) refuse(w http.ResponseWriter, r *http.Request, status int, failure *wire.Error) {
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="rp-dag"`)
	}
	var body any = wire.ErrorReply{Error: failure}
	if _, pattern := a.mux.Handler(r); a.commands[pattern] {
		body = wire.Result{Error: failure}
	}
	_ = writeJSON(w, status, body) // Two strings always encode.
}

func writeJSON(w http.ResponseWriter, status int, v any) error {
	body, err := wire.Encode(v)
	if err == nil {
		writeBody(w, status, body)
	}
	return err
}

func writeBody(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body)
	_, _ = io.WriteString(w, "\n")
}
