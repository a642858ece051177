package otlp

import (
	"encoding/hex"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/sdk/resource"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/runlog/analysis"
	"github.com/rp-dag/rp-dag/internal/version"
)

const (
	// batchBytes is where a request ends. A collector takes 4 MiB over gRPC, unless it is set otherwise.
	batchBytes = 1 << 20
	// maxValueBytes bounds one attribute, so that no span outgrows a request.
	maxValueBytes = 64 << 10
	serviceKey    = "service.name"
)

// A batch gathers spans for one request after another. A large tree spans several.
type batch struct {
	upload func(*batch) error
	// environment has the attributes of OTEL_RESOURCE_ATTRIBUTES and OTEL_SERVICE_NAME.
	environment *resource.Resource
	// service is that of the tree whose spans are being added.
	service string

	resources []*tracepb.ResourceSpans
	byService map[string]*tracepb.ScopeSpans
	bytes     int
	// roots are those of the trees whose last span is in this request.
	roots []string
}

func newBatch(upload func(*batch) error) *batch {
	return &batch{upload: upload, environment: resource.Environment(), byService: map[string]*tracepb.ScopeSpans{}}
}

func (b *batch) begin(root wire.Run) error {
	b.service = analysis.ServiceName(root)
	if name, isSet := b.environment.Set().Value(serviceKey); isSet {
		b.service = name.AsString()
	}
	return nil
}

func (b *batch) add(span analysis.TraceSpan) error {
	if b.bytes >= batchBytes {
		if err := b.flush(); err != nil {
			return err
		}
	}
	scope := b.byService[b.service]
	if scope == nil {
		scope = b.addService()
	}
	converted := convert(span)
	scope.Spans = append(scope.Spans, converted)
	b.bytes += proto.Size(converted)
	return nil
}

func (b *batch) addService() *tracepb.ScopeSpans {
	attributes := []*commonpb.KeyValue{{Key: serviceKey, Value: textValue(b.service)}}
	for _, a := range b.environment.Attributes() {
		if a.Key != serviceKey {
			attributes = append(attributes, &commonpb.KeyValue{Key: text(string(a.Key)), Value: textValue(a.Value.AsString())})
		}
	}
	scope := &tracepb.ScopeSpans{Scope: &commonpb.InstrumentationScope{Name: "rp-dag", Version: version.String()}}
	spans := &tracepb.ResourceSpans{Resource: &resourcepb.Resource{Attributes: attributes}, ScopeSpans: []*tracepb.ScopeSpans{scope}}
	b.resources, b.byService[b.service], b.bytes = append(b.resources, spans), scope, b.bytes+proto.Size(spans)
	return scope
}

func (b *batch) flush() error {
	if len(b.resources) == 0 {
		return nil
	}
	err := b.upload(b)
	clear(b.byService)
	b.resources, b.bytes, b.roots = nil, 0, nil
	return err
}

func convert(span analysis.TraceSpan) *tracepb.Span {
	converted := &tracepb.Span{
		TraceId: fromHex(span.TraceID), SpanId: fromHex(span.SpanID), ParentSpanId: fromHex(span.ParentSpanID),
		Name: text(span.Name), Kind: tracepb.Span_SpanKind(span.Kind),
		StartTimeUnixNano: span.Start, EndTimeUnixNano: span.End,
		Status:     &tracepb.Status{Code: tracepb.Status_StatusCode(span.Status.Code), Message: text(span.Status.Message)},
		Attributes: make([]*commonpb.KeyValue, len(span.Attributes)),
	}
	for i, a := range span.Attributes {
		value := textValue(a.Value.String)
		switch {
		case a.Value.Bool:
			value.Value = &commonpb.AnyValue_BoolValue{BoolValue: true}
		case a.Value.Int != "":
			n, _ := strconv.ParseInt(a.Value.Int, 10, 64)
			value.Value = &commonpb.AnyValue_IntValue{IntValue: n}
		}
		converted.Attributes[i] = &commonpb.KeyValue{Key: text(a.Key), Value: value}
	}
	return converted
}

func fromHex(id string) []byte {
	decoded, _ := hex.DecodeString(id)
	return decoded
}

// text is valid UTF-8, without which the whole request could not be encoded.
func text(s string) string { return strings.ToValidUTF8(wire.Clip(s, maxValueBytes), "\uFFFD") }

func textValue(s string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: text(s)}}
}
