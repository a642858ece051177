package console

import (
	"encoding/hex"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/query"
	"github.com/rp-dag/rp-dag/internal/query/filter"
)

// Of a body that is not JSON, so much is shown as text, or else in hexadecimal.
const (
	shownTextBytes   = 16 << 10
	shownBinaryBytes = 512
)

type firingPage struct {
	wire.FiringDetail
	// Body is the start of a body that is not JSON, and Cut says that the event had more.
	Body      string
	Cut       bool
	Runs      []runRow
	RunCount  int
	RunsError string
	Form      confirmation
}

func firingURL(id string) string { return link("/firing", "id", id) }

func (c *Console) firing(r *request) (page, error) {
	detail, err := query.Ask(r.ctx, c.Table, wire.GetFiring, wire.FiringRequest{ID: r.get("id")})
	if err != nil {
		return page{}, err
	}
	data := &firingPage{FiringDetail: detail, Form: r.confirmation(firingURL(detail.ID), "")}
	if detail.Data == nil {
		var shown int
		data.Body, shown = bodyText(detail.Bytes)
		data.Cut = shown < detail.Size
	}
	runs, err := c.log.List(r.ctx, wire.ListExecutionsRequest{Filter: filter.StartedBy(detail.ID)})
	if err != nil {
		data.RunsError = err.Error()
	}
	data.RunCount = runs.TotalCount
	for i := range runs.Items {
		data.Runs = append(data.Runs, newRunRow(&runs.Items[i], r.now))
	}
	return page{template: "firing", Title: "Firing " + detail.ID, Section: "triggers", Data: data, LiveURL: firingURL(detail.ID)}, nil
}

// bodyText shows the start of a body, and says how many bytes that is.
func bodyText(body []byte) (text string, shown int) {
	start := body[:min(len(body), shownTextBytes)]
	text = strings.ToValidUTF8(string(start), "")
	// A body that was cut may end in part of a character.
	if strings.HasPrefix(string(start), text) && len(start)-len(text) < utf8.UTFMax && !strings.Contains(text, "\x00") {
		return text, len(text)
	}
	start = start[:min(len(start), shownBinaryBytes)]
	return hex.Dump(start), len(start)
}

// actOnFiring retries or discards a failed firing, or fires any firing's event again.
func (c *Console) actOnFiring(r *request) (p page, err error) {
	id := r.get("id")
	failed := wire.FailedFirings{Request: r.once(), IDs: []string{id}, Attribution: r.attribution()}
	switch action := r.get("do"); action {
	case "retry":
		p, err = submit(c, r, wire.RetryFirings, failed, firingURL(id), "retried")
	case "discard":
		p, err = submit(c, r, wire.DiscardFirings, failed, firingURL(id), "discarded")
	case "rerun":
		p, err = c.fireAgain(r, id)
	default:
		err = wire.Errorf(wire.BadRequest, "a firing can be retried, discarded or rerun, not %q", action)
	}
	if err != nil {
		return refused(r, c.firing, err)
	}
	return p, nil
}

func (c *Console) fireAgain(r *request, id string) (page, error) {
	outcome, queued, err := send(c, r, wire.FireTrigger, wire.FireRequest{Request: r.once(), Rerun: id, Attribution: r.attribution()})
	if err != nil {
		return page{}, err
	}
	if queued {
		return leadTo(firingURL(id), "queued")
	}
	return leadTo(firingURL(outcome.Firing.ID), "fired")
}

// firingOfRun leads to the firing that started a run, which is where it can be rerun.
func (c *Console) firingOfRun(w http.ResponseWriter, r *request) error {
	id, err := c.log.FiringOf(r.ctx, r.get("run"))
	if wire.HasCode(err, wire.Conflict) {
		return wire.Errorf(wire.NotFound, "%v", err)
	}
	if err == nil {
		http.Redirect(w, r.Request, firingURL(id), http.StatusSeeOther)
	}
	return err
}
