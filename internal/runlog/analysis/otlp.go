package analysis

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rp-dag/rp-dag/client/wire"
)

// ExportOTLP writes a run's whole tree as one OTLP/JSON trace, with every omitted field in full.
// If the run is not found, nothing is written.
func (s Source) ExportOTLP(ctx context.Context, w io.Writer, id string, now time.Time) error {
	out := newStream(w)
	err := s.Trace(ctx, id, Tracing{
		Now: now, Payloads: true,
		Begin: func(root wire.Run) error {
			var resource attributes
			resource.add("service.name", ServiceName(root))
			encoded, err := wire.Encode(resource)
			out.open(`{"resourceSpans":[{"resource":{"attributes":` + string(encoded) +
				`},"scopeSpans":[{"scope":{"name":"rp-dag"},"spans":[`)
			return err
		},
		Span: func(span TraceSpan) error { return out.item(span, nil) },
	})
	if err != nil {
		return err
	}
	return out.end("\n]}]}]}")
}

// ServiceName is what a tracing tool files the tree of this root under.
func ServiceName(root wire.Run) string { return cmp.Or(root.Workflow, "rp-dag") }

// Tracing says how to make a trace of a tree, and where its spans go.
type Tracing struct {
	// Now is when open spans end.
	Now time.Time
	// Payloads includes params, input and result, and fetches every omitted field.
	Payloads bool
	// JoinCaller puts the spans into the trace that the root's traceparent names, if that is valid.
	JoinCaller bool
	// Begin is called before the first Span.
	Begin func(root wire.Run) error
	Span  func(TraceSpan) error
}

// Trace makes a span of each run and each node of a tree. Ids derive from the keys, so a second trace
// has the same ones. A span without times is an instant where the run had got to.
func (s Source) Trace(ctx context.Context, id string, how Tracing) error {
	t := tracer{source: s, Tracing: how, traceID: hexID(id, 16)}
	return s.EachPage(ctx, id, func(page wire.Tree) error {
		if t.reached == nil {
			if err := t.begin(ctx, page); err != nil {
				return err
			}
		}
		runs := RunsByID(page)
		return each(page.Rows, func(row wire.Row) error { return t.row(ctx, row, runs) })
	})
}

type tracer struct {
	Tracing
	source  Source
	traceID string
	// reached is, for each depth down to the current row's, where the latest node of that run ended.
	reached []int64
}

// traceparent has a version, a trace's id, a span's id and flags. Later versions may add more.
var traceparent = regexp.MustCompile(`^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-.*)?$`)

// callerOf reads a W3C traceparent.
func callerOf(header string) (traceID, spanID string, valid bool) {
	parts := traceparent.FindStringSubmatch(strings.TrimSpace(header))
	if parts == nil {
		return "", "", false
	}
	version, traceID, spanID, more := parts[1], parts[2], parts[3], parts[4]
	knownForm := version != "ff" && (version != "00" || more == "")
	return traceID, spanID, knownForm && strings.Trim(traceID, "0") != "" && strings.Trim(spanID, "0") != ""
}

func (t *tracer) begin(ctx context.Context, first wire.Tree) error {
	times := RunSpan(&first.Execution, t.Now)
	if !HasSpan(&first.Execution) {
		timings, err := t.source.TimeInTree(ctx, first, t.Now)
		if err != nil {
			return err
		}
		times = timings.Run.or(t.Now.UnixMilli())
	}
	t.reached = []int64{times.Start}
	var parent string
	if traceID, spanID, valid := callerOf(first.Execution.Traceparent); valid && t.JoinCaller {
		t.traceID, parent = traceID, spanID
	}
	if err := t.Begin(first.Execution); err != nil {
		return err
	}
	return t.runSpan(ctx, first.Execution, parent, times)
}

// or is the span, or an instant if it has no times, which a tracing tool would put in 1970.
func (s Span) or(instant int64) Span {
	if s.Start == 0 {
		return Span{instant, instant}
	}
	return s
}

// row writes a node's span, and that of the child run below it. Each lends the other the times that it lacks.
func (t *tracer) row(ctx context.Context, row wire.Row, runs map[string]*wire.Run) error {
	child := runs[row.Child()]
	var childTimes Span
	if row.Link != "" {
		child = nil
	} else if child != nil {
		childTimes = RunSpan(child, t.Now)
	}
	// A tree that changes between two pages may skip a depth.
	depth := min(row.Depth, len(t.reached)-1)
	times := cmp.Or(RowSpan(&row, runs[row.ExecutionID], t.Now), childTimes).or(t.reached[depth])
	if child == nil || !HasSpan(child) {
		childTimes = times.With(childTimes)
	}
	t.reached = append(t.reached[:depth], times.End, childTimes.Start)
	if err := t.rowSpan(ctx, row, times); err != nil || child == nil {
		return err
	}
	return t.runSpan(ctx, *child, spanID(row.Key()), childTimes)
}

func (t *tracer) runSpan(ctx context.Context, run wire.Run, parent string, times Span) (err error) {
	if t.Payloads {
		run, err = t.source.WholeRun(ctx, run)
	} else {
		run.Params, run.Result = nil, nil
	}
	if err != nil {
		return err
	}
	span := t.span(wire.RunKey(run.ID), parent, cmp.Or(run.Workflow, run.ID), times, run.Status, run.Error)
	span.Attributes.add("dag.workflow", run.Workflow)
	span.Attributes.add("dag.params", string(run.Params))
	span.Attributes.add("dag.result", string(run.Result))
	span.Attributes.add("dag.traceparent", run.Traceparent)
	span.Attributes.flag("dag.stalled", run.Stalled)
	span.Attributes.faults(run.Faults)
	for _, name := range slices.Sorted(maps.Keys(run.Labels)) {
		span.Attributes.add("dag.label."+name, run.Labels[name])
	}
	return t.Span(span)
}

func (t *tracer) rowSpan(ctx context.Context, row wire.Row, times Span) (err error) {
	if t.Payloads {
		row, err = t.source.WholeRow(ctx, row)
	} else {
		row.Input, row.Result = nil, nil
	}
	if err != nil {
		return err
	}
	name := cmp.Or(row.Node, "node "+strconv.Itoa(row.Seq))
	span := t.span(row.Key(), spanID(wire.RunKey(row.ExecutionID)), name, times, row.State, row.Error)
	span.Attributes.number("dag.seq", row.Seq)
	if row.Attempt > 0 {
		span.Attributes.number("dag.attempt", row.Attempt)
	}
	span.Attributes.add("dag.kind", row.Kind)
	span.Attributes.add("dag.input", string(row.Input))
	span.Attributes.add("dag.result", string(row.Result))
	span.Attributes.add("dag.child_execution_id", row.Child())
	span.Attributes.add("dag.link", row.Link)
	span.Attributes.flag("dag.interrupted", row.Interrupted)
	span.Attributes.faults(row.Faults)
	return t.Span(span)
}

func (t *tracer) span(key wire.Key, parent, name string, times Span, state, message string) TraceSpan {
	span := TraceSpan{
		TraceID: t.traceID, SpanID: spanID(key), ParentSpanID: parent, Name: name, Kind: spanKindInternal,
		Start: uint64(max(times.Start, 0)) * 1e6, End: uint64(max(times.End, 0)) * 1e6,
	}
	span.Attributes.add("dag.execution_id", key.ExecutionID)
	span.Attributes.add("dag.state", state)
	if state == wire.Failed {
		span.Status = status{statusError, message}
		return span
	}
	if state == wire.Done {
		span.Status.Code = statusOK
	}
	span.Attributes.add("dag.error", message)
	return span
}

func spanID(key wire.Key) string { return hexID(key.String(), 8) }

func hexID(name string, size int) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:size])
}

// OTLP/JSON writes enums as numbers, ids as hex and 64-bit numbers as strings.
const (
	spanKindInternal = 1
	statusOK         = 1
	statusError      = 2
)

// A TraceSpan is a span as OTLP/JSON has it.
type TraceSpan struct {
	TraceID      string     `json:"traceId"`
	SpanID       string     `json:"spanId"`
	ParentSpanID string     `json:"parentSpanId,omitempty"`
	Name         string     `json:"name"`
	Kind         int        `json:"kind"`
	Start        uint64     `json:"startTimeUnixNano,string"`
	End          uint64     `json:"endTimeUnixNano,string"`
	Attributes   attributes `json:"attributes"`
	Status       status     `json:"status"`
}

type status struct {
	Code    int    `json:"code,omitempty"`
	Message string `json:"message,omitempty"`
}

type attribute struct {
	Key   string `json:"key"`
	Value value  `json:"value"`
}

type value struct {
	String string `json:"stringValue,omitempty"`
	Int    string `json:"intValue,omitempty"`
	Bool   bool   `json:"boolValue,omitempty"`
}

// attributes leave out what is empty or false.
type attributes []attribute

func (a *attributes) add(key, text string) {
	if text != "" {
		*a = append(*a, attribute{key, value{String: text}})
	}
}

func (a *attributes) flag(key string, set bool) {
	if set {
		*a = append(*a, attribute{key, value{Bool: true}})
	}
}

func (a *attributes) number(key string, n int) {
	*a = append(*a, attribute{key, value{Int: strconv.Itoa(n)}})
}

func (a *attributes) faults(f wire.Faults) {
	a.add("dag.refused", f.Refused)
	a.add("dag.malformed", strings.Join(f.Malformed, ","))
	a.flag("dag.damaged", f.Damaged)
}
