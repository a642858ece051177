package console

import (
	"slices"
	"strings"
	"unicode"

	"github.com/rp-dag/rp-dag/client/wire"
)

// A stack trace has its cause at one end or the other, depending on the language. Both ends are always shown.
const (
	firstErrorLines = 4
	lastErrorLines  = 6
	// maxGistBytes bounds each line of an error in a list.
	maxGistBytes = 200
)

// An errorText is an error whose middle, if it has many lines, is folded away.
type errorText struct {
	Head, Middle, Tail string
	MiddleLines        int
}

func foldError(text string) errorText {
	text = strings.TrimRightFunc(text, unicode.IsSpace)
	lines := strings.Split(text, "\n")
	tail := len(lines) - lastErrorLines
	if tail-firstErrorLines < 3 {
		return errorText{Head: text}
	}
	return errorText{
		Head: strings.Join(lines[:firstErrorLines], "\n"), Middle: strings.Join(lines[firstErrorLines:tail], "\n"),
		Tail: strings.Join(lines[tail:], "\n"), MiddleLines: tail - firstErrorLines,
	}
}

// errorGist is an error for a list: its first line, and the last that is no frame of a stack.
func errorGist(text string) []string {
	if text = strings.TrimSpace(text); text == "" {
		return nil
	}
	lines := strings.Split(text, "\n")
	gist := []string{wire.ClipMiddle(lines[0], maxGistBytes)}
	for _, line := range slices.Backward(lines[1:]) {
		if line != "" && !unicode.IsSpace(rune(line[0])) {
			return append(gist, wire.ClipMiddle(line, maxGistBytes))
		}
	}
	return gist
}
