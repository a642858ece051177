package term

import (
	"io"
	"os"

	xterm "golang.org/x/term"
)

// A Style is the parameter of an ANSI colour code. It only ever adds to what the text says.
type Style string

// The styles in use.
const (
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Cyan   Style = "36"
)

// Styled is a table cell with a colour.
type Styled struct {
	Text  string
	Style Style
}

// Of gives text this style.
func (s Style) Of(text string) Styled { return Styled{text, s} }

// Painted is the text between its colour codes.
func (s Styled) Painted() string {
	if s.Style == "" || s.Text == "" {
		return s.Text
	}
	return "\x1b[" + string(s.Style) + "m" + s.Text + "\x1b[0m"
}

// IsTerminal reports whether a reader or writer is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && xterm.IsTerminal(int(file.Fd()))
}

// WantsColour reports whether out is a terminal whose user has not asked for plain text.
func WantsColour(out io.Writer) bool {
	return IsTerminal(out) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}
