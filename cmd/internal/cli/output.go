package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/rp-dag/rp-dag/client/wire"
)

// show prints v as JSON with --json, and otherwise calls forPeople.
func (a *app) show(cmd *cobra.Command, v any, forPeople func(out io.Writer) error) error {
	if a.json {
		return printJSON(cmd.OutOrStdout(), v)
	}
	return forPeople(cmd.OutOrStdout())
}

// printJSON prints indented JSON that keeps every digit and holds nothing that a terminal would obey.
func printJSON(out io.Writer, v any) error {
	compact, err := jsonLine(v)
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

// jsonLine is printJSON's text on one line.
func jsonLine(v any) (string, error) {
	compact, err := wire.Encode(v)
	return spellOut(string(compact), escapeInJSON), err
}

func escapeInJSON(r rune) (escaped string) {
	for _, unit := range utf16.AppendRune(nil, r) {
		escaped += fmt.Sprintf(`\u%04x`, unit)
	}
	return escaped
}

// safeJSONLines does for a stream of compact JSON what jsonLine does for a value. It passes on whole
// lines only, so that no character is cut in two.
type safeJSONLines struct {
	out     io.Writer
	pending []byte
}

func (w *safeJSONLines) Write(p []byte) (int, error) {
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
	_, err := io.WriteString(w.out, safe.String())
	return len(p), err
}

// printable spells out the characters that a terminal would obey, so that users' text stays text.
func printable(s string) string {
	return spellOut(s, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

func spellOut(s string, spell func(rune) string) string {
	if isPlainASCII(s) {
		return s
	}
	var safe strings.Builder
	for _, r := range s {
		if actsOnTerminal(r) {
			safe.WriteString(spell(r))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

func isPlainASCII(s string) bool {
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' {
			return false
		}
	}
	return true
}

func actsOnTerminal(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}
