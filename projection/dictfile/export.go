package dictfile

import (
	"bufio"
	"io"
	"iter"
	"strconv"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Records yields a dictionary's records. It may be run more than once.
type Records = iter.Seq2[wire.Record, error]

// WriteJSONLines writes each record on a line, as the change that would create it.
func WriteJSONLines(w io.Writer, records Records) error {
	return writeChanges(w, records, "", "", "")
}

// WriteJSON writes the same changes as one array.
func WriteJSON(w io.Writer, records Records) error {
	return writeChanges(w, records, "[", ",", "]\n")
}

func writeChanges(w io.Writer, records Records, opening, between, closing string) error {
	out := bufio.NewWriterSize(w, 64<<10)
	line, before := []byte(opening), ""
	for record, err := range records {
		if err != nil {
			return err
		}
		line = wire.AppendJSONString(append(append(line, before...), `{"key":`...), record.Key)
		if record.Version != nil {
			line = strconv.AppendInt(append(line, `,"version":`...), *record.Version, 10)
		}
		line = append(append(append(line, `,"data":`...), record.Data...), '}')
		if _, err := out.Write(line); err != nil {
			return err
		}
		line, before = line[:0], between+"\n"
	}
	if before != "" {
		line = append(line, '\n')
	}
	// Flush reports the write's error.
	_, _ = out.Write(append(line, closing...))
	return out.Flush()
}
