package bench

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// startPlainRig runs the plain worker and waits until it consumes.
func startPlainRig(t testing.TB) *rig.Rig {
	r := rig.New(t)
	launchPlain(r)
	testenv.Eventually(t, func() error {
		conn, err := net.Dial("tcp", strings.TrimPrefix(r.NATSURL, "nats://"))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	r.Connect()
	testenv.Eventually(t, func() error {
		_, err := r.JS.Consumer(context.Background(), wire.StreamLog, "plain")
		return err
	})
	return r
}

// announceLive sends a workload's messages, one at each interval, and returns each one's time from
// its announcement to its outcome, which both workers publish as soon as it is readable.
func announceLive(r *rig.Rig, w rig.Workload, interval time.Duration) []time.Duration {
	messages := slices.Collect(w.Messages())
	sent, answered := make([]time.Time, len(messages)), make(chan time.Time, len(messages))
	sub, err := r.NC.Subscribe(wire.ResultPrefix+"*", func(*nats.Msg) { answered <- time.Now() })
	require.NoError(r.T, err)
	start := time.Now()
	for i, entries := range messages {
		time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
		body, err := wire.Encode(wire.Announcement{Request: wire.Request{RequestID: strconv.Itoa(i)}, Keys: r.Set(entries...)})
		require.NoError(r.T, err)
		sent[i] = time.Now()
		_, err = r.JS.PublishAsync(wire.SubjectLogCommit, body)
		require.NoError(r.T, err)
	}
	r.Poll(time.Millisecond, func() bool { return len(answered) == len(messages) })
	require.NoError(r.T, sub.Unsubscribe())
	latencies := make([]time.Duration, len(messages))
	for i := range latencies {
		latencies[i] = (<-answered).Sub(sent[i])
	}
	return latencies
}

const latencyRounds = 3

// compareLatency sends the same traffic to each worker in turns, and reports the medians of the rounds.
// A build that RPDAG_BENCH_BASELINE names takes part too.
func compareLatency(b *testing.B, w rig.Workload, interval time.Duration, flags ...string) (ours *rig.Rig) {
	ours = rig.Start(b, flags...)
	workers := map[string]*rig.Rig{"plain-": startPlainRig(b), "": ours}
	if program := os.Getenv("RPDAG_BENCH_BASELINE"); program != "" {
		baseline := rig.New(b, flags...)
		baseline.Program = program
		baseline.Start()
		workers["baseline-"] = baseline
	}
	p50, p99 := map[*rig.Rig][]float64{}, map[*rig.Rig][]float64{}
	for round := 1; round <= latencyRounds; round++ {
		w.Seed++
		for _, r := range workers {
			latencies := announceLive(r, w, interval)
			p50[r] = append(p50[r], milliseconds(rig.Median(latencies)))
			p99[r] = append(p99[r], milliseconds(rig.Percentile(latencies, 0.99)))
			// What is left to seal would slow the next worker.
			awaitSealed(ours, round*w.RunsAtOnce)
		}
	}
	for prefix, r := range workers {
		b.ReportMetric(rig.Median(p50[r]), prefix+"p50-ms")
		b.ReportMetric(rig.Median(p99[r]), prefix+"p99-ms")
	}
	return ours
}

func awaitSealed(r *rig.Rig, openRuns int) {
	r.Poll(200*time.Millisecond, func() bool {
		return r.Metric("rpdag_log_sealed_runs") >= r.Metric("rpdag_log_runs")-float64(openRuns)
	})
}

// BenchmarkIdleMessage is one message on a worker that has nothing else to do.
func BenchmarkIdleMessage(b *testing.B) {
	for _, keys := range []int{64, 1} {
		b.Run(strconv.Itoa(keys)+"keys", func(b *testing.B) {
			w := rig.UsualWorkload(150 * keys)
			w.KeysPerMessage = keys
			compareLatency(b, w, 10*time.Millisecond)
		})
	}
}

// BenchmarkLiveTraffic opens and then closes each key, at half the rate at which the plain worker drains.
func BenchmarkLiveTraffic(b *testing.B) {
	var plain drainFigures
	plain.add(b, rig.UsualWorkload(100_000), launchPlain)
	rate := plain.rate[0] / 2
	w := rig.UsualWorkload(126_000)
	w.Live = true
	ours := compareLatency(b, w, time.Duration(float64(w.KeysPerMessage)/rate*float64(time.Second)), "--max-runs", "0")
	b.ReportMetric(rate, "writes/s")
	b.ReportMetric(float64(diskBytes(b, filepath.Join(ours.Data, "log.db")))/float64(latencyRounds*w.Entries), "disk-B/entry")
}
