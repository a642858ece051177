package bench

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// VictoriaLogs gets each entry as a line with its run's id as the field "run", in requests from two senders.
const (
	victoriaRequestEntries = 1024
	victoriaSenders        = 2
)

// A victoriaLogs is a single server on loopback, with its default settings but for retention.
//
// Its job differs. It reads no cache, syncs nothing before it answers, and only appends, so an entry is never
// rewritten. It keeps fields as columns: it gives back no original bytes and builds no tree. It finds lines where
// rp-dag finds runs, and does not count them all for a page.
type victoriaLogs struct {
	*testenv.Process
	t         testing.TB
	dir, base string
}

func startVictoriaLogs(t testing.TB, dir string) *victoriaLogs {
	addr := testenv.FreeAddr(t)
	v := &victoriaLogs{t: t, dir: dir, base: "http://" + addr}
	v.Process = testenv.Start(t, exec.Command("victoria-logs", "-httpListenAddr", addr, "-storageDataPath", dir,
		"-retentionPeriod", "100y", "-futureRetention", "100y", "-loggerLevel", "WARN"))
	testenv.Eventually(t, func() error {
		require.False(t, v.Exited(), v.Output())
		_, err := fetchBody(v.base + "/health")
		return err
	})
	return v
}

func victoriaRequests(w rig.Workload) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for entries := range rig.Batched(w.Writes(), victoriaRequestEntries) {
			var body []byte
			for _, e := range entries {
				key, _ := wire.ParseKey(e.Key)
				body = fmt.Appendf(body, "{\"run\":%q,%s\n", key.ExecutionID, e.Value[1:])
			}
			if !yield(body) {
				return
			}
		}
	}
}

// ingest returns when a query can see all of the requests, which is before they are synced.
func (v *victoriaLogs) ingest(requests iter.Seq[[]byte]) {
	var senders errgroup.Group
	senders.SetLimit(victoriaSenders)
	for body := range requests {
		senders.Go(func() error { return v.post("/insert/jsonline?_time_field=startedAt&_msg_field=node", body) })
	}
	require.NoError(v.t, senders.Wait())
	require.NoError(v.t, v.post("/internal/force_flush", nil))
}

func (v *victoriaLogs) post(path string, body []byte) error {
	resp, err := http.Post(v.base+path, "application/stream+json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s %s", path, resp.Status, reply)
	}
	return err
}

// queryURL asks for the newest lines up to a limit, or with zero for all.
func (v *victoriaLogs) queryURL(logsQL string, limit int) string {
	return v.base + "/select/logsql/query?limit=" + strconv.Itoa(limit) + "&query=" + url.QueryEscape(logsQL)
}

// requireEntries guards against lines that were dropped, which the server does without an error.
func (v *victoriaLogs) requireEntries(want int) {
	reply, err := fetchBody(v.queryURL("* | stats count() n", 0))
	require.NoError(v.t, err)
	require.JSONEq(v.t, fmt.Sprintf(`{"n":"%d"}`, want), string(reply), v.Output())
}

// stop has the server write out what it holds in memory.
func (v *victoriaLogs) stop() {
	v.Signal(syscall.SIGTERM)
	v.Wait(v.t)
}
