package console

import (
	"bytes"
	"html/template"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/web/api"
)

const (
	// maxFormatted is as much of one value as a browser lays out without stalling.
	maxFormatted = 512 << 10
	// maxIndent keeps the indentation of deeply nested values from growing with the square of their size.
	maxIndent = 24
)

// formatJSON indents and colours valid JSON. It copies each token, so numbers keep every digit.
func formatJSON(raw []byte) template.HTML {
	var out strings.Builder
	depth := 0
	newline := func() {
		out.WriteByte('\n')
		out.WriteString(strings.Repeat("  ", min(max(depth, 0), maxIndent)))
	}
	for raw = trimSpace(raw); len(raw) > 0 && out.Len() < maxFormatted; {
		token := raw[:tokenLen(raw)]
		raw = trimSpace(raw[len(token):])
		switch c := token[0]; c {
		case '{', '[':
			if out.WriteByte(c); len(raw) > 0 && (raw[0] == '}' || raw[0] == ']') {
				out.WriteByte(raw[0])
				raw = trimSpace(raw[1:])
				continue
			}
			depth++
			newline()
		case '}', ']':
			depth--
			newline()
			out.WriteByte(c)
		case ',':
			out.WriteByte(c)
			newline()
		case ':':
			out.WriteString(": ")
		default:
			writeValue(&out, token, len(raw) > 0 && raw[0] == ':')
		}
	}
	if out.Len() >= maxFormatted {
		out.WriteString("\n<em>… cut short here; download the entry for the rest</em>")
	}
	return template.HTML(out.String())
}

// writeValue writes a name as <b>, a string as <i> and any other value as <u>, for the stylesheet to colour.
func writeValue(out *strings.Builder, token []byte, isName bool) {
	start, end := "<u>", "</u>"
	if isName {
		start, end = "<b>", "</b>"
	} else if token[0] == '"' {
		start, end = "<i>", "</i>"
	}
	out.WriteString(start)
	template.HTMLEscape(out, bytes.ToValidUTF8(token[:min(len(token), maxFormatted)], []byte("\uFFFD")))
	out.WriteString(end)
}

func trimSpace(raw []byte) []byte { return bytes.TrimLeft(raw, " \t\r\n") }

func tokenLen(raw []byte) int {
	if raw[0] != '"' {
		if end := bytes.IndexAny(raw, "{}[],: \t\r\n"); end >= 0 {
			return max(end, 1)
		}
		return len(raw)
	}
	for i := 1; i < len(raw); i++ {
		switch raw[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	return len(raw)
}

// A payload is one field of an entry. One that the tree left out has a size and an address instead.
type payload struct {
	Name string
	HTML template.HTML
	Size int64
	URL  string
}

// payloadsOf returns the fields of an entry that are not shown elsewhere, a runtime's own among them.
func payloadsOf(key wire.Key, written []byte, omitted map[string]int) (payloads []payload) {
	gjson.ParseBytes(written).ForEach(func(name, value gjson.Result) bool {
		if !shownElsewhere[name.Str] && omitted[name.Str] == 0 {
			payloads = append(payloads, payload{Name: name.Str, HTML: formatJSON([]byte(value.Raw))})
		}
		return true
	})
	for _, name := range sortedKeys(omitted) {
		payloads = append(payloads, payload{Name: name, Size: int64(omitted[name]), URL: link("/payload", "key", key.String(), "field", name)})
	}
	return payloads
}

var shownElsewhere = map[string]bool{
	"node": true, "kind": true, "state": true, "startedAt": true, "endedAt": true, "error": true, "childExecutionId": true,
	"workflow": true, "status": true, "labels": true, "parentExecutionId": true, "parentNode": true, "parentSeq": true,
}

type payloadPage struct {
	Key   wire.Key
	Field string
	HTML  template.HTML
}

// payload shows one large field. The script lifts it into the run's page.
func (c *Console) payload(r *request) (page, error) {
	if err := c.wholeTrees.Acquire(r.ctx, 1); err != nil {
		return page{}, err
	}
	defer c.wholeTrees.Release(1)
	entry, err := c.log.WholeEntry(r.ctx, r.get("key"))
	if err != nil {
		return page{}, err
	}
	data := payloadPage{Field: r.get("field")}
	data.Key, _ = wire.ParseKey(r.get("key"))
	gjson.ParseBytes(bytes.TrimPrefix(entry, []byte(wire.EntryMagic))).ForEach(func(name, value gjson.Result) bool {
		if name.Str == data.Field {
			data.HTML = formatJSON([]byte(value.Raw))
		}
		return true
	})
	if data.HTML == "" {
		return page{}, wire.Errorf(wire.NotFound, "The entry %s has no field %q.", data.Key, data.Field)
	}
	return page{template: "payload", Title: data.Field, Section: "runs", Data: data}, nil
}

// downloadEntry gives an entry's JSON as the runtime wrote it.
func (c *Console) downloadEntry(w http.ResponseWriter, r *request) error {
	entry, err := c.log.WholeEntry(r.ctx, r.get("key"))
	if err != nil {
		return err
	}
	api.Attach(w, r.get("key")+".json")
	_, _ = w.Write(bytes.TrimPrefix(entry, []byte(wire.EntryMagic)))
	return nil
}

func sortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}
