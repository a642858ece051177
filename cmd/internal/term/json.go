package term

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"

	"github.com/rp-dag/rp-dag/client/wire"
)

// PrintJSON prints indented JSON that keeps every digit and holds nothing that a terminal would obey.
func PrintJSON(out io.Writer, v any) error {
	compact, err := JSONLine(v)
	if err != nil {
		return err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, []byte(compact), "", "  "); err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, indented.String())
	return err
}

// JSONLine is PrintJSON's text on one line.
func JSONLine(v any) (string, error) {
	compact, err := wire.Encode(v)
	return spellOut(string(compact), escapeInJSON), err
}

func escapeInJSON(r rune) (escaped string) {
	for _, unit := range utf16.AppendRune(nil, r) {
		escaped += fmt.Sprintf(`\u%04x`, unit)
	}
	return escaped
}

// SafeJSONLines does for a stream of compact JSON what JSONLine does for a value. It passes on whole
// lines only, so that no character is cut in two.
type SafeJSONLines struct {
	Out     io.Writer
	pending []byte
}

func (w *SafeJSONLines) Write(p []byte) (int, error) {
	end := bytes.LastIndexByte(p, '\n') + 1
	if end == 0 {
		w.pending = append(w.pending, p...)
		return len(p), nil
	}
	var safe strings.Builder
	for line := range strings.Lines(string(append(w.pending, p[:end]...))) {
		safe.WriteString(spellOut(line[:len(line)-1], escapeInJSON))
		safe.WriteByte('\n')
	}
	w.pending = append(w.pending[:0], p[end:]...)
	_, err := io.WriteString(w.Out, safe.String())
	return len(p), err
}
