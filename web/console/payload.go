package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"html/template"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rp-dag/rp-dag/client/mask"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/web/api"
)

const (
	// maxFormatted is as much of one value as a browser lays out without stalling.
	maxFormatted = 512 << 10
	// maxIndent keeps the indentation of deeply nested values from growing with the square of their size.
	maxIndent = 24
)

// formatJSON indents and colours valid JSON, with its strings as the text that they hold.
func formatJSON(raw []byte) template.HTML { return indentJSON(raw, asText) }

// formatSource is formatJSON for what people copy into a file: it stays JSON.
func formatSource(raw []byte) template.HTML {
	return indentJSON(raw, func(token []byte) []byte { return token })
}

// asText resolves the escapes of a string token. A character that cannot be seen, or that would change how
// others are shown, stays an escape. Any other token is copied, so numbers keep every digit.
func asText(token []byte) []byte {
	var text string
	if !bytes.ContainsRune(token, '\\') || json.Unmarshal(token, &text) != nil {
		return token
	}
	shown := []byte{'"'}
	for _, c := range strings.ReplaceAll(text, "\r\n", "\n") {
		if unicode.IsGraphic(c) || c == '\n' || c == '\t' || unicode.Is(unicode.Join_Control, c) {
			shown = utf8.AppendRune(shown, c)
		} else {
			shown = fmt.Appendf(shown, `\u%04x`, c)
		}
	}
	return append(shown, '"')
}

func indentJSON(raw []byte, spell func(token []byte) []byte) template.HTML {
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
			out.WriteByte(c)
			if len(raw) > 0 && (raw[0] == '}' || raw[0] == ']') {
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
			writeValue(&out, spell(token), len(raw) > 0 && raw[0] == ':')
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

// hasMask reports whether a value stands in for a secret anywhere.
func hasMask(text string) bool { return strings.Contains(text, mask.Text) }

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

func sortedKeys[V any](m map[string]V) []string {
	if len(m) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}
