package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// BenchmarkOverload times a plain list and activeTriggers while, and after, many callers ask for costly
// answers and leave without them. Half of the callers use NATS and half HTTP. Those on NATS do not say how
// long they wait, so the worker cannot tell that they have left.
func BenchmarkOverload(b *testing.B) {
	const runs = 500_000
	r := rig.Start(b, "--max-runs", "0")
	var entries []rig.Entry
	for i := range runs {
		// A name for each run is the worst case for the figures by workflow.
		entries = append(entries, rig.RunEntry(fmt.Sprint("exec-", i), fmt.Sprintf(
			`{"workflow":"workflows/wf-%d.js","status":"done","startedAt":%d,"endedAt":%d,"params":{"note":%q}}`,
			i, 1788000000000+i, 1788000000000+i+i%5000, strings.Repeat("order captured ", 20))))
		if len(entries) == 4000 {
			r.Commit(entries...)
			entries = nil
		}
	}
	require.Equal(b, runs, r.StoredRunCount())
	for _, f := range []flood{
		{name: "300-searches", query: "listExecutions", body: `{"search":"connection refused"}`, callers: 300, lasts: 15 * time.Second},
		{name: "60-workflow-stats", query: "workflowStats", callers: 60, lasts: 10 * time.Second},
	} {
		b.Run(f.name, func(b *testing.B) { f.measure(b, r) })
	}
}

// A flood is callers that each ask again and again, and give up on an answer after a second.
type flood struct {
	name, query, body string
	callers           int
	lasts             time.Duration
}

func (f flood) measure(b *testing.B, r *rig.Rig) {
	const afterwards = 4 * time.Second
	stopWatching := rig.WatchMemory(b, r.Worker.PID())
	flooding, stop := context.WithTimeout(b.Context(), f.lasts)
	defer stop()
	nc := testenv.Connect(b, r.NATSURL)
	var callers sync.WaitGroup
	for i := range f.callers {
		callers.Go(func() {
			for flooding.Err() == nil {
				patience, giveUp := context.WithTimeout(flooding, time.Second)
				if i%2 == 0 {
					_, _ = nc.RequestWithContext(patience, wire.QueryPrefix+f.query, []byte(f.body))
				} else {
					f.askOverHTTP(patience, r.HTTPAddr)
				}
				giveUp()
			}
		})
	}
	var lists, triggers []time.Duration
	probe := func(query string) time.Duration {
		return rig.Timed(func() { require.NotContains(b, r.RawReply(query, ""), `{"error":{"code"`) })
	}
	for until := time.Now().Add(f.lasts + afterwards); time.Now().Before(until); time.Sleep(10 * time.Millisecond) {
		lists, triggers = append(lists, probe("listExecutions")), append(triggers, probe("activeTriggers"))
	}
	callers.Wait()
	b.ReportMetric(milliseconds(rig.Median(lists)), "list-p50-ms")
	b.ReportMetric(milliseconds(rig.Percentile(lists, 0.99)), "list-p99-ms")
	b.ReportMetric(milliseconds(rig.Percentile(triggers, 0.99)), "triggers-p99-ms")
	b.ReportMetric(float64(stopWatching())/1e6, "peak-MB")
	status, _ := r.Get("/readyz")
	require.Equal(b, http.StatusOK, status)
}

func (f flood) askOverHTTP(ctx context.Context, address string) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+"/api/v1/"+f.query, strings.NewReader(f.body))
	if resp, err := http.DefaultClient.Do(req); err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
	}
}
