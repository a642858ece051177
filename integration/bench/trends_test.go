package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
	"github.com/rp-dag/rp-dag/internal/runlog"
	"github.com/rp-dag/rp-dag/internal/runlog/tally"
	"github.com/rp-dag/rp-dag/internal/store"
)

// storeHistory stores 400 days in which each workflow closes three runs an hour. One in ten fails, of one of ten causes.
func storeHistory(b *testing.B, dir string, workflows int) {
	db, err := store.Open(dir, tally.LogFormat)
	require.NoError(b, err)
	defer db.Close()
	log, random := &runlog.Log{DB: db, Now: time.Now, AfterPut: tally.Count}, rand.New(rand.NewPCG(1, 2))
	var values []*runlog.Value
	for hour := wire.TrendDays*24 - 1; hour >= 0; hour-- {
		endedAt := time.Now().Add(-time.Duration(hour) * time.Hour).UnixMilli()
		for i := range 3 * workflows {
			status := []string{wire.Failed, wire.Done}[min(1, random.IntN(10))]
			v := &runlog.Value{Key: wire.RunKey(fmt.Sprint(endedAt, "-", i)), Raw: fmt.Sprintf(
				`{"workflow":"wf-%d.js","status":%q,"error":"order %d is %s","startedAt":%d,"endedAt":%d}`,
				i%workflows, status, random.Uint32(), rig.WorkloadWords[random.IntN(10)], endedAt-random.Int64N(20_000), endedAt)}
			require.True(b, v.Parse())
			values = append(values, v)
		}
		if len(values) > 10_000 || hour == 0 {
			require.NoError(b, log.Update(func(w *runlog.Writer) { w.Put(values) }))
			values = nil
		}
	}
}

// BenchmarkTrends times the counts of closed runs through each interface, on a whole history.
func BenchmarkTrends(b *testing.B) {
	for _, workflows := range []int{2, 25} {
		b.Run(fmt.Sprint(workflows, "-workflows"), func(b *testing.B) {
			r := rig.New(b, "--max-runs", "0")
			storeHistory(b, r.Data, workflows)
			r.Start()
			year := fmt.Sprintf(`{"since":%d}`, time.Now().AddDate(0, 0, -wire.TrendDays).UnixMilli())
			for _, query := range []string{"runTrend", "listFailures"} {
				reportQuery(b, r, query+"-24h", 21, query, ``)
				reportQuery(b, r, query+"-30d", 21, query, `{"step":"day"}`)
				reportQuery(b, r, query+"-400d", 11, query, year)
				b.ReportMetric(milliseconds(medianTime(21, func() { r.PostAPI(query, `{}`) })), query+"-24h-http-ms")
			}
			b.ReportMetric(milliseconds(medianTime(5, func() { r.MustCLI("failures") })), "failures-cli-ms")
			reportQuery(b, r, "stats", 5, "stats", ``)
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkDrainWithTraces drains the usual backlog with and without the export, in turns. The collector
// throws the requests away, since it shares the worker's cores.
func BenchmarkDrainWithTraces(b *testing.B) {
	collector := rig.StartCollector(b)
	collector.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		_, _ = io.Copy(io.Discard, r.Body)
		return true
	})
	w := rig.UsualWorkload(drainEntries)
	var without drainFigures
	var rates, traceRates []float64
	for range 3 {
		without.add(b, w, withFlags("--max-runs", "0"))
		r := rig.New(b, "--max-runs", "0", "--otlp-endpoint", collector.URL)
		loadBacklog(r, w)
		rates = append(rates, drainEntries/drain(r, func() { r.Launch() }).took.Seconds())
		left := r.Metric("rpdag_otlp_queued_traces")
		took := rig.Timed(func() { r.Poll(20*time.Millisecond, func() bool { return r.Metric("rpdag_otlp_queued_traces") == 0 }) })
		traceRates = append(traceRates, left/took.Seconds())
		discard(r)
	}
	b.ReportMetric(rig.Median(rates)/rig.Median(without.rate), "x-without")
	b.ReportMetric(rig.Median(traceRates), "traces/s")
}
