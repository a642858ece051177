package rig

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/pdata/ptrace/ptraceotlp"
	"google.golang.org/grpc"

	"github.com/rp-dag/rp-dag/internal/testenv"
)

// A Collector receives OTLP on loopback, over HTTP and gRPC, with the OpenTelemetry Collector's own parser.
type Collector struct {
	ptraceotlp.UnimplementedGRPCServer
	URL string

	t  testing.TB
	mu sync.Mutex
	// intercept may answer a request over HTTP in the collector's place, and then returns true.
	intercept func(http.ResponseWriter, *http.Request) bool
	spans     []CollectedSpan
}

type CollectedSpan struct {
	ptrace.Span
	Resource pcommon.Map
}

// StartCollector keeps its port until the test ends, so that nothing is ever sent to another's.
func StartCollector(t testing.TB) *Collector {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c := &Collector{t: t, URL: "http://" + listener.Addr().String()}
	rpc := grpc.NewServer()
	ptraceotlp.RegisterGRPCServer(rpc, c)
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/traces", c.receive)
	routes.Handle("POST /opentelemetry.proto.collector.trace.v1.TraceService/", rpc)
	server := &http.Server{Handler: routes, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return c
}

func (c *Collector) Intercept(intercept func(http.ResponseWriter, *http.Request) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.intercept = intercept
}

func (c *Collector) receive(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	intercept := c.intercept
	c.mu.Unlock()
	if intercept != nil && intercept(w, r) {
		return
	}
	body := r.Body
	if r.Header.Get("Content-Encoding") == "gzip" {
		body = Surely(gzip.NewReader(body))
	}
	raw, err := io.ReadAll(body)
	if err != nil {
		return
	}
	assert.Less(c.t, len(raw), 4<<20, "the request is larger than a collector takes")
	req := ptraceotlp.NewExportRequest()
	if strings.Contains(r.Header.Get("Content-Type"), "json") {
		err = req.UnmarshalJSON(raw)
	} else {
		err = req.UnmarshalProto(raw)
	}
	assert.NoError(c.t, err)
	_, _ = c.Export(r.Context(), req)
}

func (c *Collector) Export(_ context.Context, req ptraceotlp.ExportRequest) (ptraceotlp.ExportResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range req.Traces().ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			for _, span := range scope.Spans().All() {
				c.spans = append(c.spans, CollectedSpan{span, resource.Resource().Attributes()})
			}
		}
	}
	return ptraceotlp.NewExportResponse(), nil
}

func (c *Collector) Spans() []CollectedSpan {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// AwaitSpans waits for exactly so many spans in all, and returns them by name.
func (c *Collector) AwaitSpans(n int) map[string]CollectedSpan {
	c.t.Helper()
	testenv.Eventually(c.t, func() error {
		if got := len(c.Spans()); got != n {
			return fmt.Errorf("the collector has %d spans, not %d", got, n)
		}
		return nil
	})
	byName := map[string]CollectedSpan{}
	for _, span := range c.Spans() {
		byName[span.Name()] = span
	}
	return byName
}
