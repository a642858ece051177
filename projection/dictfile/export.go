package dictfile

import (
	"bufio"
	"encoding/csv"
	"io"
	"iter"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Records yields a dictionary's records. It may be run more than once.
type Records = iter.Seq2[wire.Record, error]

// whole ends with an error at a damaged record. A file without it would pass for the whole dictionary.
func whole(records Records) Records {
	return func(yield func(wire.Record, error) bool) {
		for record, err := range records {
			if record.Damaged {
				err = wire.Errorf(wire.Conflict, "record %s is damaged; import it again, or delete it", quote(record.Key))
			}
			if !yield(record, err) {
				return
			}
		}
	}
}

// WriteCSV writes a table that imports to the same records and holds no formula. Excel needs the
// byte-order mark to see UTF-8.
func WriteCSV(w io.Writer, definition wire.Definition, records Records, byteOrderMark bool) error {
	out := csv.NewWriter(bufio.NewWriterSize(w, 64<<10))
	var line []string
	writeHeader := func(columns []column) error {
		for _, c := range columns {
			line = append(line, c.name)
		}
		if byteOrderMark {
			line[0] = "\ufeff" + line[0]
		}
		return out.Write(line)
	}
	writeRow := func(cells []cell) error {
		for i, c := range cells {
			line[i] = c.text
		}
		return out.Write(line)
	}
	format := tableFormat{protect: guard, typeOf: func(gjson.Result) cellType { return cellText }}
	if err := writeTable(definition, records, format, writeHeader, writeRow); err != nil {
		return err
	}
	out.Flush()
	return out.Error()
}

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
	for record, err := range whole(records) {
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
