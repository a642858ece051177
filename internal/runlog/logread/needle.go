package logread

import (
	"bytes"

	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/textfold"
)

// foldWindow is how much of an entry is folded at a time, so that a large one needs no large buffer.
const foldWindow = 32 << 10

// A needle finds one text in JSON, whatever its letter case, normal form and escapes.
// It is not safe for concurrent use.
type needle struct {
	folded, window []byte
}

func newNeedle(text string) *needle { return &needle{folded: textfold.Append(nil, []byte(text))} }

// inText looks in plain text.
func (n *needle) inText(text []byte) bool {
	n.window = textfold.Append(n.window[:0], text)
	return bytes.Contains(n.window, n.folded)
}

// inEntry looks in the values of the searched fields. Most entries are ruled out without parsing them.
func (n *needle) inEntry(entry []byte, ofRun bool) bool {
	if !n.inJSON(entry) {
		return false
	}
	for value := range runlog.SearchedValues(entry, ofRun) {
		if n.inJSON(value) {
			return true
		}
	}
	return false
}

func (n *needle) inJSON(raw []byte) bool {
	n.window = n.window[:0]
	for len(raw) > 0 {
		overlap := n.window[max(0, len(n.window)-len(n.folded)):]
		n.window, raw = textfold.AppendJSON(append(n.window[:0], overlap...), raw, foldWindow)
		if bytes.Contains(n.window, n.folded) {
			return true
		}
	}
	return false
}
