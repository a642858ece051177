package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/integration/rig"
)

// BenchmarkMasking times trees from a worker that masks, against the same from one with masking off. The two are
// asked in a random order, so that both meet the same machine.
func BenchmarkMasking(b *testing.B) {
	masking, plain := rig.Start(b), rig.Start(b, "--mask", "")
	w := newTreeWorkload()
	for _, kind := range []string{"clean", "secret", "url"} {
		first := len(w.entries)
		w.run(kind+"-20", "", 20, nil)
		w.run(kind+"-1000", "", 1000, nil)
		field := map[string]string{"secret": `"apiKey":"sk-1234567",`, "url": `"url":"https://api/v1?token=sk-1234567",`}[kind]
		for i := first; i < len(w.entries); i++ {
			w.entries[i].Value = strings.Replace(w.entries[i].Value, `"input":{`, `"input":{`+field, 1)
		}
	}
	masking.Commit(w.entries...)
	plain.Commit(w.entries...)
	for _, r := range []*rig.Rig{masking, plain} {
		r.Poll(100*time.Millisecond, func() bool { return r.Metric("rpdag_log_sealed_runs") > 0 })
	}
	require.Equal(b, 1000, strings.Count(masking.RawReply("executionTree", `{"id":"secret-1000"}`), "[masked]"))
	require.NotContains(b, masking.RawReply("executionTree", `{"id":"clean-1000"}`), "[masked]")

	for _, id := range []string{"clean-20", "secret-20", "clean-1000", "secret-1000", "url-1000"} {
		body := fmt.Sprintf(`{"id":%q}`, id)
		for _, way := range []struct {
			name string
			ask  func(*rig.Rig)
		}{
			{"nats", func(r *rig.Rig) { r.RawReply("executionTree", body) }},
			{"http", func(r *rig.Rig) { r.PostAPI("executionTree", body) }},
		} {
			b.Run(id+"/"+way.name, func(b *testing.B) {
				var with, without []time.Duration
				// A fixed order would fall into step with the garbage collectors.
				for range 1200 {
					r, times := masking, &with
					if w.random.IntN(2) == 0 {
						r, times = plain, &without
					}
					*times = append(*times, rig.Timed(func() { way.ask(r) }))
				}
				b.ReportMetric(milliseconds(rig.Median(with)), "masked-ms")
				b.ReportMetric(float64(rig.Median(with))/float64(rig.Median(without)), "masked/plain")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

// BenchmarkErasure times erasures up to their outcome, in a log of 5,000 runs of 20 nodes and one tree of 25,000 runs.
func BenchmarkErasure(b *testing.B) {
	r, w := rig.Start(b, "--max-runs", "0"), newTreeWorkload()
	var ids []string
	for i := range 5000 {
		ids = append(ids, fmt.Sprint("exec-", i))
		w.run(ids[i], "", 20, nil)
	}
	w.run("wide", "", 25_000, func(seq int) string { return fmt.Sprint("c", seq) })
	for seq := 1; seq <= 25_000; seq++ {
		w.run(fmt.Sprint("c", seq), "wide", 3, nil)
	}
	r.Commit(w.entries...)
	r.Poll(100*time.Millisecond, func() bool { return int(r.Metric("rpdag_log_sealed_runs")) == r.StoredRunCount() })

	erase := func(want int, ids ...string) time.Duration {
		return rig.Timed(func() {
			require.Equal(b, want, rig.Surely(r.Client.Erase(r.Ctx(), wire.EraseRequest{IDs: ids})).Erased)
		})
	}
	var byClient, byHTTP, byCLI []time.Duration
	for three := range slices.Chunk(ids[:60], 3) {
		byClient = append(byClient, erase(1, three[0]))
		byHTTP = append(byHTTP, rig.Timed(func() {
			require.Equal(b, "1", r.PostAPI("eraseRuns", `{"ids":["`+three[1]+`"]}`).Field("erased"))
		}))
		byCLI = append(byCLI, rig.Timed(func() { r.MustCLI("runs", "erase", three[2], "--yes") }))
	}
	b.ReportMetric(milliseconds(rig.Median(byClient)), "one-run-go-client-ms")
	b.ReportMetric(milliseconds(rig.Median(byHTTP)), "one-run-http-ms")
	b.ReportMetric(milliseconds(rig.Median(byCLI)), "one-run-cli-ms")
	b.ReportMetric(milliseconds(erase(4000, ids[1000:]...)), "4000-runs-ms")
	preview := rig.Timed(func() { rig.Surely(r.Client.PreviewErasure(r.Ctx(), []string{"c7"})) })
	b.ReportMetric(milliseconds(preview), "preview-25000-run-tree-ms")
	b.ReportMetric(milliseconds(erase(25_001, "c7")), "25000-run-tree-ms")
	b.ReportMetric(0, "ns/op")
}
