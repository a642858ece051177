package bench

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// BenchmarkPeerIngest stores the same trees and payloads in rp-dag and in Jaeger, in turns.
func BenchmarkPeerIngest(b *testing.B) {
	var ours, unsynced, synced drainFigures
	ingest := func(f *drainFigures, sync bool, w rig.Workload) {
		j := startJaeger(b, sync)
		d := j.ingest(w)
		f.record(w, d, j.diskBytes())
	}
	for range 3 {
		ours.add(b, rig.UsualWorkload(drainEntries), withFlags("--max-runs", "0"))
		ingest(&unsynced, false, rig.UsualWorkload(drainEntries))
		ingest(&synced, true, rig.UsualWorkload(drainEntries/20))
	}
	b.ReportMetric(rig.Median(ours.rate), "entries/s")
	b.ReportMetric(rig.Median(unsynced.rate), "jaeger-entries/s")
	b.ReportMetric(rig.Median(synced.rate), "jaeger-synced-entries/s")
	b.ReportMetric(rig.Median(ours.rate)/rig.Median(unsynced.rate), "x-jaeger")
	b.ReportMetric(rig.Median(ours.rate)/rig.Median(synced.rate), "x-jaeger-synced")
	b.ReportMetric(rig.Median(ours.megabytes), "peak-MB")
	b.ReportMetric(rig.Median(unsynced.megabytes), "jaeger-peak-MB")
	b.ReportMetric(rig.Median(ours.diskPerEntry), "disk-B/entry")
	b.ReportMetric(rig.Median(unsynced.diskPerEntry), "jaeger-disk-B/entry")
}

// BenchmarkPeerQueries asks both over HTTP, with 5,000 runs stored.
func BenchmarkPeerQueries(b *testing.B) {
	w := rig.UsualWorkload(5000 * 21)
	r, j := rig.Start(b, "--max-runs", "0"), startJaeger(b, false)
	r.Feed(r.JS, w)
	r.AwaitDrained()
	j.ingest(w)
	run := rig.Ask(r, wire.ListExecutions, wire.ListExecutionsRequest{Paging: wire.Paging{Offset: 2500}}).Items[0]
	ours, theirs := "http://"+r.HTTPAddr+"/api/v1/", "http://"+j.query+"/api/traces"

	type question struct {
		url, count string
		want       int64
	}
	compare := func(name string, repeats int, questions ...question) {
		times := make([][]time.Duration, len(questions))
		// Each is asked many times in a row, so that neither pays for the other's garbage collection.
		for turn := range 5 * len(questions) {
			i := turn % len(questions)
			for range repeats / 5 {
				var body []byte
				var err error
				times[i] = append(times[i], rig.Timed(func() { body, err = fetchBody(questions[i].url) }))
				require.NoError(b, err)
				require.Equal(b, questions[i].want, gjson.GetBytes(body, questions[i].count).Int(), questions[i].url)
			}
		}
		b.ReportMetric(milliseconds(rig.Median(times[0])), name+"-ms")
		b.ReportMetric(milliseconds(rig.Median(times[1])), "jaeger-"+name+"-ms")
		b.ReportMetric(float64(rig.Median(times[1]))/float64(rig.Median(times[0])), name+"-x-jaeger")
	}
	compare("tree", 1000,
		question{ours + "executionTree?id=" + run.ID, "rows.#", 20},
		question{theirs + "/" + hexID(run.ID, 16), "data.0.spans.#", 21})
	compare("list", 100,
		question{ours + "listExecutions?filter=" + url.QueryEscape(`{"workflow":{"eq":"`+run.Workflow+`"}}`), "items.#", 50},
		question{theirs + "?service=runtime&limit=50&start=1&end=4000000000000000&operation=" + url.QueryEscape(run.Workflow), "data.#", 50})
}
