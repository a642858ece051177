package bench

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

func listedIDs(r *rig.Rig, n int) (ids []string) {
	filter := []byte(`{"status":{"eq":"done"}}`)
	for _, run := range rig.Ask(r, wire.ListExecutions, wire.ListExecutionsRequest{Paging: wire.Paging{Limit: &n}, Filter: filter}).Items {
		ids = append(ids, run.ID)
	}
	return ids
}

// startConsoleRig holds 5,000 runs of 20 nodes and one of 100,000, with 200 triggers and 5,000 records.
func startConsoleRig(b *testing.B) (r *rig.Rig, small, huge string) {
	r = rig.Start(b, "--max-runs", "0")
	one := rig.UsualWorkload(100_001)
	one.RunsAtOnce, one.NodesPerRun, one.Seed = 1, 100_000, 0
	r.Feed(r.JS, one)
	r.AwaitDrained()
	huge = rig.Ask(r, wire.ListExecutions, wire.ListExecutionsRequest{}).Items[0].ID
	r.Feed(r.JS, rig.UsualWorkload(5000*21))
	for i := range 200 {
		rig.Send(r, wire.CreateTrigger, wire.NewTrigger{ID: fmt.Sprint("t", i), Name: fmt.Sprint("Trigger ", i), Topic: fmt.Sprintf("shop.%d.>", i), Script: "wf.js"})
	}
	var records []string
	for i := range 5000 {
		records = append(records, fmt.Sprint("K", i), fmt.Sprintf(`{"name":{"en":"Craft %d","ru":"Аппарат %[1]d"},"sister":"K%d","mass":%[1]d}`, i, i+7))
	}
	r.DefineForConsole("craft", `{"properties":{"name":{"x-localized":true},"sister":{"x-references":"craft","x-resolve-label":true}}}`, records...)
	r.AwaitDrained()
	r.AwaitPage("/dictionaries", "Valkey is up to date")
	return r, listedIDs(r, 1)[0], huge
}

// BenchmarkConsolePages serves each page in turns with a 20-node run's.
func BenchmarkConsolePages(b *testing.B) {
	r, small, huge := startConsoleRig(b)
	serve := func(path string) time.Duration {
		return rig.Timed(func() {
			status, _ := r.Get(path)
			require.Equal(b, http.StatusOK, status, path)
		})
	}
	for _, page := range []struct{ name, path string }{
		{"overview", "/"},
		{"runs", "/runs"},
		{"runsFailed", "/runs?status=failed"},
		{"runsLastPage", "/runs?offset=4950"},
		{"runsByLabel", "/runs?q=order+100042"},
		{"hugeRunFirstScreen", "/runs/" + huge},
		{"hugeRunLastScreen", "/runs/" + huge + "?offset=99900"},
		{"compare", "/compare?run=" + small},
		{"triggers", "/triggers"},
		{"trigger", "/trigger?id=t7"},
		{"dictionaries", "/dictionaries"},
		{"dictionary", "/dictionary?bundle=space&name=craft"},
		{"api20NodeTree", "/api/v1/executionTree?id=" + small},
		{"api50Runs", "/api/v1/listExecutions"},
		// These two read every payload or every row, and are asked for by name.
		{"searchAllPayloads", "/runs?q=nowhere"},
		{"hugeRunCriticalPath", "/runs/" + huge + "?timing=1"},
	} {
		b.Run(page.name, func(b *testing.B) {
			var baseline, times []time.Duration
			for start := time.Now(); len(times) < 5 || len(times) < 201 && time.Since(start) < time.Second; {
				baseline, times = append(baseline, serve("/runs/"+small)), append(times, serve(page.path))
			}
			b.ReportMetric(milliseconds(rig.Median(times)), "ms")
			b.ReportMetric(milliseconds(rig.Median(baseline)), "20-node-page-ms")
			b.ReportMetric(float64(rig.Median(times))/float64(rig.Median(baseline)), "x-20-node-page")
		})
	}
}

// BenchmarkHTTPTriggerEdit switches a trigger through the outbox, in turns with the Go client.
func BenchmarkHTTPTriggerEdit(b *testing.B) {
	r := rig.Start(b)
	rig.Send(r, wire.CreateTrigger, wire.NewTrigger{ID: "t", Name: "T", Topic: "a", Script: "s"})
	var overHTTP, overNATS []time.Duration
	for range 301 {
		overHTTP = append(overHTTP, rig.Timed(func() {
			require.Equal(b, http.StatusOK, r.PostAPI("updateTrigger", `{"id":"t","enabled":false}`).Status)
		}))
		overNATS = append(overNATS, rig.Timed(func() { rig.Send(r, wire.UpdateTrigger, wire.TriggerUpdate{ID: "t", Enabled: new(true)}) }))
	}
	b.ReportMetric(milliseconds(rig.Median(overHTTP)), "http-ms")
	b.ReportMetric(milliseconds(rig.Median(overNATS)), "nats-ms")
	b.ReportMetric(float64(rig.Median(overHTTP))/float64(rig.Median(overNATS)), "x-nats")
}

// watchLive asks for a page as a visible tab's script does, until ctx ends. It counts fresh copies.
func watchLive(ctx context.Context, url string, delay time.Duration) (updates int) {
	tab := &http.Client{Transport: &http.Transport{}}
	defer tab.CloseIdleConnections()
	for etag := ""; ; delay = time.Second {
		select {
		case <-ctx.Done():
			return updates
		case <-time.After(delay):
		}
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		req.Header = http.Header{"X-Live": {"1"}, "If-None-Match": {etag}}
		if resp, err := tab.Do(req); err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			if _ = resp.Body.Close(); resp.StatusCode == http.StatusOK {
				etag, updates = resp.Header.Get("ETag"), updates+1
			}
		}
	}
}

// BenchmarkConsoleLiveViews drains a backlog with no live views and with two mixes of 100, in turns.
// The views open as the worker starts, so their first renderings fall into the drain.
func BenchmarkConsoleLiveViews(b *testing.B) {
	start, r := time.Now(), rig.New(b)
	loadBacklog(r, rig.UsualWorkload(drainEntries))
	require.NoError(b, r.KV.Do(b.Context(), r.KV.B().ConfigSet().ParameterValue().ParameterValue("rdbcompression", "no").Build()).Error())
	require.NoError(b, r.KV.Do(b.Context(), r.KV.B().Save().Build()).Error())
	backlog := os.DirFS(r.Data)
	mixes := []*struct {
		name            string
		path            func(tab int) string
		slower, updates []float64
	}{
		{name: "fewPages", path: func(tab int) string { return []string{"/", "/runs", "/runs?status=failed", "/triggers"}[tab%4] }},
		{name: "allDifferent", path: func(tab int) string { return fmt.Sprint("/runs?offset=", tab) }},
	}
	// Two more rounds follow the first three where there is time for them.
	for round := 0; round < 3 || round < 5 && time.Since(start) < 40*time.Second; round++ {
		unwatched, _ := drainWatched(r, b, backlog, 0, nil)
		for _, mix := range mixes {
			watched, sent := drainWatched(r, b, backlog, 100, mix.path)
			mix.slower = append(mix.slower, 100*(1-unwatched.Seconds()/watched.Seconds()))
			mix.updates = append(mix.updates, float64(sent))
		}
	}
	for _, mix := range mixes {
		require.Positive(b, rig.Median(mix.updates), mix.name)
		b.ReportMetric(rig.Median(mix.slower), mix.name+"-%-slower")
		b.ReportMetric(rig.Percentile(mix.slower, 1), mix.name+"-%-slower-at-worst")
		b.ReportMetric(rig.Percentile(mix.slower, 0), mix.name+"-%-slower-at-best")
		b.ReportMetric(rig.Median(mix.updates), mix.name+"-updates")
	}
}

// drainWatched drains a copy of a saved backlog: the stream's folder, and what Valkey has on disk.
func drainWatched(r *rig.Rig, b *testing.B, backlog fs.FS, tabs int, path func(tab int) string) (took time.Duration, updates int) {
	r.KV.Close()
	r.Valkey.Restart()
	r.KV, r.Data = r.Valkey.Connect(), b.TempDir()
	require.NoError(b, os.CopyFS(r.Data, backlog))
	defer func() {
		r.Worker.Kill()
		require.NoError(b, os.RemoveAll(r.Data))
	}()
	ctx, stop := context.WithCancel(b.Context())
	var watching sync.WaitGroup
	counts := make([]int, tabs)
	took = drain(r, func() {
		r.Launch()
		for tab := range tabs {
			watching.Go(func() {
				counts[tab] = watchLive(ctx, "http://"+r.HTTPAddr+path(tab), time.Duration(tab)*time.Second/time.Duration(tabs))
			})
		}
	}).took
	stop()
	watching.Wait()
	for _, n := range counts {
		updates += n
	}
	return took, updates
}
