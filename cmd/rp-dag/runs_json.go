package main

import (
	"bufio"
	"io"
	"iter"

	"github.com/rp-dag/rp-dag/client/wire"
)

// writeTreeJSON prints all pages as one, in the shape of the executionTree reply, a row a line.
// It holds one page of rows at a time. After an error the document is left unfinished, so that no
// script takes it for the whole tree.
func writeTreeJSON(out io.Writer, pages iter.Seq2[wire.Tree, error]) (wire.Run, error) {
	doc := &jsonStream{Writer: bufio.NewWriterSize(out, 64<<10)}
	var (
		first wire.Tree
		runs  []wire.Run
		seen  = map[string]bool{}
		rows  int
	)
	for page, err := range pages {
		if err != nil {
			return wire.Run{}, err
		}
		if len(seen) == 0 {
			first, runs, seen[page.Execution.ID] = page, []wire.Run{page.Execution}, true
			doc.value("{\n  \"execution\": ", page.Execution)
			doc.text(",\n  \"rows\": [")
		}
		for _, run := range page.Executions {
			if !seen[run.ID] {
				seen[run.ID], runs = true, append(runs, run)
			}
		}
		for _, row := range page.Rows {
			doc.item(rows, row)
			rows++
		}
		if err := doc.flush(); err != nil {
			return wire.Run{}, err
		}
	}
	doc.text("\n  ],\n  \"executions\": [")
	for i, run := range runs {
		doc.item(i, run)
	}
	doc.value("\n  ],\n  \"totalRows\": ", rows)
	if first.Failure != nil {
		doc.value(",\n  \"failure\": ", first.Failure)
	}
	doc.text("\n}\n")
	return first.Execution, doc.flush()
}

// A jsonStream writes a document piece by piece, and keeps the first error for flush.
type jsonStream struct {
	*bufio.Writer
	err error
}

func (s *jsonStream) text(text string) { _, _ = s.WriteString(text) }

func (s *jsonStream) value(before string, v any) {
	line, err := jsonLine(v)
	if s.err == nil {
		s.err = err
	}
	s.text(before)
	s.text(line)
}

// item writes the element of an array that has this index.
func (s *jsonStream) item(index int, v any) {
	if index > 0 {
		s.text(",")
	}
	s.value("\n    ", v)
}

func (s *jsonStream) flush() error {
	if s.err != nil {
		return s.err
	}
	return s.Flush()
}
