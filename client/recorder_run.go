package client

import (
	"maps"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/rp-dag/rp-dag/client/wire"
)

// RunOptions are the optional parts of a run.
type RunOptions struct {
	// ID replaces the generated id. It must be unique, and 1 to 512 bytes of UTF-8; any other is
	// kept as the label "requestedId" of a run with a generated id.
	ID string
	// Params is encoded as JSON during the call, as inputs and results are. Pass a json.RawMessage
	// for JSON that is already encoded.
	Params any
	// Labels are what operators find the run by, such as an order number.
	Labels map[string]string
	// Traceparent is the W3C trace context of the request that started the run.
	Traceparent string
}

// A Run is one execution of a workflow.
type Run struct {
	recorder  *Recorder
	partition int
	started   time.Time
	fields    wire.Run
	params    []byte
	nodes     atomic.Int64
	writes    keyWrites
}

// A Node is one step of a run.
type Node struct {
	run     *Run
	started time.Time
	fields  nodeFields
	input   []byte
	writes  keyWrites
}

// A Handoff is what another process needs to record a child run in its parent's tree.
// Send it along with the work, as JSON.
type Handoff struct {
	ExecutionID       string `json:"executionId"`
	ParentExecutionID string `json:"parentExecutionId"`
	ParentNode        string `json:"parentNode"`
	ParentSeq         *int   `json:"parentSeq,omitempty"`
	Partition         uint16 `json:"partition"`
}

// Start opens a root run.
func (r *Recorder) Start(workflow string, options RunOptions) *Run {
	id := r.idFor(options.ID)
	partition := wire.PartitionOf(id, len(r.lanes))
	return r.start(Handoff{ExecutionID: id, Partition: uint16(partition)}, workflow, options, r.snapshot("params", options.Params))
}

// StartChild opens the child run that Run.HandOff has prepared. The Handoff holds its id.
func (r *Recorder) StartChild(from Handoff, workflow string, options RunOptions) *Run {
	options.ID, from.ExecutionID = from.ExecutionID, r.idFor(from.ExecutionID)
	return r.start(from, workflow, options, r.snapshot("params", options.Params))
}

func (r *Recorder) idFor(requested string) string {
	if requested == "" || len(requested) > wire.MaxIDBytes || !utf8.ValidString(requested) {
		return r.newID()
	}
	return requested
}

func (r *Recorder) start(from Handoff, workflow string, options RunOptions, params []byte) *Run {
	run := &Run{recorder: r, partition: int(from.Partition), started: r.config.Now()}
	run.fields = wire.Run{
		ID: from.ExecutionID, Workflow: wire.Clip(workflow, maxNameBytes), Status: wire.Running,
		StartedAt: run.started.UnixMilli(), Labels: copyLabels(r.config.Mask.Labels(options.Labels)),
		Traceparent:       wire.Clip(options.Traceparent, maxNameBytes),
		ParentExecutionID: from.ParentExecutionID, ParentNode: from.ParentNode, ParentSeq: from.ParentSeq,
	}
	if options.ID != "" && options.ID != from.ExecutionID {
		run.fields.Labels = withLabel(run.fields.Labels, "requestedId", wire.Clip(options.ID, maxNameBytes))
	}
	opening := run.entry(&run.fields, params, nil)
	run.params = opening.payloads[0].json
	run.writes.record(r, opening)
	return run
}

// ID is the run's execution id.
func (run *Run) ID() string { return run.fields.ID }

// Open starts the run's next node. A nil input is left out.
func (run *Run) Open(name string, input any) *Node {
	return run.OpenAttempt(name, 0, input)
}

// OpenAttempt is Open for one try of a step that may be retried, counted from 1. Close each try and give
// them all one name: a try that failed is then not taken for the run's failure once a later one is done.
func (run *Run) OpenAttempt(name string, attempt int, input any) *Node {
	return run.open(nodeFields{Node: name, Kind: wire.KindNode, Attempt: max(attempt, 0)}, run.recorder.snapshot("input", input))
}

// Delegate opens a node together with the child run that does its work. Close both.
// The child's params are also the node's input.
func (run *Run) Delegate(name, workflow string, options RunOptions) (*Node, *Run) {
	r := run.recorder
	params := r.snapshot("params", options.Params)
	node := run.open(nodeFields{Node: name, Kind: wire.KindSub, ChildExecutionID: r.idFor(options.ID)}, params)
	return node, r.start(node.handoff(), workflow, options, params)
}

// HandOff opens a node whose child runs in another process, which calls Recorder.StartChild.
func (run *Run) HandOff(name string, input any) (*Node, Handoff) {
	r := run.recorder
	node := run.open(nodeFields{Node: name, Kind: wire.KindSub, ChildExecutionID: r.newID()}, r.snapshot("input", input))
	return node, node.handoff()
}

func (run *Run) open(fields nodeFields, input []byte) *Node {
	r, started := run.recorder, run.recorder.config.Now()
	fields.Seq, fields.Node = int(run.nodes.Add(1)), wire.Clip(fields.Node, maxNameBytes)
	fields.State, fields.StartedAt = wire.Running, started.UnixMilli()
	n := &Node{run: run, started: started, fields: fields}
	if !n.numbered() {
		r.unnumbered.Add(1)
		return n
	}
	opening := n.entry(&n.fields, input, nil)
	n.input = opening.payloads[0].json
	n.writes.record(r, opening)
	return n
}

// numbered reports whether a key can hold the node's seq.
func (n *Node) numbered() bool { return n.fields.Seq <= wire.MaxSeq }

func (n *Node) handoff() Handoff {
	h := Handoff{
		ExecutionID: n.fields.ChildExecutionID, ParentExecutionID: n.run.ID(), ParentNode: n.fields.Node,
		Partition: uint16(n.run.partition),
	}
	if n.numbered() {
		h.ParentSeq = new(n.fields.Seq)
	}
	return h
}

// withLabel leaves labels alone, since a queued entry may be reading them.
func withLabel(labels map[string]string, name, value string) map[string]string {
	more := make(map[string]string, len(labels)+1)
	maps.Copy(more, labels)
	more[name] = value
	return more
}
