package client

import (
	"container/list"
	"fmt"
	"maps"
	"strconv"

	"github.com/rp-dag/rp-dag/client/wire"
)

// Limits on an entry's own text, which leave room for payloads however much escaping it needs.
const (
	maxNameBytes  = 4 << 10
	maxErrorBytes = 256 << 10
	maxLabelBytes = 256 << 10

	// fixedBytes covers field names, numbers and punctuation.
	fixedBytes = 256
	// worstEscape is how many bytes of JSON one byte of text can take.
	worstEscape = len(`\u0000`)
)

// nodeFields is a node's entry without its payloads.
type nodeFields struct {
	Seq              int    `json:"seq"`
	Node             string `json:"node"`
	Kind             string `json:"kind"`
	State            string `json:"state"`
	StartedAt        int64  `json:"startedAt"`
	EndedAt          *int64 `json:"endedAt"`
	Error            string `json:"error,omitempty"`
	ChildExecutionID string `json:"childExecutionId,omitempty"`
	Attempt          int    `json:"attempt,omitempty"`
	WakeAt           *int64 `json:"wakeAt,omitempty"`
}

// An entry is one value for one key. It is put together off the workflow's goroutine, and not at
// all if a later one supersedes it first.
type entry struct {
	key       wire.Key
	partition int
	// first is set on the entry that opens its key.
	open, first bool
	// Either run or node is set.
	run      *wire.Run
	node     *nodeFields
	payloads [2]payload
	size     int

	// writes is shared by all entries of the key.
	writes *keyWrites

	// These belong to the queue.
	number  uint64
	element *list.Element
}

type payload struct {
	field string
	json  []byte
}

func (run *Run) entry(f *wire.Run, params, result []byte) *entry {
	e := &entry{key: wire.RunKey(f.ID), partition: run.partition, open: f.EndedAt == nil, run: f}
	e.payloads = [2]payload{{"params", params}, {"result", result}}
	names := len(f.ID) + len(f.Workflow) + len(f.ParentExecutionID) + len(f.ParentNode) + len(f.Traceparent)
	run.recorder.fit(e, names+len(f.Error)+labelBytes(f.Labels))
	return e
}

func (n *Node) entry(f *nodeFields, input, result []byte) *entry {
	key := wire.Key{ExecutionID: n.run.ID(), Seq: f.Seq}
	e := &entry{key: key, partition: n.run.partition, open: f.EndedAt == nil, node: f}
	e.payloads = [2]payload{{"input", input}, {"result", result}}
	n.run.recorder.fit(e, len(f.Node)+len(f.Error)+len(f.ChildExecutionID))
	return e
}

// fit leaves out payloads, the larger first, until both the worker and the queue can take the entry.
func (r *Recorder) fit(e *entry, textBytes int) {
	room := min(wire.MaxEntrySize-worstEscape*textBytes, r.lanes[0].queue.maxBytes-textBytes) - fixedBytes
	larger, smaller := &e.payloads[0], &e.payloads[1]
	if len(smaller.json) > len(larger.json) {
		larger, smaller = smaller, larger
	}
	for _, p := range [...]*payload{larger, smaller} {
		if len(larger.json)+len(smaller.json) > room && len(p.json) > 0 {
			p.json = r.omit(strconv.Itoa(len(p.json)) + " bytes of JSON do not fit an entry")
		}
	}
	e.size = fixedBytes + textBytes + len(larger.json) + len(smaller.json)
}

// appendJSON splices the payloads in, since encoding/json would scan them again.
func (e *entry) appendJSON(b []byte) []byte {
	if e.node != nil {
		b = e.node.appendUnclosed(b)
	} else {
		// Strings and numbers always encode.
		fields, _ := wire.Encode(e.run)
		b = append(b, fields[:len(fields)-1]...)
	}
	for _, p := range e.payloads {
		if p.json != nil {
			b = append(append(append(append(b, `,"`...), p.field...), `":`...), p.json...)
		}
	}
	return append(b, '}')
}

// appendUnclosed writes what encoding/json would, but for the last brace. Nearly all entries are nodes, so
// they are spared the reflection.
func (f *nodeFields) appendUnclosed(b []byte) []byte {
	b = strconv.AppendInt(append(b, `{"seq":`...), int64(f.Seq), 10)
	b = wire.AppendJSONString(append(b, `,"node":`...), f.Node)
	b = wire.AppendJSONString(append(b, `,"kind":`...), f.Kind)
	b = wire.AppendJSONString(append(b, `,"state":`...), f.State)
	b = strconv.AppendInt(append(b, `,"startedAt":`...), f.StartedAt, 10)
	if f.EndedAt == nil {
		b = append(b, `,"endedAt":null`...)
	} else {
		b = strconv.AppendInt(append(b, `,"endedAt":`...), *f.EndedAt, 10)
	}
	if f.Error != "" {
		b = wire.AppendJSONString(append(b, `,"error":`...), f.Error)
	}
	if f.ChildExecutionID != "" {
		b = wire.AppendJSONString(append(b, `,"childExecutionId":`...), f.ChildExecutionID)
	}
	if f.Attempt != 0 {
		b = strconv.AppendInt(append(b, `,"attempt":`...), int64(f.Attempt), 10)
	}
	if f.WakeAt != nil {
		b = strconv.AppendInt(append(b, `,"wakeAt":`...), *f.WakeAt, 10)
	}
	return b
}

// snapshot encodes a payload at once, so that the workflow may go on changing it.
func (r *Recorder) snapshot(field string, v any) (encoded []byte) {
	if v == nil {
		return nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			encoded = r.omit(fmt.Sprint("encoding it panicked: ", cause))
		}
	}()
	encoded, err := wire.Encode(v)
	if err != nil {
		return r.omit(err.Error())
	}
	return r.hide(field, encoded)
}

// omit returns what stands in the log in place of a payload.
func (r *Recorder) omit(why string) []byte {
	r.omissions.Add(1)
	note, _ := wire.Encode(map[string]string{"notRecorded": wire.Clip(why, 200)})
	return note
}

func copyLabels(labels map[string]string) map[string]string {
	if labelBytes(labels) > maxLabelBytes {
		return map[string]string{"labelsNotRecorded": strconv.Itoa(len(labels))}
	}
	return maps.Clone(labels)
}

func labelBytes(labels map[string]string) (n int) {
	for name, value := range labels {
		n += len(name) + len(value) + len(`"":"",`)
	}
	return n
}
