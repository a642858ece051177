package integration

import (
	"context"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/internal/testenv"
)

// startPlainRig runs the plain worker and waits until it consumes.
func startPlainRig(t testing.TB) *rig {
	r := newRig(t)
	r.launchPlain()
	testenv.Eventually(t, func() error {
		conn, err := net.Dial("tcp", strings.TrimPrefix(r.natsURL, "nats://"))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	r.connect()
	testenv.Eventually(t, func() error {
		_, err := r.js.Consumer(context.Background(), wire.StreamLog, "plain")
		return err
	})
	return r
}

// announceLive sends a workload's messages, one at each interval, and returns each one's time from
// its announcement to its outcome, which both workers publish as soon as it is readable.
func (r *rig) announceLive(w workload, interval time.Duration) []time.Duration {
	messages := slices.Collect(w.messages())
	sent, answered := make([]time.Time, len(messages)), make(chan time.Time, len(messages))
	sub, err := r.nc.Subscribe(wire.ResultPrefix+"*", func(*nats.Msg) { answered <- time.Now() })
	require.NoError(r.t, err)
	start := time.Now()
	for i, entries := range messages {
		time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
		body, err := wire.Encode(wire.Announcement{Request: wire.Request{RequestID: strconv.Itoa(i)}, Keys: r.set(entries...)})
		require.NoError(r.t, err)
		sent[i] = time.Now()
		_, err = r.js.PublishAsync(wire.SubjectLogCommit, body)
		require.NoError(r.t, err)
	}
	r.poll(time.Millisecond, func() bool { return len(answered) == len(messages) })
	require.NoError(r.t, sub.Unsubscribe())
	latencies := make([]time.Duration, len(messages))
	for i := range latencies {
		latencies[i] = (<-answered).Sub(sent[i])
	}
	return latencies
}

// compareLatency sends the same traffic to both workers in turns, and reports the medians of three rounds.
func compareLatency(b *testing.B, w workload, interval time.Duration, flags ...string) (ours *rig) {
	plain, ours := startPlainRig(b), startRig(b, flags...)
	p50, p99 := map[*rig][]float64{}, map[*rig][]float64{}
	for range 3 {
		w.seed++
		for _, r := range []*rig{plain, ours} {
			latencies := r.announceLive(w, interval)
			p50[r] = append(p50[r], milliseconds(median(latencies)))
			p99[r] = append(p99[r], milliseconds(percentile(latencies, 0.99)))
		}
	}
	b.ReportMetric(median(p50[plain]), "plain-p50-ms")
	b.ReportMetric(median(p99[plain]), "plain-p99-ms")
	b.ReportMetric(median(p50[ours]), "p50-ms")
	b.ReportMetric(median(p99[ours]), "p99-ms")
	return ours
}

// BenchmarkIdleMessage is one message on a worker that has nothing else to do.
func BenchmarkIdleMessage(b *testing.B) {
	for _, keys := range []int{64, 1} {
		b.Run(strconv.Itoa(keys)+"keys", func(b *testing.B) {
			w := usualWorkload(150 * keys)
			w.keysPerMessage = keys
			compareLatency(b, w, 10*time.Millisecond)
		})
	}
}

// BenchmarkLiveTraffic opens and then closes each key, at half the rate at which the plain worker drains.
func BenchmarkLiveTraffic(b *testing.B) {
	var plain drainFigures
	plain.add(b, usualWorkload(100_000), (*rig).launchPlain)
	rate := plain.rate[0] / 2
	w := usualWorkload(42_000)
	w.live = true
	ours := compareLatency(b, w, time.Duration(float64(w.keysPerMessage)/rate*float64(time.Second)), "--max-runs", "0")
	b.ReportMetric(rate, "writes/s")
	b.ReportMetric(float64(diskBytes(b, filepath.Join(ours.data, "log.db")))/float64(3*w.entries), "disk-B/entry")
}
