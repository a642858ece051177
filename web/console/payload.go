package console

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"html/template"
	"net/http"
	"slices"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/web/api"
)

// A payload is one field of an entry. One that the tree left out has a size and an address instead.
type payload struct {
	Name string
	HTML template.HTML
	Size int64
	URL  string
	// Version changes when the entry is written anew, so that what was loaded from URL is loaded again.
	Version   string
	RevealURL string
}

// The fields that a run's page shows in places of their own.
var (
	shownOfRun = []string{
		"workflow", "status", "startedAt", "endedAt", "wakeAt", "error", "labels", "parentExecutionId", "parentNode", "parentSeq",
	}
	shownOfNode = []string{"node", "kind", "state", "startedAt", "endedAt", "wakeAt", "error", "attempt", "childExecutionId"}
)

// payloadsOf returns the fields of an entry that are not shown elsewhere, a runtime's own among them,
// and the malformed ones as they were written.
func (r *request) payloadsOf(key wire.Key, written []byte, omitted map[string]int, malformed []string) (payloads []payload) {
	shown := shownOfNode
	if key.Seq == wire.RunSeq {
		shown = shownOfRun
	}
	for name, value := range wire.Fields(written) {
		if omitted[name] == 0 && (!slices.Contains(shown, name) || slices.Contains(malformed, name)) {
			payloads = append(payloads, payload{Name: name, HTML: formatJSON(value), RevealURL: r.revealURL(key, name, value)})
		}
	}
	for _, name := range sortedKeys(omitted) {
		payloads = append(payloads, payload{
			Name: name, Size: int64(omitted[name]), URL: payloadURL(key, name),
			Version: fmt.Sprintf("%d-%x", omitted[name], crc32.ChecksumIEEE(written)),
		})
	}
	return payloads
}

func payloadURL(key wire.Key, field string) string {
	return link("/payload", "key", key.String(), "field", field)
}

// revealURL leads to the secrets in a field, if it has some and the caller may see them.
func (r *request) revealURL(key wire.Key, field string, value []byte) string {
	return textIf(r.canWrite() && hasMask(string(value)), payloadURL(key, field)+"&reveal=1")
}

// readEntry gives an entry masked, unless the full token asks to have it revealed.
func (c *Console) readEntry(r *request) ([]byte, error) {
	if r.get("reveal") == "" {
		return c.log.WholeEntry(r.ctx, r.get("key"))
	}
	if err := access.Require(r.ctx, access.Writer); err != nil {
		return nil, err
	}
	return wire.WholeEntry(r.ctx, c.log.Entry, r.get("key"))
}

type payloadPage struct {
	RevealURL string
	Key       wire.Key
	Field     string
	HTML      template.HTML
}

// payload shows one large field. The script lifts it into the run's page.
func (c *Console) payload(r *request) (page, error) {
	if err := c.wholeTrees.Acquire(r.ctx, 1); err != nil {
		return page{}, err
	}
	defer c.wholeTrees.Release(1)
	entry, err := c.readEntry(r)
	if err != nil {
		return page{}, err
	}
	data := payloadPage{Field: r.get("field")}
	data.Key, _ = wire.ParseKey(r.get("key"))
	for name, value := range wire.Fields(bytes.TrimPrefix(entry, []byte(wire.EntryMagic))) {
		if name == data.Field {
			data.HTML, data.RevealURL = formatJSON(value), r.revealURL(data.Key, name, value)
		}
	}
	if data.HTML == "" {
		return page{}, wire.Errorf(wire.NotFound, "The entry %s has no field %q.", data.Key, data.Field)
	}
	return page{template: "payload", Title: data.Field, Section: "runs", Data: data}, nil
}

// downloadEntry gives an entry's JSON as the runtime wrote it, but for its secrets.
func (c *Console) downloadEntry(w http.ResponseWriter, r *request) error {
	entry, err := c.log.WholeEntry(r.ctx, r.get("key"))
	if err != nil {
		return err
	}
	api.Attach(w, r.get("key")+".json")
	_, _ = w.Write(bytes.TrimPrefix(entry, []byte(wire.EntryMagic)))
	return nil
}
