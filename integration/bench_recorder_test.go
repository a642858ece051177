package integration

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
	"github.com/rp-dag/rp-dag/internal/testenv"
)

type recorderPayload struct {
	Order  int    `json:"order"`
	Status string `json:"status"`
	Note   string `json:"note,omitempty"`
}

// newRecorderBench has a stream and no worker, so that the figures are the runtime's side alone.
func newRecorderBench(b *testing.B) *rig {
	r := newRig(b)
	r.useNATS(testenv.StartNATS(b).URL)
	r.start()
	r.stop()
	return r
}

// recordDirectly is the baseline: a runtime that writes and announces each entry on its own goroutine.
func (r *rig) recordDirectly(seq int, payload recorderPayload) {
	result, _ := json.Marshal(payload)
	value := fmt.Sprintf(`{"seq":%d,"node":"step","kind":"node","state":"done","startedAt":1788000000000,"endedAt":1788000000001,"result":%s}`, seq, result)
	r.publish(wire.SubjectLogCommit, `{"keys":["`+r.set(nodeEntry("direct", seq, value))[0]+`"]}`)
}

// BenchmarkRecorderCall times what a workflow waits for: opening or closing a node with a small payload.
func BenchmarkRecorderCall(b *testing.B) {
	r, payload := newRecorderBench(b), recorderPayload{Order: 42, Status: "captured"}
	calls := func() (times []time.Duration) {
		run := r.startRecorder(client.RecorderConfig{}).Start("wf.js", client.RunOptions{})
		times = make([]time.Duration, 0, 200_000)
		for len(times) < cap(times) {
			var node *client.Node
			times = append(times, timed(func() { node = run.Open("step", payload) }))
			times = append(times, timed(func() { node.Close(payload, nil) }))
		}
		return times
	}
	direct := medianTime(2000, func() { r.recordDirectly(1, payload) })
	up := calls()
	r.valkey.Kill()
	down := calls()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(median(up)), "ns/call")
	b.ReportMetric(float64(percentile(up, 0.99)), "ns/call-p99")
	b.ReportMetric(float64(median(down)), "ns/call-valkey-down")
	b.ReportMetric(float64(percentile(down, 0.99)), "ns/call-valkey-down-p99")
	b.ReportMetric(float64(direct), "ns/direct")
	b.ReportMetric(float64(direct)/float64(median(up)), "x-direct")
}

// BenchmarkRecorderThroughput records closed nodes of about 420 bytes until all are written and announced.
func BenchmarkRecorderThroughput(b *testing.B) {
	const runs, nodes, directEntries = 2500, 20, 2000
	r, payload := newRecorderBench(b), recorderPayload{Order: 42, Status: "captured", Note: strings.Repeat("n", 260)}
	recorder := r.startRecorder(client.RecorderConfig{})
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
			r.recordDirectly(seq, payload)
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
	r := startRig(b)
	recorder := r.startRecorder(client.RecorderConfig{QueueEntries: 2 * nodes, QueueBytes: 1 << 30})
	run := recorder.Start("wf.js", client.RunOptions{})
	for i := range nodes {
		run.Open("step", nil).Close(recorderPayload{Order: i, Status: "captured", Note: strings.Repeat("n", 260)}, nil)
	}
	run.Close(nil)
	r.awaitRecorded(recorder)
	rows := medianTime(3, func() {
		for _, err := range r.client.Rows(context.Background(), run.ID()) {
			require.NoError(b, err)
		}
	})
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(rows), "ms/client-rows")
	for name, args := range map[string][]string{"show": {"show"}, "export": {"export"}, "otlp": {"export", "--format", "otlp"}} {
		var peak int64
		took := medianTime(3, func() {
			cmd := r.command(append(append([]string{"runs"}, args...), run.ID(), "--nats", r.natsURL)...)
			require.NoError(b, cmd.Start())
			stop := watchMemory(cmd.Process.Pid)
			require.NoError(b, cmd.Wait())
			peak = max(peak, stop())
		})
		b.ReportMetric(milliseconds(took), "ms/"+name)
		b.ReportMetric(float64(peak)/1e6, "MB/"+name)
	}
}
