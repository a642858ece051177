package wire

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"
)

// ReadRun reads a run's entry, which must be a valid JSON object, less the named fields. What the
// entry says under the name of a mark is dropped, and bytes that are not UTF-8 become U+FFFD.
// The result shares no memory with entry.
func ReadRun(id string, entry []byte, without ...string) Run {
	r := Run{ID: id}
	var ignored Run
	r.Written = readEntry(entry, func(m member) bool {
		return ignored.setMark(m) || slices.Contains(without, string(m.name))
	}, r.setField)
	return r
}

// ReadRow reads a node's entry as ReadRun reads a run's.
func ReadRow(key Key, entry []byte) Row {
	r := Row{ExecutionID: key.ExecutionID, Seq: key.Seq}
	var ignored Row
	r.Written = readEntry(entry, ignored.setMark, r.setField)
	return r
}

// UnmarshalJSON reads a run of a reply.
func (r *Run) UnmarshalJSON(data []byte) error {
	return decodeEntry(data, func() {
		*r = Run{}
		r.Written = readEntry(data, r.setMark, r.setField)
	})
}

// UnmarshalJSON reads a row of a reply.
func (r *Row) UnmarshalJSON(data []byte) error {
	return decodeEntry(data, func() {
		*r = Row{}
		r.Written = readEntry(data, r.setMark, r.setField)
	})
}

func decodeEntry(data []byte, read func()) error {
	if bytes.HasPrefix(skipSpace(data), []byte("{")) {
		read()
	} else if string(data) != "null" {
		return Errorf(BadRequest, "a run or row must be a JSON object, not %s", Clip(string(data), 40))
	}
	return nil
}

// readEntry copies the members that take leaves into a new object, and hands each copy to set,
// in order: of members with one name the last counts, as it does for most JSON parsers.
func readEntry(entry []byte, take func(member) bool, set func(member)) []byte {
	if !utf8.Valid(entry) {
		entry = bytes.ToValidUTF8(entry, []byte("\uFFFD"))
	}
	written := append(make([]byte, 0, len(entry)), '{')
	for m := range members(entry) {
		if take(m) {
			continue
		}
		if len(written) > 1 {
			written = append(written, ',')
		}
		written = append(written, m.whole...)
		m.value = slices.Clip(written[len(written)-len(m.value):])
		set(m)
	}
	return append(written, '}')
}

func (r *Run) setField(m member) {
	switch string(m.name) {
	case "workflow":
		r.Workflow = m.text()
	case "status":
		r.Status = NormalState(m.text())
	case "params":
		r.Params = m.value
	case "startedAt":
		r.StartedAt, _ = m.number()
	case "endedAt":
		r.EndedAt = optional[int64](m)
	case "error":
		r.Error = m.text()
	case "parentExecutionId":
		r.ParentExecutionID = m.text()
	case "parentNode":
		r.ParentNode = m.text()
	case "parentSeq":
		r.ParentSeq = optional[int](m)
	case "labels":
		r.Labels = mapOf(m, member.text)
	case "result":
		r.Result = m.value
	case "wakeAt":
		r.WakeAt = optional[int64](m)
	case "traceparent":
		r.Traceparent = m.text()
	}
}

// setMark reports whether the member is the worker's to write.
func (r *Run) setMark(m member) bool {
	switch string(m.name) {
	case "id":
		r.ID = m.text()
	case "stalled":
		r.Stalled = m.isTrue()
	case "omitted":
		r.Omitted = mapOf(m, member.integer)
	default:
		return r.setFault(m)
	}
	return true
}

func (r *Row) setField(m member) {
	switch string(m.name) {
	case "node":
		r.Node = m.text()
	case "kind":
		r.Kind = m.text()
	case "state":
		r.State = NormalState(m.text())
	case "startedAt":
		r.StartedAt, _ = m.number()
	case "endedAt":
		r.EndedAt = optional[int64](m)
	case "input":
		r.Input = m.value
	case "result":
		r.Result = m.value
	case "error":
		r.Error = m.text()
	case "childExecutionId":
		r.ChildExecutionID = m.text()
	case "attempt":
		r.Attempt = m.integer()
	case "wakeAt":
		r.WakeAt = optional[int64](m)
	}
}

// setMark reports whether the member is the worker's to write.
func (r *Row) setMark(m member) bool {
	switch string(m.name) {
	case "seq":
		r.Seq = m.integer()
	case "depth":
		r.Depth = m.integer()
	case "executionId":
		r.ExecutionID = m.text()
	case "interrupted":
		r.Interrupted = m.isTrue()
	case "gapBefore":
		r.GapBefore = m.integer()
	case "removedBefore":
		r.RemovedBefore = m.integer()
	case "link":
		r.Link = m.text()
	case "pairedChild":
		r.PairedChild = m.text()
	case "omitted":
		r.Omitted = mapOf(m, member.integer)
	default:
		return r.setFault(m)
	}
	return true
}

// MarshalJSON writes the id, the entry's own fields and the marks.
func (r Run) MarshalJSON() ([]byte, error) {
	if r.Written == nil {
		type plain Run
		return Encode(plain(r))
	}
	b := AppendJSONString(append(make([]byte, 0, len(r.Written)+64), `{"id":`...), r.ID)
	b = appendWritten(b, r.Written)
	if r.Stalled {
		b = append(b, `,"stalled":true`...)
	}
	return append(appendOmitted(r.appendFaults(b), r.Omitted), '}'), nil
}

// MarshalJSON writes the seq, the entry's own fields and the marks.
func (r Row) MarshalJSON() ([]byte, error) {
	if r.Written == nil {
		type plain Row
		return Encode(plain(r))
	}
	b := strconv.AppendInt(append(make([]byte, 0, len(r.Written)+len(r.ExecutionID)+64), `{"seq":`...), int64(r.Seq), 10)
	b = appendWritten(b, r.Written)
	b = strconv.AppendInt(append(b, `,"depth":`...), int64(r.Depth), 10)
	b = AppendJSONString(append(b, `,"executionId":`...), r.ExecutionID)
	if r.Interrupted {
		b = append(b, `,"interrupted":true`...)
	}
	if r.GapBefore != 0 {
		b = strconv.AppendInt(append(b, `,"gapBefore":`...), int64(r.GapBefore), 10)
	}
	if r.RemovedBefore != 0 {
		b = strconv.AppendInt(append(b, `,"removedBefore":`...), int64(r.RemovedBefore), 10)
	}
	if r.Link != "" {
		b = AppendJSONString(append(b, `,"link":`...), r.Link)
	}
	if r.PairedChild != "" {
		b = AppendJSONString(append(b, `,"pairedChild":`...), r.PairedChild)
	}
	return append(appendOmitted(r.appendFaults(b), r.Omitted), '}'), nil
}

func appendWritten(dst, written []byte) []byte {
	if len(written) <= len("{}") {
		return dst
	}
	return append(append(dst, ','), written[1:len(written)-1]...)
}

func appendOmitted(dst []byte, omitted map[string]int) []byte {
	if len(omitted) == 0 {
		return dst
	}
	dst = append(dst, `,"omitted":{`...)
	for _, name := range slices.Sorted(maps.Keys(omitted)) {
		dst = append(strconv.AppendInt(append(AppendJSONString(dst, name), ':'), int64(omitted[name]), 10), ',')
	}
	return append(dst[:len(dst)-1], '}')
}

// encode splices the rows in as they were written, where encoding/json would scan each one again.
func (t *Tree) encode() ([]byte, error) {
	head, err := Encode(struct {
		*Tree
		Rows []Row `json:"rows,omitempty"`
	}{Tree: t})
	if err != nil {
		return nil, err
	}
	rows := make([][]byte, len(t.Rows))
	for i := range t.Rows {
		if rows[i], err = t.Rows[i].MarshalJSON(); err != nil {
			return nil, err
		}
	}
	return slices.Concat(head[:len(head)-1], []byte(`,"rows":[`), bytes.Join(rows, []byte(",")), []byte("]}")), nil
}

// MarshalJSON writes seq and node whenever the failure names a node, also if they are 0 and "".
func (f TreeFailure) MarshalJSON() ([]byte, error) {
	b := AppendJSONString([]byte(`{"executionId":`), f.ExecutionID)
	if f.Seq != RunSeq {
		b = strconv.AppendInt(append(b, `,"seq":`...), int64(f.Seq), 10)
		b = AppendJSONString(append(b, `,"node":`...), f.Node)
	}
	b = AppendJSONString(append(b, `,"error":`...), f.Error)
	if f.Open {
		b = append(b, `,"open":true`...)
	}
	return append(b, '}'), nil
}

// UnmarshalJSON reads an absent seq as RunSeq.
func (f *TreeFailure) UnmarshalJSON(data []byte) error {
	type plain TreeFailure
	*f = TreeFailure{Seq: RunSeq}
	return json.Unmarshal(data, (*plain)(f))
}
