package api

import (
	"context"
	"net/http"
	"regexp"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
)

// LogSource reads the execution log through the table.
func LogSource(t *query.Table) analysis.Source {
	return analysis.Source{Tree: asker(t, wire.ExecutionTree), Entry: asker(t, wire.GetEntry), List: asker(t, wire.ListExecutions)}
}

func asker[Req, Reply any](t *query.Table, q wire.Query[Req, Reply]) func(context.Context, Req) (Reply, error) {
	return func(ctx context.Context, req Req) (Reply, error) { return query.Ask(ctx, t, q, req) }
}

type exportRequest struct {
	ID     string `json:"id"`
	Format string `json:"format,omitempty" jsonschema:"json or otlp; json unless set"`
}

func (a *API) export(w http.ResponseWriter, r *http.Request) error {
	body, err := readRequest(r, nil)
	if err != nil {
		return err
	}
	var req exportRequest
	if err := wire.Decode(body, &req); err != nil {
		return err
	}
	source, out := LogSource(a.Table), &download{w: w}
	switch req.Format {
	case "", "json":
		out.name = req.ID + ".json"
		err = source.ExportJSON(r.Context(), out, req.ID)
	case "otlp":
		out.name = req.ID + ".otlp.json"
		err = source.ExportOTLP(r.Context(), out, req.ID, time.Now())
	default:
		return wire.Errorf(wire.BadRequest, "format must be json or otlp, not %q", req.Format)
	}
	if err != nil && out.started {
		// Breaking the connection is the only way left to say that the file is not whole.
		panic(http.ErrAbortHandler)
	}
	return err
}

// A download sends its headers with its first bytes, and may take as long as its reader keeps reading.
type download struct {
	w       http.ResponseWriter
	name    string
	started bool
}

func (d *download) Write(p []byte) (int, error) {
	if !d.started {
		d.started = true
		Attach(d.w, d.name)
	}
	if err := http.NewResponseController(d.w).SetWriteDeadline(time.Now().Add(time.Minute)); err != nil {
		return 0, err
	}
	return d.w.Write(p)
}

var unsafeInFileName = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// Attach makes the response a JSON file to save. The name may hold a user's text.
func Attach(w http.ResponseWriter, name string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Disposition", `attachment; filename="`+unsafeInFileName.ReplaceAllString(name, "_")+`"`)
}
