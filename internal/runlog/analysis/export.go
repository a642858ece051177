package analysis

import (
	"bufio"
	"context"
	"encoding/json"
	"io"

	"github.com/rp-dag/rp-dag/client/wire"
)

// ExportJSON writes a run's whole tree in the shape of an executionTree reply, with
// every omitted field in full. It holds the runs and one page of rows in memory. If the run is not
// found, nothing is written.
func (s Source) ExportJSON(ctx context.Context, w io.Writer, id string) error {
	out := newStream(w)
	var tree gathered
	out.open(`{"rows":[`)
	err := s.EachPage(ctx, id, func(page wire.Tree) error {
		tree.add(page)
		return each(page.Rows, func(row wire.Row) error { return out.item(s.WholeRow(ctx, row)) })
	})
	if err != nil {
		return err
	}
	out.open("\n],\"executions\":[")
	if err := each(tree.Executions, func(run wire.Run) error { return out.item(s.WholeRun(ctx, run)) }); err != nil {
		return err
	}
	out.open("\n],\"execution\":")
	if err := out.item(s.WholeRun(ctx, tree.Execution)); err != nil {
		return err
	}
	rest, err := wire.Encode(struct {
		TotalRows int               `json:"totalRows"`
		Failure   *wire.TreeFailure `json:"failure,omitempty"`
		Current   *wire.TreeCurrent `json:"current,omitempty"`
	}{tree.TotalRows, tree.Failure, tree.Current})
	if err != nil {
		return err
	}
	return out.end("," + string(rest[1:]))
}

func each[T any](items []T, fn func(T) error) error {
	for _, item := range items {
		if err := fn(item); err != nil {
			return err
		}
	}
	return nil
}

// A stream writes a JSON document whose arrays may not fit in memory.
type stream struct {
	// w remembers its first error, which the next item or the end returns.
	w         *bufio.Writer
	separator string
}

func newStream(w io.Writer) *stream { return &stream{w: bufio.NewWriterSize(w, 64<<10)} }

// open writes text that ends where the next items belong.
func (s *stream) open(text string) {
	_, _ = s.w.WriteString(text)
	s.separator = "\n"
}

// item writes v, unless making it has failed.
func (s *stream) item(v any, err error) error {
	if err != nil {
		return err
	}
	var encoded []byte
	if entry, ok := v.(json.Marshaler); ok {
		// The encoder would refuse a payload that is nested more deeply than it allows.
		encoded, err = entry.MarshalJSON()
		flatten(encoded)
	} else {
		encoded, err = wire.Encode(v)
	}
	if err != nil {
		return err
	}
	_, _ = s.w.WriteString(s.separator)
	s.separator = ",\n"
	_, err = s.w.Write(encoded)
	return err
}

// flatten puts JSON on one line. A control character in it can only be the runtime's indentation.
func flatten(encoded []byte) {
	for i, c := range encoded {
		encoded[i] = max(c, ' ')
	}
}

func (s *stream) end(text string) error {
	_, _ = s.w.WriteString(text + "\n")
	return s.w.Flush()
}
