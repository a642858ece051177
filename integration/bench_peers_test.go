package integration

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/rp-dag/rp-dag/client/wire"
)

// BenchmarkPeerIngest stores the same trees and payloads in rp-dag and in Jaeger, in turns.
func BenchmarkPeerIngest(b *testing.B) {
	var ours, unsynced, synced drainFigures
	ingest := func(f *drainFigures, sync bool, w workload) {
		j := startJaeger(b, sync)
		d := j.ingest(w)
		f.record(w, d, j.diskBytes())
	}
	for range 3 {
		ours.add(b, usualWorkload(drainEntries), withFlags("--max-runs", "0"))
		ingest(&unsynced, false, usualWorkload(drainEntries))
		ingest(&synced, true, usualWorkload(drainEntries/20))
	}
	b.ReportMetric(median(ours.rate), "entries/s")
	b.ReportMetric(median(unsynced.rate), "jaeger-entries/s")
	b.ReportMetric(median(synced.rate), "jaeger-synced-entries/s")
	b.ReportMetric(median(ours.rate)/median(unsynced.rate), "x-jaeger")
	b.ReportMetric(median(ours.rate)/median(synced.rate), "x-jaeger-synced")
	b.ReportMetric(median(ours.megabytes), "peak-MB")
	b.ReportMetric(median(unsynced.megabytes), "jaeger-peak-MB")
	b.ReportMetric(median(ours.diskPerEntry), "disk-B/entry")
	b.ReportMetric(median(unsynced.diskPerEntry), "jaeger-disk-B/entry")
}

// BenchmarkPeerQueries asks both over HTTP, with 5,000 runs stored.
func BenchmarkPeerQueries(b *testing.B) {
	w := usualWorkload(5000 * 21)
	r, j := startRig(b, "--max-runs", "0"), startJaeger(b, false)
	r.feed(r.js, w)
	r.awaitDrained()
	j.ingest(w)
	run := ask(r, wire.ListExecutions, wire.ListExecutionsRequest{Paging: wire.Paging{Offset: 2500}}).Items[0]
	ours, theirs := "http://"+r.httpAddr+"/api/v1/", "http://"+j.query+"/api/traces"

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
				times[i] = append(times[i], timed(func() { body, err = fetchBody(questions[i].url) }))
				require.NoError(b, err)
				require.Equal(b, questions[i].want, gjson.GetBytes(body, questions[i].count).Int(), questions[i].url)
			}
		}
		b.ReportMetric(milliseconds(median(times[0])), name+"-ms")
		b.ReportMetric(milliseconds(median(times[1])), "jaeger-"+name+"-ms")
		b.ReportMetric(float64(median(times[1]))/float64(median(times[0])), name+"-x-jaeger")
	}
	compare("tree", 1000,
		question{ours + "executionTree?id=" + run.ID, "rows.#", 20},
		question{theirs + "/" + hexID(run.ID, 16), "data.0.spans.#", 21})
	compare("list", 100,
		question{ours + "listExecutions?filter=" + url.QueryEscape(`{"workflow":{"eq":"`+run.Workflow+`"}}`), "items.#", 50},
		question{theirs + "?service=runtime&limit=50&start=1&end=4000000000000000&operation=" + url.QueryEscape(run.Workflow), "data.#", 50})
}
