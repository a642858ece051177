package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client"
	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

type recorderPayload struct {
	Order  int    `json:"order"`
	Status string `json:"status"`
	Note   string `json:"note,omitempty"`
}

// newRecorderBench has a stream and no worker, so that the figures are the runtime's side alone.
func newRecorderBench(b *testing.B) *rig.Rig {
	r := rig.New(b)
	r.UseNATS(testenv.StartNATS(b).URL)
	r.Start()
	r.Stop()
	return r
}

// recordDirectly is the baseline: a runtime that writes and announces each entry on its own goroutine.
func recordDirectly(r *rig.Rig, seq int, payload recorderPayload) {
	result, _ := json.Marshal(payload)
	value := fmt.Sprintf(`{"seq":%d,"node":"step","kind":"node","state":"done","startedAt":1788000000000,"endedAt":1788000000001,"result":%s}`, seq, result)
	r.Publish(wire.SubjectLogCommit, `{"keys":["`+r.Set(rig.NodeEntry("direct", seq, value))[0]+`"]}`)
}

// BenchmarkRecorderCall times what a workflow waits for: opening or closing a node with a small payload.
func BenchmarkRecorderCall(b *testing.B) {
	r, payload := newRecorderBench(b), recorderPayload{Order: 42, Status: "captured"}
	calls := func() (times []time.Duration) {
		run := r.StartRecorder(client.RecorderConfig{}).Start("wf.js", client.RunOptions{})
		times = make([]time.Duration, 0, 200_000)
		for len(times) < cap(times) {
			var node *client.Node
			times = append(times, rig.Timed(func() { node = run.Open("step", payload) }))
			times = append(times, rig.Timed(func() { node.Close(payload, nil) }))
		}
		return times
	}
	direct := medianTime(2000, func() { recordDirectly(r, 1, payload) })
	up := calls()
	r.Valkey.Kill()
	down := calls()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(rig.Median(up)), "ns/call")
	b.ReportMetric(float64(rig.Percentile(up, 0.99)), "ns/call-p99")
	b.ReportMetric(float64(rig.Median(down)), "ns/call-valkey-down")
	b.ReportMetric(float64(rig.Percentile(down, 0.99)), "ns/call-valkey-down-p99")
	b.ReportMetric(float64(direct), "ns/direct")
	b.ReportMetric(float64(direct)/float64(rig.Median(up)), "x-direct")
}

// BenchmarkRecorderThroughput records closed nodes of about 420 bytes until all are written and announced.
func BenchmarkRecorderThroughput(b *testing.B) {
	const runs, nodes, directEntries = 2500, 20, 2000
	r, payload := newRecorderBench(b), recorderPayload{Order: 42, Status: "captured", Note: strings.Repeat("n", 260)}
	recorder := r.StartRecorder(client.RecorderConfig{})
	recorded := medianTime(5, func() {
		for range runs {
			run := recorder.Start("wf.js", client.RunOptions{})
			for range nodes {
				run.Open("step", nil).Close(payload, nil)
			}
			run.Close(nil)
		}
		require.NoError(b, recorder.Flush(context.Background()))
	})
	require.Zero(b, recorder.Stats().Dropped)
	direct := medianTime(3, func() {
		for seq := range directEntries {
			recordDirectly(r, seq, payload)
		}
	})
	rate, directRate := runs*(nodes+1)/recorded.Seconds(), directEntries/direct.Seconds()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rate, "entries/s")
	b.ReportMetric(directRate, "direct-entries/s")
	b.ReportMetric(rate/directRate, "x-direct")
}

// BenchmarkCLIOnALongRun times the whole command on 100,000 nodes, beside reading the same rows in Go.
func BenchmarkCLIOnALongRun(b *testing.B) {
	const nodes = 100_000
	r := rig.Start(b)
	recorder := r.StartRecorder(client.RecorderConfig{QueueEntries: 2 * nodes, QueueBytes: 1 << 30})
	run := recorder.Start("wf.js", client.RunOptions{})
	for i := range nodes {
		run.Open("step", nil).Close(recorderPayload{Order: i, Status: "captured", Note: strings.Repeat("n", 260)}, nil)
	}
	run.Close(nil)
	r.AwaitRecorded(recorder)
	rows := medianTime(3, func() {
		for _, err := range r.Client.Rows(context.Background(), run.ID()) {
			require.NoError(b, err)
		}
	})
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(rows), "ms/client-rows")
	for name, args := range map[string][]string{"show": {"show"}, "export": {"export"}, "otlp": {"export", "--format", "otlp"}} {
		var peak int64
		took := medianTime(3, func() {
			cmd := r.Command(append(append([]string{"runs"}, args...), run.ID(), "--nats", r.NATSURL)...)
			require.NoError(b, cmd.Start())
			stop := rig.WatchMemory(b, cmd.Process.Pid)
			require.NoError(b, cmd.Wait())
			peak = max(peak, stop())
		})
		b.ReportMetric(milliseconds(took), "ms/"+name)
		b.ReportMetric(float64(peak)/1e6, "MB/"+name)
	}
}
