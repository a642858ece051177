package bench

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// jaegerQueue is the collector's queue. It drops spans when full, so the sender stays within it.
const jaegerQueue = 20_000

// A jaeger is jaeger-all-in-one on Badger, with every port on loopback.
type jaeger struct {
	*testenv.Process
	t                         testing.TB
	dir, admin, zipkin, query string
}

func startJaeger(t testing.TB, synced bool) *jaeger {
	j := &jaeger{t: t, dir: t.TempDir(), admin: testenv.FreeAddr(t), zipkin: testenv.FreeAddr(t), query: testenv.FreeAddr(t)}
	collector := testenv.FreeAddr(t)
	args := []string{
		"--badger.ephemeral=false", "--badger.directory-key=" + j.dir + "/keys", "--badger.directory-value=" + j.dir + "/values",
		"--badger.consistency=" + strconv.FormatBool(synced), "--collector.queue-size=" + strconv.Itoa(jaegerQueue), "--log-level=warn",
		"--admin.http.host-port=" + j.admin, "--collector.zipkin.host-port=" + j.zipkin, "--query.http-server.host-port=" + j.query,
		"--collector.grpc-server.host-port=" + collector, "--reporter.grpc.host-port=" + collector,
	}
	for _, unused := range []string{
		"collector.http-server.host-port", "http-server.host-port", "query.grpc-server.host-port", "processor.jaeger-binary.server-host-port",
		"processor.jaeger-compact.server-host-port", "processor.zipkin-compact.server-host-port",
	} {
		args = append(args, "--"+unused+"=127.0.0.1:0")
	}
	cmd := exec.Command("jaeger-all-in-one", args...)
	// Jaeger would otherwise trace its own queries.
	cmd.Env = []string{"SPAN_STORAGE_TYPE=badger", "JAEGER_DISABLED=true"}
	j.Process = testenv.Start(t, cmd)
	testenv.Eventually(t, func() error {
		require.False(t, j.Exited(), j.Output())
		_, err := fetchBody("http://" + j.admin)
		return err
	})
	return j
}

func fetchBody(url string) ([]byte, error) {
	resp, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s %s", url, resp.Status, body)
	}
	return body, err
}

type zipkinSpan struct {
	TraceID       string            `json:"traceId"`
	ID            string            `json:"id"`
	ParentID      string            `json:"parentId,omitempty"`
	Name          string            `json:"name"`
	Timestamp     int64             `json:"timestamp"`
	Duration      int64             `json:"duration"`
	LocalEndpoint map[string]string `json:"localEndpoint"`
	Tags          map[string]string `json:"tags"`
}

func hexID(of string, size int) string {
	sum := sha256.Sum256([]byte(of))
	return hex.EncodeToString(sum[:size])
}

// spanOf makes a run a root span and a node its child. Fields that a span has no place for are tags.
// Step names lose their order number, since Jaeger expects few distinct operations.
func spanOf(e rig.Entry) zipkinSpan {
	key, _ := wire.ParseKey(e.Key)
	fields := gjson.Parse(e.Value)
	name, _, _ := strings.Cut(fields.Get("workflow").Str+fields.Get("node").Str, ":")
	span := zipkinSpan{
		TraceID: hexID(key.ExecutionID, 16), ID: hexID(e.Key, 8), Name: name,
		Timestamp: 1000 * fields.Get("startedAt").Int(), Duration: 1000 * (fields.Get("endedAt").Int() - fields.Get("startedAt").Int()),
		LocalEndpoint: map[string]string{"serviceName": "runtime"}, Tags: map[string]string{},
	}
	if key.Seq != wire.RunSeq {
		span.ParentID = hexID(wire.RunKey(key.ExecutionID).String(), 8)
	}
	for _, tag := range []string{"status", "state", "params", "labels", "input", "result"} {
		if value := fields.Get(tag); value.Exists() {
			span.Tags[tag] = value.String()
		}
	}
	return span
}

// ingest posts a workload, one request a message, and waits until every span is saved.
func (j *jaeger) ingest(w rig.Workload) drained {
	var requests [][]byte
	for entries := range w.Messages() {
		spans := make([]zipkinSpan, len(entries))
		for i, e := range entries {
			spans[i] = spanOf(e)
		}
		body, err := json.Marshal(spans)
		require.NoError(j.t, err)
		requests = append(requests, body)
	}
	saved := 0
	awaitSaved := func(n int) {
		for deadline, tick := time.Now().Add(testenv.Patience), time.Tick(25*time.Millisecond); saved < n; saved = j.saved() {
			require.True(j.t, (<-tick).Before(deadline), "Jaeger saved %d spans of %d\n%s", saved, n, j.Output())
		}
	}
	syscall.Sync()
	stopWatching := rig.WatchMemory(j.t, j.PID())
	took := rig.Timed(func() {
		for i, body := range requests {
			awaitSaved((i+1)*w.KeysPerMessage - jaegerQueue)
			resp, err := http.Post("http://"+j.zipkin+"/api/v2/spans", "application/json", bytes.NewReader(body))
			require.NoError(j.t, err)
			require.NoError(j.t, resp.Body.Close())
			require.Equal(j.t, http.StatusAccepted, resp.StatusCode)
		}
		awaitSaved(w.Entries)
	})
	return drained{took, stopWatching()}
}

func (j *jaeger) saved() int {
	page, err := fetchBody("http://" + j.admin + "/metrics")
	require.NoError(j.t, err)
	_, rest, _ := strings.Cut(string(page), `jaeger_spans_saved_by_svc_total{debug="false",result="ok",svc="runtime"} `)
	line, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.ParseFloat(line, 64)
	return int(n)
}

// diskBytes stops Jaeger, so that Badger flushes its tables and drops its write-ahead files.
func (j *jaeger) diskBytes() int64 {
	j.Signal(syscall.SIGTERM)
	j.Wait(j.t)
	return diskBytes(j.t, j.dir)
}
