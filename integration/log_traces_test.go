package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/ptrace"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

const (
	callerTrace = "4bf92f3577b34da6a3ce929d0e0e4736"
	callerSpan  = "00f067aa0ba902b7"
)

// tracedOrder is a tree of five spans.
func tracedOrder() []rig.Entry {
	return []rig.Entry{
		rig.NodeEntry("order", 1, `{"node":"charge","state":"done","attempt":2,"input":{"card":"visa","password":"hunter2"},`+
			`"result":"`+strings.Repeat("r", 5<<20)+`","startedAt":1788000000001,"endedAt":1788000000002}`),
		rig.NodeEntry("order", 2, `{"node":"ship","kind":"sub","state":"failed","childExecutionId":"parcel"}`),
		rig.NodeEntry("parcel", 1, "{\"node\":\"label\",\"state\":\"failed\",\"error\":\"no van \xff\"}"),
		rig.RunEntry("parcel", `{"workflow":"ship.js","status":"failed","parentExecutionId":"order"}`),
		rig.RunEntry("order", `{"workflow":"order.js","status":"failed","params":{"item":"kettle"},"labels":{"shop":"north"},`+
			`"startedAt":1788000000000,"endedAt":1788000000009,"traceparent":"00-`+callerTrace+`-`+callerSpan+`-01"}`),
	}
}

func TestAFinishedTreeJoinsItsCallersTrace(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"http/protobuf", "http/json", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			collector, r := rig.StartCollector(t), rig.New(t)
			r.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol}
			r.Start()
			r.Commit(tracedOrder()...)
			spans := collector.AwaitSpans(5)
			require.Equal(t, callerSpan, spans["order.js"].ParentSpanID().String())
			for child, parent := range map[string]string{"charge": "order.js", "ship": "order.js", "ship.js": "ship", "label": "ship.js"} {
				require.Equal(t, callerTrace, spans[child].TraceID().String())
				require.Equal(t, spans[parent].SpanID(), spans[child].ParentSpanID(), child)
			}
			require.Equal(t, map[string]any{
				"dag.execution_id": "order", "dag.state": "done", "dag.seq": int64(1), "dag.attempt": int64(2),
			}, spans["charge"].Attributes().AsRaw())
			require.EqualValues(t, int64(1788000000002e6), spans["charge"].EndTimestamp())
			require.Equal(t, "north", spans["order.js"].Attributes().AsRaw()["dag.label.shop"])
			require.NotContains(t, spans["order.js"].Attributes().AsRaw(), "dag.params")
			require.Equal(t, ptrace.StatusCodeError, spans["label"].Status().Code())
			require.Equal(t, "no van \uFFFD", spans["label"].Status().Message())
			require.Equal(t, map[string]any{"service.name": "order.js"}, spans["label"].Resource.AsRaw())
			awaitMetric(r, "rpdag_otlp_sent_traces_total", 1)
		})
	}
}

func TestTracesHavePayloadsMaskedIfAskedAndFollowTheVariables(t *testing.T) {
	t.Parallel()
	collector := rig.StartCollector(t)
	collector.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		assert.Equal(t, []string{"Bearer abc", "gzip"}, []string{r.Header.Get("Authorization"), r.Header.Get("Content-Encoding")})
		return false
	})
	r := rig.New(t, "--otlp-endpoint", collector.URL, "--otlp-payloads")
	r.Env = []string{
		"OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20abc", "OTEL_EXPORTER_OTLP_COMPRESSION=gzip",
		"OTEL_SERVICE_NAME=shop", "OTEL_RESOURCE_ATTRIBUTES=deployment.environment.name=test",
	}
	r.Start()
	r.Commit(tracedOrder()...)
	spans := collector.AwaitSpans(5)
	require.Equal(t, `{"item":"kettle"}`, spans["order.js"].Attributes().AsRaw()["dag.params"])
	require.Equal(t, `{"card":"visa","password":"[masked]"}`, spans["charge"].Attributes().AsRaw()["dag.input"])
	require.Contains(t, spans["charge"].Attributes().AsRaw()["dag.result"], "rrr…")
	require.Equal(t, map[string]any{"service.name": "shop", "deployment.environment.name": "test"}, spans["charge"].Resource.AsRaw())
}

func TestATreeIsSentOnceAndWhole(t *testing.T) {
	t.Parallel()
	collector := rig.StartCollector(t)
	r := rig.New(t, "--otlp-endpoint", collector.URL+"/v1/traces")
	r.UseNATS(testenv.StartNATS(t).URL)
	r.Start()
	r.Stop()

	// A worker that is behind reads the close at the announcement of the start, long before the last node.
	const nodes = 20_000
	own := r.Set(rig.RunEntry("long", `{"workflow":"long.js","status":"done","traceparent":"00-not-valid"}`))
	announce := func(keys []string) {
		r.Publish(wire.SubjectLogCommit, string(rig.Surely(wire.Encode(wire.Announcement{Keys: keys}))))
	}
	announce(own)
	for first := 0; first < nodes; first += 2000 {
		var entries []rig.Entry
		for seq := range 2000 {
			entries = append(entries, rig.NodeEntry("long", first+seq, `{"node":"step","state":"done"}`))
		}
		announce(r.Set(entries...))
	}
	announce(own)
	r.Start()
	require.True(t, collector.AwaitSpans(nodes + 1)["long.js"].ParentSpanID().IsEmpty())

	// A tree waits for a child that outlives its root, and a close that is repeated sends nothing.
	r.Commit(rig.RunEntry("long", `{"workflow":"long.js","status":"done"}`),
		rig.RunEntry("kid", `{"workflow":"kid.js","status":"running","parentExecutionId":"parent"}`),
		rig.NodeEntry("parent", 1, `{"node":"spawn","state":"done","childExecutionId":"kid"}`), rig.DoneRun("parent"))
	r.Commit(rig.DoneRun("other"))
	collector.AwaitSpans(nodes + 2)
	r.Commit(rig.RunEntry("kid", `{"workflow":"kid.js","status":"done","parentExecutionId":"parent"}`))
	r.Stop()
	require.Equal(t, ptrace.StatusCodeOk, collector.AwaitSpans(nodes + 5)["kid.js"].Status().Code())
}

func TestTracesOutlastAKillAndAreNotRepeatedAfterAStop(t *testing.T) {
	t.Parallel()
	collector, r := rig.StartCollector(t), rig.Start(t)
	done := func(id string) rig.Entry { return readsRun(id, wire.Done, `"workflow":"`+id+`"`) }
	r.Commit(done("before"))
	r.Stop()
	r.Flags = append(r.Flags, "--otlp-endpoint", collector.URL, "--stall-after", "1h")
	r.Start()
	r.Commit(done("parent"), readsRun("child", wire.Running, `"workflow":"child","parentExecutionId":"parent"`),
		readsLink("parent", 1, wire.Done, "child"), done("sent"))
	collector.AwaitSpans(1)
	r.Stop()

	arrived := make(chan struct{}, 100)
	collector.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		_, _ = io.Copy(io.Discard, r.Body)
		arrived <- struct{}{}
		<-r.Context().Done()
		return true
	})
	r.Start()
	r.Commit(done("under way"))
	<-arrived
	r.Commit(done("queued"))
	r.Worker.Kill()

	// The child stalls now, which finishes its parent's tree without a write.
	collector.Intercept(nil)
	r.Start("--stall-after", "1s")
	spans := collector.AwaitSpans(6)
	for _, name := range []string{"sent", "under way", "queued", "parent", "child"} {
		require.Contains(t, spans, name)
	}
}

func TestTracesWaitOutAnOutageThatOutlastsTheRetries(t *testing.T) {
	t.Parallel()
	t.Run("http", func(t *testing.T) {
		t.Parallel()
		collector := rig.StartCollector(t)
		collector.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		})
		r := rig.Start(t, "--otlp-endpoint", collector.URL)
		r.Commit(rig.DoneRun("a"))
		awaitProblem(r, "otlp_failing")
		collector.Intercept(nil)
		collector.AwaitSpans(1)
	})
	t.Run("grpc", func(t *testing.T) {
		t.Parallel()
		collector, r := rig.StartCollector(t), rig.New(t)
		link := testenv.StartLink(t, strings.TrimPrefix(collector.URL, "http://"))
		link.Cut()
		r.Env = []string{"OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_TIMEOUT=500"}
		r.Start("--otlp-endpoint", "http://"+link.Addr)
		r.Commit(rig.DoneRun("a"))
		awaitProblem(r, "otlp_failing")
		link.Mend()
		awaitMetric(r, "rpdag_otlp_sent_traces_total", 1)
	})
}

func TestACollectorInTroubleCostsOnlyTracesAndTheyAreCounted(t *testing.T) {
	t.Parallel()
	collector := rig.StartCollector(t)
	r := rig.Start(t, "--otlp-endpoint", collector.URL)
	var refusals atomic.Int32
	refuseTwice := func(refuse func(http.ResponseWriter)) {
		refusals.Store(0)
		collector.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if refusals.Add(1) > 2 {
				return false
			}
			_, _ = io.Copy(io.Discard, r.Body)
			refuse(w)
			return true
		})
	}

	refuseTwice(func(w http.ResponseWriter) {
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	r.Commit(rig.DoneRun("throttled"))
	collector.AwaitSpans(1)

	// Down: the connection breaks.
	refuseTwice(func(http.ResponseWriter) { panic(http.ErrAbortHandler) })
	r.Commit(rig.DoneRun("down"))
	collector.AwaitSpans(2)

	refuseTwice(func(w http.ResponseWriter) { http.Error(w, "wrong key", http.StatusUnauthorized) })
	r.Commit(rig.DoneRun("refused"), rig.DoneRun("refused too"))
	awaitMetric(r, `rpdag_otlp_dropped_traces_total{reason="not_taken"}`, 2)
	status := rig.Ask(r, wire.GetStatus, wire.Empty{})
	require.True(t, status.Ready)
	require.Len(t, status.Problems, 1)
	require.Contains(t, status.Problems[0].Cause, "wrong key")

	// Slow: intake goes on, and retention takes trees before their turn.
	arrived, release := make(chan struct{}, 100), make(chan struct{})
	collector.Intercept(func(http.ResponseWriter, *http.Request) bool {
		arrived <- struct{}{}
		<-release
		return false
	})
	r.Commit(rig.DoneRun("slow"))
	<-arrived
	var burst []rig.Entry
	for i := range 5100 {
		burst = append(burst, rig.DoneRun(fmt.Sprint("burst-", i)))
	}
	r.Commit(burst...)
	awaitMetric(r, "rpdag_log_runs", 5000)
	require.EqualValues(t, 5100, r.Metric("rpdag_otlp_queued_traces"))
	close(release)
	awaitMetric(r, "rpdag_otlp_sent_traces_total", 5003)
	awaitMetric(r, `rpdag_otlp_dropped_traces_total{reason="removed"}`, 100)
	require.Empty(t, rig.Ask(r, wire.GetStatus, wire.Empty{}).Problems)

	// Nor does a collector that never answers keep the worker from stopping.
	collector.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
		return true
	})
	r.Commit(rig.DoneRun("last"))
	r.Stop()
	require.Contains(t, r.Worker.Output(), "does not take traces")
}
