package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
)

// mistakes are common causes of syntax errors. One applies if the parser's complaint and a line of
// the file both match it.
var mistakes = []struct {
	complaint, line *regexp.Regexp
	advice          string
}{
	{regexp.MustCompile(``), regexp.MustCompile("^(```|~~~)"), "this is a Markdown code fence; remove it, and any text around the code"},
	{regexp.MustCompile(`tab character|cannot start any token`), regexp.MustCompile(`^ *\t\s*\S`), "YAML is indented with spaces, not tabs"},
	{regexp.MustCompile(``), regexp.MustCompile(`^[ -]*(\w+:)?\x{a0}`), "this line has a no-break space where YAML needs an ordinary one"},
	{regexp.MustCompile(`expected alphabetic`), regexp.MustCompile(`^[^#]*[:-] +\*(\W|$)`), "a value that starts with * needs quotes"},
}

// syntaxError turns the YAML parser's error into one that names the cause, where that is a common one.
func syntaxError(text []byte, err error) error {
	complaint := strings.TrimPrefix(err.Error(), "yaml: ")
	// The parser names a line up to one past the fault, and none if that is the first.
	from := 1
	_, _ = fmt.Sscanf(complaint, "line %d:", &from)
	lines := bytes.Split(text, []byte("\n"))
	for _, mistake := range mistakes {
		if !mistake.complaint.MatchString(complaint) {
			continue
		}
		for n := max(from-1, 1); n <= len(lines); n++ {
			if mistake.line.Match(lines[n-1]) {
				return wire.Errorf(wire.BadRequest, "line %d: %s", n, mistake.advice)
			}
		}
	}
	return wire.Errorf(wire.BadRequest, "not valid YAML or JSON: %s", complaint)
}

// commentInJSON refuses text that is JSON up to a comment. The YAML parser would take the comment
// for a part of the value next to it.
func commentInJSON(text []byte) error {
	syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage)))
	if !ok || syntax.Offset == 0 {
		return nil
	}
	before, rest := text[:syntax.Offset-1], text[syntax.Offset-1:]
	if !bytes.HasPrefix(rest, []byte("//")) && !bytes.HasPrefix(rest, []byte("/*")) {
		return nil
	}
	return wire.Errorf(wire.BadRequest, "line %d: JSON has no comments; remove it, or start it with # as in YAML", 1+bytes.Count(before, []byte("\n")))
}
