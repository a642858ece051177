package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/integration/rig"
)

func TestTracesWaitForACollectorThatRefusesConnections(t *testing.T) {
	t.Parallel()
	// A port that is bound refuses connections until it listens, and nobody else can take it meanwhile.
	fd := rig.Surely(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0))
	socket := os.NewFile(uintptr(fd), "collector")
	t.Cleanup(func() { _ = socket.Close() })
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	address := fmt.Sprint("127.0.0.1:", rig.Surely(syscall.Getsockname(fd)).(*syscall.SockaddrInet4).Port)
	_, err := net.Dial("tcp", address)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	r := rig.Start(t, "--otlp-endpoint", "http://"+address)
	r.Commit(rig.DoneRun("first"))
	awaitMetric(r, "rpdag_otlp_queued_traces", 0)
	r.Commit(rig.DoneRun("second"))
	require.Len(t, storedIDs(r), 2, "intake goes on")

	collector := rig.StartCollector(t)
	require.NoError(t, syscall.Listen(fd, 16))
	server := &http.Server{Handler: httputil.NewSingleHostReverseProxy(rig.Surely(url.Parse(collector.URL)))}
	go func() { _ = server.Serve(rig.Surely(net.FileListener(socket))) }()
	t.Cleanup(func() { _ = server.Close() })
	collector.AwaitSpans(2)
	awaitMetric(r, "rpdag_otlp_sent_traces_total", 2)
	require.Zero(t, r.Metric(`rpdag_otlp_dropped_traces_total{reason="not_taken"}`))
}
