package integration

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rp-dag/rp-dag/client/wire"
)

// readsWorkload makes runs whose nodes have about 420 bytes and differ from each other.
type readsWorkload struct {
	*rand.Rand
	entries []entry
}

func newReadsWorkload() *readsWorkload { return &readsWorkload{Rand: rand.New(rand.NewPCG(1, 2))} }

// run adds a run. child names the run that a node delegates to, if any.
func (w *readsWorkload) run(id, parent string, nodes int, child func(seq int) string) {
	start, status := time.Now().UnixMilli()-w.Int64N(86_400_000), wire.Done
	if w.IntN(20) == 0 {
		status = wire.Failed
	}
	w.entries = append(w.entries, runEntry(id, fmt.Sprintf(
		`{"id":%q,"workflow":"workflows/wf-%d.js","status":%q,"params":{"order":%d},"startedAt":%d,"endedAt":%d,"parentExecutionId":%q,"labels":{"order":"%[4]d"}}`,
		id, w.IntN(12), status, w.IntN(1e6), start, start+w.Int64N(60_000), parent)))
	for seq := 1; seq <= nodes; seq++ {
		kind := `"node"`
		if child != nil && child(seq) != "" {
			kind = fmt.Sprintf(`"sub","childExecutionId":%q`, child(seq))
		}
		w.entries = append(w.entries, nodeEntry(id, seq, fmt.Sprintf(
			`{"seq":%d,"node":"settle:%d","kind":%s,"state":"done","startedAt":%d,"endedAt":%d,`+
				`"input":{"account":"%016x","amount":%d,"currency":"EUR","lines":[{"sku":"SKU-%d","count":%d}],"note":"Settle the open invoice of this Customer"},`+
				`"result":{"receipt":"%016x%016x","accepted":true,"ledger":"ledgers/eu-central/receivable","balance":%d}}`,
			seq, w.IntN(100), kind, start+int64(seq), start+int64(seq+1), w.Uint64(), w.IntN(1e5), w.IntN(1e4), w.IntN(9), w.Uint64(), w.Uint64(), w.IntN(1e7))))
	}
}

// reportQuery reports the median time of a query over NATS, up to the reply's bytes.
func reportQuery(b *testing.B, r *rig, metric string, repeats int, query, body string) time.Duration {
	require.NotContains(b, r.rawReply(query, body), `{"error":{"code"`)
	took := medianTime(repeats, func() { r.rawReply(query, body) })
	b.ReportMetric(milliseconds(took), metric+"-ms")
	return took
}

// BenchmarkReads times each query on runs of 20 nodes. The baseline is a round trip that reads
// nothing: an empty page.
func BenchmarkReads(b *testing.B) {
	for _, runs := range []int{5000, 50_000} {
		b.Run(fmt.Sprint(runs, "-runs"), func(b *testing.B) {
			r, w := startRig(b, "--max-runs", "0"), newReadsWorkload()
			for i := range runs {
				if w.run(fmt.Sprint("exec-", i), "", 20, nil); len(w.entries) > 4000 || i == runs-1 {
					r.commit(w.entries...)
					w.entries = nil
				}
			}
			baseline := reportQuery(b, r, "round-trip", 300, "listExecutions", `{"limit":0}`)
			tree := reportQuery(b, r, "tree", 300, "executionTree", `{"id":"exec-77"}`)
			b.ReportMetric(float64(tree)/float64(baseline), "tree/round-trip")
			b.ReportMetric(milliseconds(medianTime(300, func() { r.treeOf("exec-77") })), "tree-go-client-ms")
			reportQuery(b, r, "list", 200, "listExecutions", ``)
			reportQuery(b, r, "filtered-list", 50, "listExecutions", `{"filter":{"status":{"eq":"failed"},"labels.order":{"startsWith":"4"}}}`)
			reportQuery(b, r, "stats", 50, "stats", ``)
			reportQuery(b, r, "workflow-stats", 50, "workflowStats", ``)
			reportQuery(b, r, "search-no-match", 5, "listExecutions", `{"search":"connection refused"}`)
			require.NotContains(b, r.rawReply("listExecutions", `{"search":"connection refused"}`), "partial")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// BenchmarkLargeTrees times trees of about 100,000 rows. The baseline is the tree of a 20-node run.
func BenchmarkLargeTrees(b *testing.B) {
	shapes := []struct {
		name string
		last wire.RowRef
		make func(w *readsWorkload)
	}{
		{"long", wire.RowRef{ExecutionID: "big", Seq: 100_000}, func(w *readsWorkload) { w.run("big", "", 100_000, nil) }},
		{"wide", wire.RowRef{ExecutionID: "c25000", Seq: 3}, func(w *readsWorkload) {
			w.run("big", "", 25_000, func(seq int) string { return fmt.Sprint("c", seq) })
			for seq := 1; seq <= 25_000; seq++ {
				w.run(fmt.Sprint("c", seq), "big", 3, nil)
			}
		}},
		{"deep", wire.RowRef{ExecutionID: "d63", Seq: 1560}, func(w *readsWorkload) {
			for depth, id, parent := 1, "big", ""; depth <= 64; depth, id, parent = depth+1, fmt.Sprint("d", depth), id {
				w.run(id, parent, 1560, func(seq int) string { return map[int]string{1560: fmt.Sprint("d", depth)}[seq] })
			}
		}},
	}
	for _, shape := range shapes {
		b.Run(shape.name, func(b *testing.B) {
			r, w := startRig(b, "--max-runs", "0"), newReadsWorkload()
			w.run("small", "", 20, nil)
			shape.make(w)
			r.commit(w.entries...)
			w.entries = nil

			const firstRows = `{"id":"big","limit":20}`
			small := reportQuery(b, r, "small-tree", 200, "executionTree", `{"id":"small"}`)
			b.ReportMetric(milliseconds(timed(func() { r.rawReply("executionTree", firstRows) })), "first-20-rows-cold-ms")
			first := reportQuery(b, r, "first-20-rows", 200, "executionTree", firstRows)
			b.ReportMetric(float64(first)/float64(small), "first-20-rows/small-tree")
			reportQuery(b, r, "last-20-rows", 50, "executionTree",
				fmt.Sprintf(`{"id":"big","limit":20,"at":{"executionId":%q,"seq":%d}}`, shape.last.ExecutionID, shape.last.Seq))
			reportQuery(b, r, "1000-rows", 20, "executionTree", `{"id":"big"}`)

			source := r.analysisSource()
			var whole wire.Tree
			report := func(metric string, fn func() error) {
				b.ReportMetric(milliseconds(timed(func() { require.NoError(b, fn()) })), metric)
			}
			report("all-pages-ms", func() (err error) {
				whole, err = source.WholeTree(b.Context(), "big")
				return err
			})
			report("diff-ms", func() error {
				_, err := source.Compare(b.Context(), whole, whole, time.Now())
				return err
			})
			report("export-otlp-ms", func() error { return source.ExportOTLP(b.Context(), io.Discard, "big", time.Now()) })
			b.ReportMetric(0, "ns/op")
		})
	}
}
